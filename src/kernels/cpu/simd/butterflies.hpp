#pragma once

#include "kernels/problems.hpp"

namespace headrace::kernels::cpu {

/// One pass of Stockham's FFT, on arrays of [element, real or imaginary, lane]. Each lane is a
/// signal of its own.
struct FourierPass {
  const float* from = nullptr;
  float* to = nullptr;
  const float* roots = nullptr;  ///< exp(-2 pi i k / length), as [k, real or imaginary].
  Index length = 1, radix = 1;
  Index done = 1;  ///< The product of the earlier passes' radices.
};

struct FourierRoutines {
  Index lanes = 1;
  void (*run_pass)(const FourierPass& pass) = nullptr;
  /// Multiplies `count` elements by `factor`, and by the window if there is one.
  void (*weigh)(float* elements, Index count, const float* window, float factor,
                bool conjugate) = nullptr;
};
const FourierRoutines& fourier_routines();

}  // namespace headrace::kernels::cpu
