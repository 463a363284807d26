#pragma once

#include "kernels/cpu/simd/routines.hpp"

namespace headrace::kernels::cpu {

/// The loop of a function that is computed on vectors of f64, or null if there is none for that
/// type on this processor.
ElementLoop find_function(ScalarOp op, DType dtype);

}  // namespace headrace::kernels::cpu
