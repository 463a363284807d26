#pragma once

#include "kernels/arithmetic.hpp"

namespace headrace::kernels {

/// The copy that packs filters to [height, width, input_channels / groups, outputs], which is the
/// form of a GPU's convolutions and of the CPU's depthwise ones.
inline ElementwiseProblem filter_packing(const FilterProblem& problem) {
  const Index taps = product(problem.window.size);
  const Index inputs = problem.input_channels / problem.groups;
  const Index outputs = problem.output_channels;
  return {{taps, inputs, outputs},
          {{problem.dtype, {1, taps, inputs * taps}}},
          {},
          {inputs * outputs, outputs, 1}};
}

}  // namespace headrace::kernels
