#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/blob.hpp"
#include "base/locks.hpp"
#include "headrace/context.hpp"
#include "kernels/gpu/tuner.hpp"

namespace headrace::detail {

/// What all the plans on one GPU share: built kernels, the choices among them, and uploaded
/// constants.
class GpuResources {
 public:
  /// A constant on the device, which stays there for as long as some plan holds this.
  struct Constant {
    std::shared_ptr<driver::Memory> memory;
    driver::Region region;
  };

  /// It lasts as long as a context that has asked for it, or a plan.
  static std::shared_ptr<GpuResources> of(const Context& context);

  explicit GpuResources(const std::shared_ptr<driver::Device>& device)
      : kernels_(std::make_shared<kernels::gpu::DeviceKernels>(device)) {}

  driver::Device& device() const { return kernels_->device(); }
  kernels::gpu::DeviceKernels& kernels() const { return *kernels_; }
  kernels::gpu::Tuner& tuner() { return tuner_; }

  /// Uploads those that are not there yet, outside every pool, and blocks meanwhile. One that is
  /// null or empty gets no memory.
  std::vector<Constant> upload(std::span<const std::shared_ptr<const Blob>> blobs);

 private:
  struct Uploaded {
    std::weak_ptr<driver::Memory> memory;
    std::size_t offset = 0;
  };

  std::shared_ptr<driver::Memory> allocate(std::size_t bytes) const;

  const std::shared_ptr<kernels::gpu::DeviceKernels> kernels_;
  kernels::gpu::Tuner tuner_{*kernels_};
  Mutex mutex_;  // Guards `uploaded_`, and is held during an upload.
  std::map<std::weak_ptr<const Blob>, Uploaded, std::owner_less<>> uploaded_;
};

}  // namespace headrace::detail
