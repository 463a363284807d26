#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "driver/device.hpp"
#include "headrace/error.hpp"

namespace headrace::driver {

/// One vendor's interface. It is loaded when first asked about, and never unloaded.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual DriverStatus status() = 0;
  /// 0 if the driver is not available. The calls below take an index under it.
  virtual std::size_t device_count() = 0;
  /// False for a device that is the host's processor under another name.
  virtual bool is_gpu(std::size_t /*index*/) { return true; }
  /// Leaves nothing allocated on the device.
  virtual DeviceProperties describe(std::size_t index) = 0;
  virtual std::shared_ptr<Device> open(std::size_t index) = 0;
  virtual std::shared_ptr<Device> adopt(NativeHandle context) = 0;
};

/// A driver whose headers were missing when Headrace was built.
class UnbuiltDriver final : public Driver {
 public:
  UnbuiltDriver(DeviceKind kind, const char* advice) : status_{kind, false, advice} {}

  DriverStatus status() override { return status_; }
  std::size_t device_count() override { return 0; }
  DeviceProperties describe(std::size_t /*index*/) override { refuse(); }
  std::shared_ptr<Device> open(std::size_t /*index*/) override { refuse(); }
  std::shared_ptr<Device> adopt(NativeHandle /*context*/) override { refuse(); }

 private:
  [[noreturn]] void refuse() const { throw Error(ErrorCode::unavailable, status_.detail); }

  const DriverStatus status_;
};

/// By id, or "auto". Throws with the reason if there is no such device.
std::shared_ptr<Device> open_device(std::string_view id);
std::shared_ptr<Device> adopt_device(DeviceKind kind, NativeHandle context);

}  // namespace headrace::driver
