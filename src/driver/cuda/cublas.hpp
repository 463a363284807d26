#pragma once

#include "driver/cuda/cuda_device.hpp"

namespace headrace::driver::cuda {

/// Queues a product that `CudaDevice::prepare_product` gave.
void multiply(CUstream stream, const Product& product, const ProductOperands& operands);

}  // namespace headrace::driver::cuda
