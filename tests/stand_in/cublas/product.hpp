#pragma once

#include <cublasLt.h>

#include <cstdint>

#include "stand_in/driver/library.hpp"

namespace stand_in {

/// A batch of column-major matrices.
struct Layout {
  FloatType type = FloatType::f32;
  std::int64_t rows = 0, columns = 0, leading = 0;
  std::int32_t batch = 1;
  std::int64_t batch_stride = 0;

  std::size_t bytes() const {
    if (rows == 0 || columns == 0) return 0;
    return size_of(type) * ((batch - 1) * batch_stride + (columns - 1) * leading + rows);
  }
};

struct Operation {
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  std::int32_t transpose_a = CUBLAS_OP_N, transpose_b = CUBLAS_OP_N;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  std::uintptr_t bias = 0;
};

/// `d = alpha * a * b + beta * c + bias`
struct Product {
  Operation operation;
  Layout a, b, c, d;
  float alpha = 1, beta = 0;

  std::int64_t depth() const { return operation.transpose_a == CUBLAS_OP_N ? a.columns : a.rows; }
  bool fits_together() const;
  /// The bias may be null, and so may the addend if `beta` is 0.
  void compute(const Operands<std::byte*>& data) const;
};

}  // namespace stand_in
