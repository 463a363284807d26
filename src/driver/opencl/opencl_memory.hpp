#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <utility>

#include "base/spin.hpp"
#include "driver/memory.hpp"
#include "driver/opencl/api.hpp"

namespace headrace::driver::opencl {

class OpenclDevice;

/// What every `Memory` is that an OpenCL device can address.
class OpenclMemory final : public Memory {
 public:
  using SubBuffer = std::shared_ptr<_cl_mem>;

  OpenclMemory(OpenclDevice& owner, Owned<cl_mem> buffer, std::size_t bytes);

  /// Part of it as a buffer of its own, which is the only way to give a kernel an offset pointer.
  SubBuffer part(std::size_t offset, std::size_t bytes) const;

 private:
  const Owned<cl_mem> buffer_;
  mutable SpinLock lock_;  // Guards `parts_`.
  mutable std::map<std::pair<std::size_t, std::size_t>, SubBuffer> parts_;
};

inline cl_mem buffer_of(const Region& region) { return static_cast<cl_mem>(region.memory->handle); }

}  // namespace headrace::driver::opencl
