#pragma once

#include "base/epilogue.hpp"
#include "kernels/gpu/call.hpp"

namespace headrace::kernels::gpu {

/// Adds an epilogue's parameters, and `FINISH(sum, column, place)`, which stores one element of
/// the output `y`. Its operands are the last three of a matmul or a convolution. For f32 it also
/// declares `activate(x, low, high)`.
void add_epilogue(Call& call, DType dtype, const Epilogue& epilogue);

}  // namespace headrace::kernels::gpu
