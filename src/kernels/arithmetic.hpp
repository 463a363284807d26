#pragma once

#include <span>

#include "base/division.hpp"
#include "kernels/problems.hpp"

namespace headrace::kernels {

constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

constexpr Index product(std::span<const Index> extents) {
  Index result = 1;
  for (const Index extent : extents) result *= extent;
  return result;
}

constexpr Index output_pixels(const ImageSizes& sizes) {
  return sizes.batch * product(sizes.output);
}

}  // namespace headrace::kernels
