#include "c/calls.hpp"

using namespace headrace;
using namespace headrace::c;

namespace {

/// The C++ API knows a scalar's size by its type. This calls `function` with one of that size.
template <std::size_t Size = KernelArgument::max_scalar_size, class Function>
void with_scalar(std::size_t bytes, const Function& function) {
  if constexpr (Size == 0) {
    refuse("a scalar has 1 to {} bytes, not {}", KernelArgument::max_scalar_size, bytes);
  } else {
    bytes == Size ? function(std::array<std::byte, Size>())
                  : with_scalar<Size - 1>(bytes, function);
  }
}

void append_argument(const hr_argument& given, std::vector<KernelArgument>& arguments) {
  if (given.kind != HR_ARGUMENT_SCALAR) {
    const Access access = enum_of(given.kind, Access::in_out, "hr_argument_kind");
    arguments.emplace_back(get(given.buffer), access);
    return;
  }
  const void* const value = required(given.scalar, "a scalar argument");
  with_scalar(given.scalar_bytes, [&](auto scalar) {
    std::memcpy(scalar.data(), value, scalar.size());
    arguments.emplace_back(scalar);
  });
}

const KernelBlock& block_of(const hr_block* block) {
  const void* const arguments = required(block, "the block")->arguments;
  return *static_cast<const KernelBlock*>(required(arguments, "the block's member arguments"));
}

}  // namespace

hr_status* hr_block_buffer(const hr_block* block, size_t position, int32_t write, void** data,
                           size_t* bytes) {
  return give(__func__, data, [&] {
    const KernelBlock& current = block_of(block);
    const std::span<const std::byte> memory = write != 0
                                                  ? current.buffer<std::byte>(position)
                                                  : current.buffer<const std::byte>(position);
    output(bytes) = memory.size();
    return const_cast<std::byte*>(memory.data());
  });
}

hr_status* hr_block_scalar(const hr_block* block, size_t position, void* value, size_t bytes) {
  return call(__func__, [&] {
    const KernelBlock& current = block_of(block);
    required(value, "the pointer for the value");
    with_scalar(bytes, [&]<class Scalar>(Scalar) {
      std::memcpy(value, current.scalar<Scalar>(position).data(), sizeof(Scalar));
    });
  });
}

hr_status* hr_kernel_create(const char* name, const hr_kernel_source* source, hr_kernel** kernel) {
  return give(__func__, kernel, [&] {
    const hr_kernel_source given = options_of(required(source, "the source"));
    KernelSource code{
        .cuda = string_or_empty(given.cuda),
        .cuda_options = strings_of(given.cuda_options, given.cuda_option_count, "cuda_options"),
        .opencl = string_or_empty(given.opencl),
        .opencl_options =
            strings_of(given.opencl_options, given.opencl_option_count, "opencl_options"),
        .metal = string_or_empty(given.metal)};
    return UserData::hand_over(given.user, given.cleanup, [&](const User& data) {
      if (given.cpu != nullptr) {
        code.cpu = [function = given.cpu, data](const KernelBlock& at) {
          const hr_block block{.struct_size = sizeof(hr_block),
                               .arguments = &at,
                               .index = {at.index.x, at.index.y, at.index.z},
                               .grid = {at.grid.x, at.grid.y, at.grid.z},
                               .size = {at.size.x, at.size.y, at.size.z}};
          throw_if_failed(function(data->get(), &block));
        };
      }
      return Kernel(string_of(name, "the name"), std::move(code));
    });
  });
}

hr_status* hr_kernel_build(hr_kernel* kernel, hr_context* context, hr_future** built) {
  return give(__func__, built, [&] { return get(kernel).build(get(context)); });
}

hr_status* hr_stream_launch(hr_stream* stream, hr_kernel* kernel, const hr_launch_shape* shape,
                            const hr_argument* arguments, size_t argument_count) {
  return call(__func__, [&] {
    const Stream queue = get(stream);
    const hr_launch_shape given = options_of(required(shape, "the shape"));
    std::vector<KernelArgument> bound;
    for (const hr_argument& argument : span_of(arguments, argument_count, "the array of arguments"))
      append_argument(argument, bound);
    queue.launch(get(kernel),
                 {.grid = {given.grid[0], given.grid[1], given.grid[2]},
                  .block = {given.block[0], given.block[1], given.block[2]},
                  .shared_bytes = given.shared_bytes,
                  .flops = given.flops},
                 bound);
  });
}
