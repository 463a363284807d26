#ifdef HEADRACE_WITH_OPENCL

#include "driver/opencl/opencl_memory.hpp"

#include <mutex>

#include "driver/opencl/opencl_device.hpp"

namespace headrace::driver::opencl {
namespace {

// Making a sub-buffer costs a good part of a launch, and a program's blocks tend to come round
// again.
constexpr std::size_t max_kept_parts = 256;

}  // namespace

OpenclMemory::OpenclMemory(OpenclDevice& owner, Owned<cl_mem> buffer, std::size_t bytes)
    : buffer_(std::move(buffer)) {
  device = owner.shared_from_this();
  handle = buffer_.get();
  opaque = true;
  size = bytes;
}

OpenclMemory::SubBuffer OpenclMemory::part(std::size_t offset, std::size_t bytes) const {
  {
    const std::lock_guard guard(lock_);
    if (const auto kept = parts_.find({offset, bytes}); kept != parts_.end()) return kept->second;
  }
  const auto& owner = static_cast<const OpenclDevice&>(*device);
  // Foreign memory may be a sub-buffer itself, and those cannot be divided again.
  const auto query = owner.api.clGetMemObjectInfo;
  auto* const parent = info<cl_mem>(query, buffer_.get(), CL_MEM_ASSOCIATED_MEMOBJECT);
  const cl_buffer_region region = {info<std::size_t>(query, buffer_.get(), CL_MEM_OFFSET) + offset,
                                   bytes};
  cl_int result = CL_SUCCESS;
  const SubBuffer made =
      Owned<cl_mem>(owner.api.clCreateSubBuffer(parent != nullptr ? parent : buffer_.get(), 0,
                                                CL_BUFFER_CREATE_TYPE_REGION, &region, &result));
  owner.check(result, "make a sub-buffer");

  decltype(parts_) dropped;  // Released after the lock.
  const std::lock_guard guard(lock_);
  if (parts_.size() == max_kept_parts) dropped.swap(parts_);
  parts_.emplace(std::pair(offset, bytes), made);
  return made;
}

}  // namespace headrace::driver::opencl

#endif
