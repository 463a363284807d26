#include "compiler/device/cpu_substitute.hpp"

#include "kernels/filter_packing.hpp"

namespace headrace::compiler {

CpuSubstitute make_substitute(const kernels::FilterProblem& problem, std::size_t workers) {
  return {kernels::cpu::make_kernel(kernels::filter_packing(problem), workers)};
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

  const kernels::ElementwiseProblem unpacking{{outputs, inputs, taps},
                                              {{own.filter.dtype, {1, outputs, inputs * outputs}}},
                                              {},
                                              {inputs * taps, taps, 1}};
  substitute.conversions.push_back({kernels::cpu::make_kernel(unpacking, workers),
                                    outputs * inputs * taps * size_of(own.filter.dtype)});
  substitute.conversions.push_back(
      {kernels::cpu::make_kernel(own.filter, workers), kernels::cpu::packed_bytes(own.filter)});
  return substitute;
}

}  // namespace headrace::compiler
