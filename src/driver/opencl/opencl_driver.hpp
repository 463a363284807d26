#pragma once

#include "driver/registry.hpp"

namespace headrace::driver {

/// In a build without the OpenCL headers, a driver that says so and has no devices.
Driver& opencl_driver();

}  // namespace headrace::driver
