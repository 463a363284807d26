#pragma once

#include <span>

#include "base/division.hpp"
#include "base/floats.hpp"
#include "kernels/problems.hpp"

namespace headrace::kernels {

constexpr Index product(std::span<const Index> extents) {
  Index result = 1;
  for (const Index extent : extents) result *= extent;
  return result;
}

constexpr Index output_pixels(const ImageSizes& sizes) {
  return sizes.batch * product(sizes.output);
}

}  // namespace headrace::kernels
