#pragma once

#include <memory>
#include <vector>

#include "driver/device.hpp"
#include "headrace/export.hpp"

namespace headrace::driver {

/// The device with the process's common workers.
HEADRACE_INTERNAL std::shared_ptr<Device> cpu_device();

/// A separate device with one pinned worker on each of these cores.
std::shared_ptr<Device> cpu_device_on_cores(const std::vector<int>& cores);

}  // namespace headrace::driver
