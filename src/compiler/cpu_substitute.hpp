#pragma once

#include <cstddef>
#include <vector>

#include "compiler/launch.hpp"

namespace headrace::compiler {

/// How the CPU does a launch that was planned for a GPU, which then could not run its kernel.
struct CpuSubstitute {
  /// Makes a new form, of this size, of the weights. Its operands are the `PackSlots`.
  struct Conversion {
    kernels::cpu::KernelPointer kernel;
    std::size_t bytes = 0;
  };

  kernels::cpu::KernelPointer kernel;
  std::vector<Conversion> conversions = {};
  kernels::Slot converted = kernels::GemmSlots::weights;
};

CpuSubstitute make_substitute(const GpuKernel& kernel);

}  // namespace headrace::compiler
