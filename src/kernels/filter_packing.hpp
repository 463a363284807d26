#pragma once

#include "kernels/arithmetic.hpp"

namespace headrace::kernels {

/// The copy that packs filters to [height, width, input_channels / groups, outputs], which is the
/// form of depthwise convolutions.
inline ElementwiseProblem filter_packing(const FilterProblem& problem) {
  const Index taps = product(problem.window.size);
  const Index inputs = problem.input_channels / problem.groups;
  const Index outputs = problem.output_channels;
  return {{taps, inputs, outputs},
          {{problem.dtype, {1, taps, inputs * taps}}},
          {},
          {inputs * outputs, outputs, 1}};
}

/// Whether a GPU runs the convolution as a matrix product. With fewer outputs in a group, most of a
/// tile would be empty.
inline bool is_product_on_gpu(const FilterProblem& problem) {
  return problem.output_channels / problem.groups >= 8 && problem.input_channels > 0;
}

/// The copy that packs filters for a GPU. Those of a product become [outputs, height, width,
/// input_channels / groups], as tensor cores and cuDNN read them, in the type of their weights.
inline ElementwiseProblem gpu_filter_packing(const FilterProblem& problem) {
  ElementwiseProblem packing = filter_packing(problem);
  if (!is_product_on_gpu(problem)) return packing;
  const Index taps = packing.shape[0], inputs = packing.shape[1];
  packing.output_strides = {inputs, 1, taps * inputs};
  if (problem.factors.weights != DType::f32)
    packing.instructions = {{ScalarOp::cast, problem.factors.weights}};
  return packing;
}

}  // namespace headrace::kernels
