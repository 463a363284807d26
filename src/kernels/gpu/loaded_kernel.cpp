#include "kernels/gpu/loaded_kernel.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/fail.hpp"

namespace headrace::kernels::gpu {
namespace {

using detail::BoundArgument;

// A kernel needs some buffer in the place of one that it will not read.
driver::Region region_of(const LaunchMemory& memory, const Operand& operand) {
  const driver::Region& whole = operand.position == Operand::workspace ? memory.workspace
                                : operand.position == Operand::failure
                                    ? memory.failure
                                    : memory.operands[operand.position];
  if (whole.memory == nullptr) {
    return *std::find_if(memory.operands.rbegin(), memory.operands.rend(),
                         [](const driver::Region& other) { return other.memory != nullptr; });
  }
  return {whole.memory, whole.offset + operand.offset, whole.size - operand.offset};
}

void fill_in(const LaunchScalar& scalar, const Step& step, const LaunchMemory& memory,
             std::byte* scalars) {
  const auto store = [&](auto value) {
    std::memcpy(scalars + scalar.position, &value, sizeof value);
  };
  switch (scalar.kind) {
    case LaunchScalar::Kind::offset:
      return store(std::uint64_t{region_of(memory, step.buffers[scalar.buffer].operand).offset});
    case LaunchScalar::Kind::presence:
      return store(std::int32_t{
          memory.operands[step.buffers[scalar.buffer].operand.position].memory != nullptr ? 1 : 0});
    case LaunchScalar::Kind::launch_number:
      return store(std::int32_t{memory.launch_number});
  }
}

}  // namespace

std::optional<LoadedKernel> LoadedKernel::load(const EmittedKernel& kernel, DeviceKernels& device) {
  LoadedKernel loaded(kernel.name, device.dialect(), {kernel.steps});
  for (auto next = kernel.lighter.begin(); !loaded.link(device); ++next) {
    if (next == kernel.lighter.end()) return std::nullopt;
    loaded.method_.steps = {*next};
  }
  return loaded;
}

std::optional<LoadedKernel> LoadedKernel::load(const Candidate& candidate, DeviceKernels& device) {
  LoadedKernel loaded(candidate.name, device.dialect(), candidate.emit());
  if (const std::optional<LibraryCall>& call = loaded.method_.library) {
    const auto* gemm = std::get_if<driver::GemmShape>(&call->shape);
    loaded.library_kernel_ =
        gemm != nullptr
            ? device.device().prepare_gemm(*gemm)
            : device.device().prepare_convolution(std::get<driver::ConvolutionShape>(call->shape));
    if (!loaded.library_kernel_) return std::nullopt;
  }
  if (!loaded.link(device)) return std::nullopt;
  return loaded;
}

bool LoadedKernel::link(DeviceKernels& device) {
  functions_.clear();
  return std::ranges::all_of(method_.steps, [&](const Step& step) {
    functions_.push_back(&device.function(*step.source));
    return std::cmp_greater_equal(functions_.back()->max_threads(), step.threads);
  });
}

std::vector<std::string_view> LoadedKernel::launch_names() const {
  std::vector<std::string_view> names;
  for (const Step& step : method_.steps) {
    const bool helps = library_kernel_ || step.source->name == "epilogue";
    names.push_back(helps ? step.source->name : name_);
  }
  if (library_kernel_)
    names.insert(names.begin() + std::ptrdiff_t(method_.library->steps_before), name_);
  return names;
}

void LoadedKernel::issue(driver::Launcher& queue, const LaunchMemory& memory) const {
  std::size_t next = 0;
  if (const std::optional<LibraryCall>& call = method_.library) {
    for (; next < call->steps_before; ++next) issue_step(queue, memory, next);
    queue.multiply(*library_kernel_,
                   {region_of(memory, call->a), region_of(memory, call->b),
                    region_of(memory, call->bias), region_of(memory, call->addend),
                    region_of(memory, call->result), region_of(memory, call->workspace)});
  }
  for (; next < method_.steps.size(); ++next) issue_step(queue, memory, next);
}

void LoadedKernel::issue_step(driver::Launcher& queue, const LaunchMemory& memory,
                              std::size_t index) const {
  const Step& step = method_.steps[index];
  thread_local std::vector<BoundArgument> bound;
  bound.clear();
  for (const auto& [operand, access] : step.buffers) {
    const driver::Region region = region_of(memory, operand);
    bound.push_back({dialect_->binds_whole_buffers()
                         ? driver::Region{region.memory, 0, region.memory->size}
                         : region,
                     access});
  }
  BoundArgument& scalars = bound.emplace_back();
  scalars.scalar_size = static_cast<std::uint16_t>(step.scalars.size());
  scalars.large_scalar = step.scalars;
  for (const LaunchScalar& scalar : step.launch_scalars)
    fill_in(scalar, step, memory, scalars.large_scalar.data());
  queue.launch(*functions_[index],
               {.grid = {step.groups}, .block = {step.threads}, .shared_bytes = step.shared_bytes},
               bound);
}

void throw_failure(const Failure& failure) {
  reject("index {} is out of range for an axis of length {}", failure.index, failure.length);
}

}  // namespace headrace::kernels::gpu
