#include "stand_in/cublas/product.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

namespace stand_in {
namespace {

/// Both reduced precisions keep 10 bits of a factor's fraction.
float round_factor(float value, cublasComputeType_t compute) {
  if (compute == CUBLAS_COMPUTE_32F || !std::isfinite(value)) return value;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const auto rounded = std::bit_cast<float>((bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffU);
  if (compute == CUBLAS_COMPUTE_32F_FAST_TF32) return rounded;
  if (std::abs(value) < 0x1p-14F) return std::nearbyint(value * 0x1p24F) * 0x1p-24F;
  return std::abs(rounded) > 65504 ? std::copysign(INFINITY, value) : rounded;
}

/// One matrix of a batch as it is multiplied: transposed, rounded, dense and column-major.
std::vector<float> factor(const std::byte* data, const Layout& layout, std::int64_t matrix,
                          std::int32_t transpose, cublasComputeType_t compute) {
  std::vector<float> dense(layout.rows * layout.columns);
  for (std::int64_t column = 0; column < layout.columns; ++column) {
    for (std::int64_t row = 0; row < layout.rows; ++row) {
      dense[transpose == CUBLAS_OP_N ? column * layout.rows + row : row * layout.columns + column] =
          round_factor(load_float(layout.type, data,
                                  matrix * layout.batch_stride + column * layout.leading + row),
                       compute);
    }
  }
  return dense;
}

}  // namespace

bool Product::fits_together() const {
  for (const Layout& layout : {a, b, c, d}) {
    if (layout.leading < std::max<std::int64_t>(layout.rows, 1)) return false;
  }
  const bool plain_a = operation.transpose_a == CUBLAS_OP_N;
  const bool plain_b = operation.transpose_b == CUBLAS_OP_N;
  return (plain_a ? a.rows : a.columns) == d.rows && (plain_b ? b.rows : b.columns) == depth() &&
         (plain_b ? b.columns : b.rows) == d.columns && c.rows == d.rows &&
         c.columns == d.columns && a.batch == d.batch && b.batch == d.batch && c.batch == d.batch;
}

void Product::compute(const Operands<std::byte*>& data) const {
  const auto* const addend = reinterpret_cast<const float*>(data.addend);
  const auto* const bias = reinterpret_cast<const float*>(data.bias);
  auto* const result = reinterpret_cast<float*>(data.result);
  const std::int64_t rows = d.rows;
  std::vector<float> sums;
  for (std::int64_t matrix = 0; matrix < d.batch; ++matrix) {
    const std::vector<float> x =
        factor(data.a, a, matrix, operation.transpose_a, operation.compute);
    const std::vector<float> y =
        factor(data.b, b, matrix, operation.transpose_b, operation.compute);
    for (std::int64_t column = 0; column < d.columns; ++column) {
      sums.assign(rows, 0);
      for (std::int64_t inner = 0; inner < depth(); ++inner) {
        const float weight = y[column * depth() + inner];
        for (std::int64_t row = 0; row < rows; ++row) sums[row] += x[inner * rows + row] * weight;
      }
      for (std::int64_t row = 0; row < rows; ++row) {
        float value = alpha * sums[row];
        if (beta != 0) value += beta * addend[matrix * c.batch_stride + column * c.leading + row];
        if (bias != nullptr) value += bias[row];
        result[matrix * d.batch_stride + column * d.leading + row] = value;
      }
    }
  }
}

}  // namespace stand_in
