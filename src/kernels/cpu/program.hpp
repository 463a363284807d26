#pragma once

#include <array>
#include <vector>

#include "kernels/cpu/simd/routines.hpp"

namespace headrace::kernels::cpu {

/// The fastest loop for an operation other than a cast, on operands of `dtype`.
ElementLoop find_element_loop(ScalarOp op, DType dtype);

/// The instructions of an elementwise problem as calls to loops, each over one block of elements.
struct Program {
  struct Step {
    ElementLoop loop = nullptr;
    /// Values: the inputs come first, and then the result of each step. Unused ones are 0.
    std::array<int, 3> operands{};
    int buffer = 0;  ///< Holds the result. Buffers are reused, so that a block stays in cache.
    ScalarOp op = ScalarOp::cast;  ///< Set only if it is on f32.
    /// Whether the next step takes its result in registers, and whether this one takes the result
    /// before as its second operand.
    bool passes_on = false, reversed = false;
  };

  explicit Program(const ElementwiseProblem& problem);

  std::vector<Step> steps;
  std::vector<DType> types;  ///< Of each value. The last value is the output.
  int buffer_count = 0;
  /// The time that an element takes, roughly, as the bytes that memory would move in that time.
  Index cost = 0;
};

}  // namespace headrace::kernels::cpu
