#pragma once

#include "kernels/cpu/copy.hpp"

namespace headrace::kernels::cpu {

/// `sums += a b`, for strided matrices of f64, or of integers of 32 or 64 bits, which wrap.
struct PlainGemm {
  const void *a = nullptr, *b = nullptr;
  Steps a_steps, b_steps;
  void* sums = nullptr;
  Index stride = 0;  ///< Between the rows of the sums.
  Index rows = 0, depth = 0, columns = 0;
};

struct PlainGemmRoutines {
  using Multiply = void (*)(const PlainGemm&);

  /// Packs B and keeps a tile of sums in registers. It takes any strides.
  Multiply by_tiles = nullptr;
  /// For few rows of A, which would not repay packing. B's rows are dense.
  Multiply by_rows = nullptr;
  /// For a thin product whose operands are both dense along the depth.
  Multiply by_dots = nullptr;
  /// The multiply-adds that a tile has time for.
  Index tile_limit = 0;
};
PlainGemmRoutines plain_gemm_routines(DType dtype);

}  // namespace headrace::kernels::cpu
