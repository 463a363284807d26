#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "base/locks.hpp"
#include "driver/device.hpp"
#include "kernels/gpu/kernel.hpp"

namespace headrace::kernels::gpu {

bool has_tensor_cores(const DeviceProperties& device);

/// Throws `unsupported` if the device lacks something that the emitted kernels need.
EmitTarget target_of(const driver::Device& device, Precision precision);

/// The emitted kernels that have been built for one device. Any thread may call it. Every method
/// may block for a compiler.
class DeviceKernels {
 public:
  explicit DeviceKernels(std::shared_ptr<driver::Device> device);

  driver::Device& device() const { return *device_; }
  const Dialect& dialect() const { return dialect_; }

  /// It lives as long as this object.
  const driver::Function& function(const Source& source);
  /// Builds those that are missing, several at a time. An error is left for `function` to meet
  /// again. `checkpoint` is called between them, and may throw to end the work.
  void build_ahead(std::vector<const Source*> sources, const std::function<void()>& checkpoint);

 private:
  struct Build {
    Mutex mutex;  // Guards `function`, and is held while that is compiled.
    std::unique_ptr<driver::Function> function;
  };

  Build& build_of(const Source& source);

  const std::shared_ptr<driver::Device> device_;
  const Dialect& dialect_;

  Mutex builds_mutex_;  // Guards the map, but not its entries.
  std::map<const Source*, Build> builds_;
};

}  // namespace headrace::kernels::gpu
