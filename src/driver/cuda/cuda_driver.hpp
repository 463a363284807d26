#pragma once

#include "driver/registry.hpp"

namespace headrace::driver {

/// In a build without the CUDA headers, a driver that says so and has no devices.
Driver& cuda_driver();

}  // namespace headrace::driver
