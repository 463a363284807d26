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

/// `outputs_first`, as tensor cores and cuDNN read filters, if a GPU runs the convolution as a
/// GEMM. With fewer outputs in a group, most of a tile would be empty.
inline WeightFormat::Layout gpu_filter_layout(const FilterProblem& problem) {
  const bool is_gemm = problem.output_channels / problem.groups >= 8 && problem.input_channels > 0;
  return is_gemm ? WeightFormat::Layout::outputs_first : WeightFormat::Layout::taps_first;
}

/// The copy that packs filters into one of a GPU's formats.
inline ElementwiseProblem gpu_filter_packing(const FilterProblem& problem) {
  ElementwiseProblem packing = filter_packing(problem);
  const Index taps = packing.shape[0], inputs = packing.shape[1];
  if (problem.format.layout != WeightFormat::Layout::taps_first)
    packing.output_strides = {inputs, 1, taps * inputs};
  if (problem.format.storage != problem.dtype)
    packing.instructions = {{ScalarOp::cast, problem.format.storage}};
  return packing;
}

}  // namespace headrace::kernels
