#include "driver/registry.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "driver/cpu/cpu_device.hpp"
#include "driver/cuda/cuda_driver.hpp"
#include "driver/metal/metal_driver.hpp"
#include "driver/opencl/opencl_driver.hpp"
#include "platform/processor.hpp"

namespace headrace {
namespace driver {
namespace {

struct GpuDriver {
  DeviceKind kind;
  Driver& (*get)();
};

// In the order that "auto" tries them, except that it passes over Metal.
constexpr std::array gpu_drivers = {GpuDriver{DeviceKind::cuda, cuda_driver},
                                    GpuDriver{DeviceKind::metal, metal_driver},
                                    GpuDriver{DeviceKind::opencl, opencl_driver}};

Driver& driver_of(DeviceKind kind) {
  const auto found = std::ranges::find(gpu_drivers, kind, &GpuDriver::kind);
  if (found == gpu_drivers.end()) reject("the CPU has no GPU driver");
  return found->get();
}

Driver& available_driver(DeviceKind kind, std::string_view wanted) {
  Driver& driver = driver_of(kind);
  if (driver.device_count() != 0) return driver;
  fail(ErrorCode::not_found, "device \"{}\" is not available: {}", wanted, driver.status().detail);
}

std::string id_of(DeviceKind kind, std::size_t index) {
  return fmt::format("{}:{}", to_string(kind), index);
}

bool names_the_cpu(std::string_view id) { return id == "cpu" || id == "cpu:0"; }

DeviceKind gpu_kind_of(std::string_view id) {
  for (const GpuDriver& entry : gpu_drivers) {
    if (id.substr(0, id.find(':')) == to_string(entry.kind)) return entry.kind;
  }
  fail(ErrorCode::not_found,
       R"(there is no device "{}": expected "cpu", "auto" or an id such as "cuda:0")", id);
}

std::size_t gpu_index_of(DeviceKind kind, std::string_view id) {
  const std::size_t count = available_driver(kind, id).device_count();
  std::string ids;
  for (std::size_t index = 0; index < count; ++index) {
    if (id == id_of(kind, index) || id == to_string(kind)) return index;
    ids += (index == 0 ? "" : ", ") + id_of(kind, index);
  }
  fail(ErrorCode::not_found, "there is no device \"{}\": that driver has {}", id, ids);
}

// Until a Mac has passed scripts/gpu-check, its GPU has to be asked for by name, through Metal or
// through OpenCL. Neither is even loaded, since a child that is forked later could not use them.
std::shared_ptr<Device> open_best_device() {
  if (platform::is_apple_silicon()) return cpu_device();
  for (const GpuDriver& entry : gpu_drivers) {
    if (entry.kind == DeviceKind::metal) continue;
    Driver& driver = entry.get();
    for (std::size_t index = 0; index < driver.device_count(); ++index) {
      if (!driver.is_gpu(index)) continue;
      std::string objection = driver.objection_to_graphs(index);
      try {
        if (objection.empty()) return driver.open(index);
      } catch (const Error& error) {
        objection = error.what();
      }
      log_message(LogLevel::warning, "\"auto\" passes over {}: {}", id_of(entry.kind, index),
                  objection);
    }
  }
  return cpu_device();
}

}  // namespace

std::shared_ptr<Device> open_device(std::string_view id) {
  if (names_the_cpu(id)) return cpu_device();
  if (id == "auto") {
    std::shared_ptr<Device> device = open_best_device();
    log_message(LogLevel::info, "\"auto\" chose {} ({})", device->properties().id,
                device->properties().name);
    return device;
  }
  const DeviceKind kind = gpu_kind_of(id);
  return driver_of(kind).open(gpu_index_of(kind, id));
}

std::string objection_to_graphs(std::string_view id) {
  if (names_the_cpu(id)) return {};
  const DeviceKind kind = gpu_kind_of(id);
  Driver& driver = driver_of(kind);
  if (driver.device_count() == 0) return driver.status().detail;
  return driver.objection_to_graphs(gpu_index_of(kind, id));
}

std::vector<std::string> usable_gpus(DeviceKind kind) {
  Driver& driver = driver_of(kind);
  std::vector<std::string> ids;
  for (std::size_t index = 0; index < driver.device_count(); ++index) {
    if (driver.is_gpu(index) && driver.objection_to_graphs(index).empty()) {
      ids.push_back(id_of(kind, index));
    }
  }
  return ids;
}

DeviceKind likely_device_kind() {
  if (cuda_seems_usable()) return DeviceKind::cuda;
  if (platform::is_apple_silicon()) return DeviceKind::cpu;
  // Listing OpenCL's devices loads every vendor's driver, and NVIDIA's is built on its CUDA driver.
  if (has_nvidia_driver() || usable_gpus(DeviceKind::opencl).empty()) return DeviceKind::cpu;
  return DeviceKind::opencl;
}

std::shared_ptr<Device> adopt_device(DeviceKind kind, NativeHandle context) {
  if (kind == DeviceKind::cpu) reject("Context::adopt: the CPU has no native context");
  if (context == nullptr) reject("Context::adopt: the native context is null");
  return available_driver(kind, to_string(kind)).adopt(context);
}

std::shared_ptr<ForeignCounter> adopt_counter(DeviceKind kind, NativeHandle handle) {
  if (kind != DeviceKind::metal) {
    fail(ErrorCode::unsupported, "Signal::adopt: only Metal has such events, not {}",
         to_string(kind));
  }
  if (handle == nullptr) reject("Signal::adopt: the native event is null");
  available_driver(kind, to_string(kind));
  return adopt_shared_event(handle);
}

}  // namespace driver

std::string_view to_string(DeviceKind kind) {
  switch (kind) {
    case DeviceKind::cuda:
      return "cuda";
    case DeviceKind::opencl:
      return "opencl";
    case DeviceKind::metal:
      return "metal";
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
  std::vector<DriverStatus> all = {{DeviceKind::cpu, true, counted(workers, "compute worker")}};
  for (const driver::GpuDriver& entry : driver::gpu_drivers) all.push_back(entry.get().status());
  return all;
}

}  // namespace headrace
