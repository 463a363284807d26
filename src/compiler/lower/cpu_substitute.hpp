#pragma once

#include <cstddef>
#include <vector>

#include "kernels/cpu/kernel.hpp"

namespace headrace::compiler {

/// How the CPU does a launch that was planned for a GPU, which then could not run its kernel.
struct CpuSubstitute {
  /// Makes a new form, of this size, of the second operand.
  struct Conversion {
    kernels::cpu::KernelPointer kernel;
    std::size_t bytes = 0;
  };

  kernels::cpu::KernelPointer kernel;
  std::vector<Conversion> conversions = {};
};

template <class Problem>
CpuSubstitute make_substitute(const Problem& problem, std::size_t workers) {
  return {kernels::cpu::make_kernel(problem, workers)};
}

// Weights stay in the GPU's form between launches, whichever device runs each.
CpuSubstitute make_substitute(const kernels::MatmulProblem& problem, std::size_t workers);
CpuSubstitute make_substitute(const kernels::FilterProblem& problem, std::size_t workers);
CpuSubstitute make_substitute(const kernels::ConvolutionProblem& problem, std::size_t workers);

}  // namespace headrace::compiler
