#pragma once

#include "headrace/dtype.hpp"

namespace headrace {

constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

/// The largest relative error of rounding a number to the type; 0 unless it is floating-point.
constexpr double roundoff(DType dtype) {
  if (is_half(dtype)) return dtype == DType::f16 ? 0x1p-11 : 0x1p-8;
  return dtype == DType::f32 ? 0x1p-24 : dtype == DType::f64 ? 0x1p-53 : 0;
}

}  // namespace headrace
