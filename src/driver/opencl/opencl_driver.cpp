#include "driver/opencl/opencl_driver.hpp"

#include "base/locks.hpp"

#ifdef HEADRACE_WITH_OPENCL

#include <algorithm>
#include <mutex>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "driver/graph_needs.hpp"
#include "driver/opencl/opencl_device.hpp"
#include "driver/refusals.hpp"

namespace headrace::driver {
namespace opencl {
namespace {

class OpenclDriver final : public Driver {
 public:
  DriverStatus status() override {
    if (!api_.problem.empty()) return {DeviceKind::opencl, false, api_.problem};
    if (api_.inherited()) return status_in_forked_child(DeviceKind::opencl, "OpenCL");
    std::string detail = counted(device_count(), "device");
    for (cl_device_id device : api_.devices) {
      const std::string platform = ", " + platform_text(device, CL_PLATFORM_NAME);
      if (detail.find(platform) == std::string::npos) detail += platform;
    }
    if (!api_.passed_over.empty()) detail += "; " + api_.passed_over;
    return {DeviceKind::opencl, true, detail};
  }

  std::size_t device_count() override { return api_.inherited() ? 0 : api_.devices.size(); }
  bool is_gpu(std::size_t index) override { return opencl::is_gpu(api_, api_.devices[index]); }
  std::string objection_to_graphs(std::size_t index) override {
    return unmet_graph_needs(describe(index));
  }
  DeviceProperties describe(std::size_t index) override {
    return query_properties(api_.devices[index], index);
  }

  // Each device has a context to itself, so that no buffer ever moves between devices unasked. It
  // is kept for the life of the process.
  std::shared_ptr<Device> open(std::size_t index) override {
    const std::lock_guard guard(mutex_);
    std::shared_ptr<Device>& opened = opened_[index];
    if (opened) return opened;
    cl_device_id device = api_.devices[index];
    auto* const platform = info<cl_platform_id>(api_.clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
    const std::array<cl_context_properties, 3> properties = {
        CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(platform), 0};
    cl_int result = CL_SUCCESS;
    Owned<cl_context> context(
        api_.clCreateContext(properties.data(), 1, &device, nullptr, nullptr, &result));
    if (result != CL_SUCCESS) {
      fail(ErrorCode::unavailable, "opencl:{} could not be opened: {}", index,
           opencl::describe(result));
    }
    opened = std::make_shared<OpenclDevice>(std::move(context), device, index);
    return opened;
  }

  std::shared_ptr<Device> adopt(NativeHandle handle) override {
    const std::lock_guard guard(mutex_);
    for (const std::shared_ptr<Device>& device : opened_) {
      if (device && device->native_handle() == handle) return device;
    }
    std::erase_if(adopted_, [](const std::weak_ptr<Device>& weak) { return weak.expired(); });
    for (const std::weak_ptr<Device>& weak : adopted_) {
      std::shared_ptr<Device> device = weak.lock();
      if (device && device->native_handle() == handle) return device;
    }
    auto* const context = static_cast<cl_context>(handle);
    const auto devices =
        info_list<cl_device_id>(api_.clGetContextInfo, context, CL_CONTEXT_DEVICES);
    if (devices.size() != 1) {
      reject("Context::adopt: expected an OpenCL context with one device, got one with {}",
             devices.size());
    }
    const std::size_t index = index_of(devices.front());
    api_.clRetainContext(context);
    auto device =
        std::make_shared<OpenclDevice>(Owned<cl_context>(context), devices.front(), index);
    adopted_.push_back(device);
    return device;
  }

 private:
  /// A part of a device has the index of the whole.
  std::size_t index_of(cl_device_id device) const {
    while (device != nullptr) {
      const auto found = std::ranges::find(api_.devices, device);
      if (found != api_.devices.end()) return found - api_.devices.begin();
      device = info<cl_device_id>(api_.clGetDeviceInfo, device, CL_DEVICE_PARENT_DEVICE);
    }
    reject("Context::adopt: the OpenCL context's device is not one that devices() lists");
  }

  const Api& api_ = api();
  Mutex mutex_;  // Guards the members below.
  std::vector<std::shared_ptr<Device>> opened_{api_.devices.size()};
  std::vector<std::weak_ptr<Device>> adopted_;
};

}  // namespace
}  // namespace opencl

Driver& opencl_driver() {
  return made_once([] { return opencl::OpenclDriver(); });
}

}  // namespace headrace::driver

#else

headrace::driver::Driver& headrace::driver::opencl_driver() {
  return made_once([] {
    return UnbuiltDriver(
        DeviceKind::opencl,
        "this build has no OpenCL driver; build Headrace where opencl-c-headers is installed");
  });
}

#endif
