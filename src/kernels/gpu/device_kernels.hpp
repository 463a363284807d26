#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "base/locks.hpp"
#include "driver/device.hpp"
#include "kernels/gpu/kernel.hpp"

namespace headrace::kernels::gpu {

/// Throws `unsupported` if the device lacks something that the emitted kernels need.
Target target_of(const driver::Device& device, Precision precision);

/// The emitted kernels that have been built for one device, and its library's products. Any thread
/// may call it. Every method may block for a compiler.
class DeviceKernels : public std::enable_shared_from_this<DeviceKernels> {
 public:
  explicit DeviceKernels(std::shared_ptr<driver::Device> device);

  driver::Device& device() const { return *device_; }
  Dialect dialect() const { return dialect_; }

  /// It lives as long as this object.
  const driver::Function& function(const Source& source);
  /// Builds those that are missing, several at a time.
  void build(std::vector<const Source*> sources);

  /// Null if the library is missing, has failed its check, or has nothing for this shape.
  std::unique_ptr<driver::Product> product(const driver::ProductShape& shape);

 private:
  struct Build {
    Mutex mutex;  // Guards `function`, and is held while that is compiled.
    std::unique_ptr<driver::Function> function;
  };

  const std::shared_ptr<driver::Device> device_;
  const Dialect dialect_;

  Mutex builds_mutex_;  // Guards the map, but not its entries.
  std::map<const Source*, Build> builds_;
  Mutex library_mutex_;  // Guards `library_works_`, and is held during the check.
  std::map<Precision, bool> library_works_;
};

/// Runs a small product through the device's library and through the emitted kernel. Throws if the
/// library is missing or the two disagree.
void check_library(DeviceKernels& kernels, Precision precision);

}  // namespace headrace::kernels::gpu
