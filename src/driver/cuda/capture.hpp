#pragma once

#include "driver/cuda/cuda_device.hpp"

namespace headrace::driver::cuda {

/// Queues the CUDA graph that `CudaDevice::capture` gave.
void replay(CUstream stream, const Replay& replay);

}  // namespace headrace::driver::cuda
