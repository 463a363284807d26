#include "compiler/lower/cpu_substitute.hpp"

#include "kernels/filter_packing.hpp"

namespace headrace::compiler {

CpuSubstitute make_substitute(const kernels::MatmulProblem& problem, std::size_t workers) {
  CpuSubstitute substitute{kernels::cpu::make_kernel(problem, workers)};
  if (problem.factors.weights == DType::f32) return substitute;
  const kernels::Index count = problem.k * problem.n;
  const kernels::ElementwiseProblem widening{
      {count}, {{problem.factors.weights, {1}}}, {{ScalarOp::cast, DType::f32}}, {1}};
  substitute.conversions.push_back(
      {kernels::cpu::make_kernel(widening, workers), count * sizeof(float)});
  return substitute;
}

CpuSubstitute make_substitute(const kernels::FilterProblem& problem, std::size_t workers) {
  return {kernels::cpu::make_kernel(kernels::gpu_filter_packing(problem), workers)};
}

CpuSubstitute make_substitute(const kernels::ConvolutionProblem& problem, std::size_t workers) {
  kernels::ConvolutionProblem own = problem;
  own.filter.expected_pixels = 1;  // They are packed at each launch, so in the cheapest form.
  own.filter.plain_sums = true;
  CpuSubstitute substitute{kernels::cpu::make_kernel(own, workers)};
  const kernels::Index taps = kernels::product(own.filter.window.size);
  const kernels::Index inputs = own.filter.input_channels / own.filter.groups;
  const kernels::Index outputs = own.filter.output_channels;
  if (taps * inputs == 0) return substitute;

  kernels::ElementwiseProblem unpacking = kernels::gpu_filter_packing(problem.filter);
  std::swap(unpacking.inputs[0].strides, unpacking.output_strides);
  if (!unpacking.instructions.empty())
    std::swap(unpacking.inputs[0].dtype, unpacking.instructions[0].dtype);
  substitute.conversions.push_back({kernels::cpu::make_kernel(unpacking, workers),
                                    outputs * inputs * taps * size_of(own.filter.dtype)});
  substitute.conversions.push_back(
      {kernels::cpu::make_kernel(own.filter, workers), kernels::cpu::packed_bytes(own.filter)});
  return substitute;
}

}  // namespace headrace::compiler
