#pragma once

// GEMMs and convolutions by a vendor's library.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "driver/memory.hpp"
#include "headrace/device.hpp"
#include "headrace/dtype.hpp"

namespace headrace::driver {

/// A batch of `a[m, k] x b[k, n] + bias[n] + addend[m, n]`, into dense row-major results. All but
/// the two factors are f32, and so are the sums.
struct GemmShape {
  struct Matrix {
    bool transposed = false;   ///< Whether its columns are contiguous, instead of its rows.
    std::int64_t leading = 0;  ///< Elements from one of those to the next.
    std::int64_t batch_stride = 0;
  };

  std::int64_t batch = 1, m = 0, n = 0, k = 0;
  Matrix a, b;
  bool bias = false, addend = false;
  Precision precision = Precision::full;  ///< For f32 factors.
  DType factors = DType::f32;             ///< Or f16 or bf16.
  int suggestion = 0;                     ///< Which of the kernels that the library proposes.
};

/// `convolve(a, b) + bias + addend`. `a` is dense
/// [batch, height, width, inputs] and `b` is [outputs, window height, window width, inputs /
/// groups]. All operands have one type, and the sums are f32. Pairs are height, then width.
struct ConvolutionShape {
  using Pair = std::array<std::int64_t, 2>;

  std::int64_t batch = 1, inputs = 0, outputs = 0, groups = 1;
  Pair image{}, result{}, window{}, stride{}, dilation{};
  Pair padding{};  ///< The same before and after.
  bool bias = false;
  bool addend = false;                    ///< Only with a bias.
  Precision precision = Precision::full;  ///< For f32.
  DType dtype = DType::f32;               ///< Or f16 or bf16.
};

/// Each starts on a multiple of 16 bytes, and the workspace on one of 256. The result overlaps no
/// other.
struct LibraryOperands {
  Region a, b, bias, addend, result, workspace;
};

/// The library's choice of kernel for one GEMM or convolution.
class LibraryKernel {
 public:
  virtual ~LibraryKernel() = default;
  /// With its version, such as "cuBLASLt 130100".
  virtual std::string library() const = 0;
};

}  // namespace headrace::driver
