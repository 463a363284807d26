#pragma once

#include "driver/registry.hpp"

namespace headrace::driver {

/// In a build without the CUDA headers, a driver that says so and has no devices.
Driver& cuda_driver();

// Neither of these two starts CUDA.
/// Whether NVIDIA's library is installed, working or not.
bool has_nvidia_driver();
/// Whether there are a driver and a compiler that fit together, and no variable hides every GPU.
bool cuda_seems_usable();

}  // namespace headrace::driver
