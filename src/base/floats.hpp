#pragma once

#include "headrace/dtype.hpp"

namespace headrace {

/// Whether it is f16 or bf16.
constexpr bool is_half(DType dtype) { return is_floating(dtype) && size_of(dtype) == 2; }

/// The floating-point type that sums and statistics of `dtype` are computed in.
constexpr DType at_least_f32(DType dtype) { return dtype == DType::f64 ? dtype : DType::f32; }

/// The largest relative error of rounding a number to the type; 0 unless it is floating-point.
constexpr double roundoff(DType dtype) {
  if (!is_floating(dtype)) return 0;
  return 1 / static_cast<double>(std::uint64_t{1} << detail::traits_of(dtype).precision);
}

}  // namespace headrace
