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

/// The products that add up to one output of a convolution.
constexpr Index terms_per_output(const FilterProblem& filter) {
  return filter.input_channels / filter.groups * product(filter.window.size);
}

constexpr Index weight_count(const FilterProblem& filter) {
  return filter.output_channels * terms_per_output(filter);
}

constexpr Index output_pixels(const ImageSizes& sizes) {
  return sizes.batch * product(sizes.output);
}

}  // namespace headrace::kernels
