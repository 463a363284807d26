#pragma once

#include "kernels/cpu/simd/routines.hpp"

namespace headrace::kernels::cpu {

/// The exact loop for `op` on operands of `dtype`. Throws `invalid_argument` if the operation is
/// not defined for that type.
ElementLoop find_scalar_loop(ScalarOp op, DType dtype);

ElementLoop find_cast_loop(DType from, DType to);

}  // namespace headrace::kernels::cpu
