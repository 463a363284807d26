#pragma once

#include <cstddef>

#include "kernels/cpu/simd/interleaving.hpp"
#include "kernels/cpu/simd/routines.hpp"

namespace headrace::kernels::cpu {

/// The steps from one row and one column to the next, in elements.
struct Steps {
  Index row = 0, column = 1;
};

/// Copies strided blocks, as runs, fills or vector transposes where the strides allow.
class BlockCopier {
 public:
  void copy(const void* from, Steps from_steps, void* to, Steps to_steps, Index rows, Index columns,
            Index element_bytes = sizeof(float)) const;

 private:
  bool transpose(const void* from, Index from_stride, void* to, Index to_stride, Index rows,
                 Index columns, Index element_bytes) const;

  const ElementRoutines* routines_ = &element_routines();
  FindInterleaving interleaving_ = interleaving_routines();
};

}  // namespace headrace::kernels::cpu
