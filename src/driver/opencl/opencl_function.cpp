#ifdef HEADRACE_WITH_OPENCL

#include "driver/opencl/opencl_function.hpp"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/block_cache.hpp"
#include "base/fail.hpp"
#include "driver/opencl/opencl_memory.hpp"
#include "driver/refusals.hpp"

namespace headrace::driver::opencl {
namespace {

/// The `cl_mem` for each buffer of one launch, kept until the launch is in the queue.
class Buffers {
 public:
  Buffers(const OpenclDevice& device, cl_command_queue queue, const std::string& kernel)
      : device_(device), queue_(queue), kernel_(kernel) {}

  cl_mem of(const detail::BoundArgument& argument) {
    const Region& region = argument.region;
    if (region.size == 0) return nullptr;
    if (region.host() != nullptr) return copy_of(region, argument.access != Access::in);
    if (region.size == region.memory->size) return buffer_of(region);
    const auto& memory = static_cast<const OpenclMemory&>(*region.memory);
    return parts_.emplace_back(memory.part(region.offset, region.size)).get();
  }

  void copy_back() const {
    for (const Copy& copy : copies_) {
      if (!copy.written) continue;
      device_.check(device_.api.clEnqueueReadBuffer(queue_, copy.buffer.get(), CL_FALSE, 0,
                                                    copy.size, copy.host, 0, nullptr, nullptr),
                    "copy to pinned memory");
    }
  }

 private:
  struct Copy {
    std::byte* host;
    std::size_t size;
    bool written;
    Owned<cl_mem> buffer;
  };

  // An output is copied in too, since the kernel may leave part of it alone.
  cl_mem copy_of(const Region& pinned, bool written) {
    std::byte* const host = pinned.host();
    for (Copy& copy : copies_) {
      if (copy.host == host && copy.size == pinned.size) {
        copy.written = copy.written || written;
        return copy.buffer.get();
      }
      if (written && copy.written && copy.host < host + pinned.size &&
          host < copy.host + copy.size) {
        reject("kernel \"{}\": on OpenCL, two pinned buffers that it writes must not overlap",
               kernel_);
      }
    }
    copies_.push_back({host, pinned.size, written, device_.make_buffer(pinned.size)});
    cl_mem buffer = copies_.back().buffer.get();
    device_.check(device_.api.clEnqueueWriteBuffer(queue_, buffer, CL_FALSE, 0, pinned.size, host,
                                                   0, nullptr, nullptr),
                  "copy from pinned memory");
    return buffer;
  }

  const OpenclDevice& device_;
  _cl_command_queue* const queue_;
  const std::string& kernel_;
  std::vector<OpenclMemory::SubBuffer, CachedAllocator<OpenclMemory::SubBuffer>> parts_;
  std::vector<Copy> copies_;
};

}  // namespace

OpenclFunction::OpenclFunction(std::shared_ptr<OpenclDevice> device, std::string name,
                               Owned<cl_kernel> kernel, std::string parameters)
    : device_(std::move(device)),
      name_(std::move(name)),
      parameters_(std::move(parameters)),
      takes_shared_memory_(parameters_.ends_with(local_parameter)),
      keeps_launches_apart_(device_->must_keep_launches_apart()),
      kernel_(std::move(kernel)) {
  const auto read = [&](cl_kernel_work_group_info what, auto value) {
    device_->check(device_->api.clGetKernelWorkGroupInfo(kernel_.get(), device_->id(), what,
                                                         sizeof(value), &value, nullptr),
                   "describe a kernel");
    return value;
  };
  max_threads_ = read(CL_KERNEL_WORK_GROUP_SIZE, std::size_t{});
  const std::size_t fixed = read(CL_KERNEL_LOCAL_MEM_SIZE, cl_ulong{});
  const std::size_t limit = device_->properties().shared_memory_per_block.value_or(0);
  if (fixed > limit) {
    fail(ErrorCode::build_failed, "kernel \"{}\" has {} bytes of __local memory, but {} allows {}",
         name_, fixed, device_->properties().id, limit);
  }
  max_shared_bytes_ = takes_shared_memory_ ? limit - fixed : 0;
}

// A driver would take a scalar of 8 bytes for a buffer's handle, and follow it.
void OpenclFunction::check_call(const LaunchShape& shape,
                                std::span<const detail::BoundArgument> arguments) const {
  check_block_limits(
      name_, shape, max_threads_, max_shared_bytes_,
      takes_shared_memory_ ? "" : "; give it a __local pointer as its last parameter");
  const std::size_t count = parameters_.size() - (takes_shared_memory_ ? 1 : 0);
  if (arguments.size() != count) {
    reject("kernel \"{}\" takes {} arguments, got {}", name_, count, arguments.size());
  }
  for (std::size_t index = 0; index < count; ++index) {
    const bool scalar = arguments[index].scalar_size != 0;
    if (scalar == (parameters_[index] == scalar_parameter)) continue;
    reject("kernel \"{}\" takes a {} as argument {}, got a {}", name_, scalar ? "buffer" : "scalar",
           index, scalar ? "scalar" : "buffer");
  }
}

void OpenclFunction::set_argument(std::size_t index, std::size_t size, const void* value) const {
  const cl_int result = device_->api.clSetKernelArg(kernel_.get(), index, size, value);
  if (result == CL_SUCCESS) return;
  device_->check(result,
                 fmt::format("give kernel \"{}\" {} bytes as argument {}", name_, size, index));
}

void OpenclFunction::launch(cl_command_queue queue, const LaunchShape& shape,
                            std::span<const detail::BoundArgument> arguments) const {
  device_->enter();
  check_call(shape, arguments);
  const std::array<std::size_t, 3> local = {shape.block.x, shape.block.y, shape.block.z};
  const std::array<std::size_t, 3> global = {local[0] * shape.grid.x, local[1] * shape.grid.y,
                                             local[2] * shape.grid.z};
  Buffers buffers(*device_, queue, name_);
  const std::lock_guard guard(mutex_);
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const detail::BoundArgument& argument = arguments[index];
    if (argument.scalar_size != 0) {
      set_argument(index, argument.scalar_size, argument.scalar_data());
    } else {
      cl_mem buffer = buffers.of(argument);
      set_argument(index, sizeof(cl_mem), &buffer);
    }
  }
  // OpenCL refuses a size of 0.
  if (takes_shared_memory_) {
    set_argument(arguments.size(), std::max<std::size_t>(shape.shared_bytes, 1), nullptr);
  }
  cl_event before = queue != last_queue_ ? last_launch_.get() : nullptr;
  cl_event launched = nullptr;
  const cl_int result = device_->api.clEnqueueNDRangeKernel(
      queue, kernel_.get(), 3, nullptr, global.data(), local.data(), before != nullptr ? 1 : 0,
      before != nullptr ? &before : nullptr, keeps_launches_apart_ ? &launched : nullptr);
  if (result != CL_SUCCESS) device_->check(result, fmt::format("launch kernel \"{}\"", name_));
  last_launch_.reset(launched);
  last_queue_ = queue;
  buffers.copy_back();
}

}  // namespace headrace::driver::opencl

#endif
