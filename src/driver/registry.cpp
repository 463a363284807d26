#include "driver/registry.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "driver/cpu/cpu_device.hpp"
#include "driver/cuda/cuda_driver.hpp"
#include "driver/opencl/opencl_driver.hpp"

namespace headrace {
namespace driver {
namespace {

struct GpuDriver {
  DeviceKind kind;
  Driver& (*get)();
};

// In the order that "auto" tries them.
constexpr std::array gpu_drivers = {GpuDriver{DeviceKind::cuda, cuda_driver},
                                    GpuDriver{DeviceKind::opencl, opencl_driver}};

Driver& available_driver(DeviceKind kind, std::string_view wanted) {
  Driver& driver = std::ranges::find(gpu_drivers, kind, &GpuDriver::kind)->get();
  const DriverStatus status = driver.status();
  if (status.available) return driver;
  fail(ErrorCode::not_found, "device \"{}\" is not available: {}", wanted, status.detail);
}

std::shared_ptr<Device> open_best_device() {
  for (const GpuDriver& entry : gpu_drivers) {
    const std::size_t count = entry.get().device_count();
    for (std::size_t index = 0; index < count; ++index) {
      if (!entry.get().is_gpu(index)) continue;
      try {
        return entry.get().open(index);
      } catch (const Error& error) {
        log_message(LogLevel::warning, "\"auto\" passes over {}:{}: {}", to_string(entry.kind),
                    index, error.what());
      }
    }
  }
  return cpu_device();
}

}  // namespace

std::shared_ptr<Device> open_device(std::string_view id) {
  if (id == "cpu" || id == "cpu:0") return cpu_device();
  if (id == "auto") {
    std::shared_ptr<Device> device = open_best_device();
    log_message(LogLevel::info, "\"auto\" chose {} ({})", device->properties().id,
                device->properties().name);
    return device;
  }
  for (const DeviceKind kind : {DeviceKind::cuda, DeviceKind::opencl}) {
    if (id.substr(0, id.find(':')) != to_string(kind)) continue;
    Driver& driver = available_driver(kind, id);
    std::string ids;
    for (std::size_t index = 0; index < driver.device_count(); ++index) {
      const std::string known = fmt::format("{}:{}", to_string(kind), index);
      if (id == known || id == to_string(kind)) return driver.open(index);
      ids += (index == 0 ? "" : ", ") + known;
    }
    fail(ErrorCode::not_found, "there is no device \"{}\": that driver has {}", id, ids);
  }
  fail(ErrorCode::not_found,
       R"(there is no device "{}": expected "cpu", "auto" or an id such as "cuda:0")", id);
}

std::shared_ptr<Device> adopt_device(DeviceKind kind, NativeHandle context) {
  if (kind != DeviceKind::cuda && kind != DeviceKind::opencl) {
    reject("Context::adopt: the CPU has no native context");
  }
  if (context == nullptr) reject("Context::adopt: the native context is null");
  return available_driver(kind, to_string(kind)).adopt(context);
}

}  // namespace driver

std::string_view to_string(DeviceKind kind) {
  switch (kind) {
    case DeviceKind::cuda:
      return "cuda";
    case DeviceKind::opencl:
      return "opencl";
    case DeviceKind::cpu:
      break;
  }
  return "cpu";
}

std::vector<DeviceProperties> devices() {
  const std::shared_ptr<driver::Device> cpu = driver::cpu_device();
  std::vector<DeviceProperties> all = {cpu->properties()};
  all.front().free_memory = cpu->free_memory();
  for (const driver::GpuDriver& entry : driver::gpu_drivers) {
    for (std::size_t index = 0; index < entry.get().device_count(); ++index) {
      all.push_back(entry.get().describe(index));
    }
  }
  return all;
}

std::vector<DriverStatus> drivers() {
  const int workers = driver::cpu_device()->properties().compute_units;
  std::vector<DriverStatus> all = {
      {DeviceKind::cpu, true,
       fmt::format("{} compute worker{}", workers, workers == 1 ? "" : "s")}};
  for (const driver::GpuDriver& entry : driver::gpu_drivers) all.push_back(entry.get().status());
  return all;
}

}  // namespace headrace
