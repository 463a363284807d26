#pragma once

// Matrix products by a vendor's library.

#include <cstddef>
#include <cstdint>

#include "driver/memory.hpp"
#include "headrace/device.hpp"

namespace headrace::driver {

/// A batch of f32 `a[m, k] x b[k, n] + bias[n] + addend[m, n]`, into dense row-major results.
struct ProductShape {
  struct Matrix {
    bool transposed = false;   ///< Whether its columns are contiguous, instead of its rows.
    std::int64_t leading = 0;  ///< Elements from one of those to the next.
    std::int64_t batch_stride = 0;

    auto operator<=>(const Matrix&) const = default;
  };

  std::int64_t batch = 1, m = 0, n = 0, k = 0;
  Matrix a, b;
  bool bias = false, addend = false;
  Precision precision = Precision::full;

  auto operator<=>(const ProductShape&) const = default;
};

/// Each starts on a multiple of 16 bytes, and the workspace on one of 256.
struct ProductOperands {
  Region a, b, bias, addend, result, workspace;
};

/// The library's choice of kernel for one shape.
class Product {
 public:
  virtual ~Product() = default;
};

}  // namespace headrace::driver
