#pragma once

// The operators of kernels for quantised values. Only the compiler makes them.

#include "base/requantization.hpp"
#include "graph/ops/linear.hpp"

namespace headrace::ir {

/// A convolution of u8 images with u8 or i8 filters, or a matmul with such a matrix. Its operands
/// beyond those of `Convolution` are those of `kernels::IntegerSlots`.
struct IntegerProduct {
  enum Operand : std::uint8_t {
    input_zero = residual_operand + 1,
    input_scale,
    shifts,
    scales,
    offsets,
    table,
    count
  };

  bool is_matmul = false;
  Convolution convolution;  ///< For a matmul, only its epilogue counts.
  Requantization requantization;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(IntegerProduct, is_matmul, convolution, requantization);
};

/// (a, codes, optional bias, optional residual, scales, optional u8 zero points): what
/// `compose::BlockMatmul` computes, in f32. Packing makes one operand of the weights' three.
/// The further operands, and the norm, are those of a `kernels::BlockRowsProblem`.
struct BlockProduct {
  enum Operand : std::uint8_t {
    scales = residual_operand + 1,
    zero_points,
    gated_codes,
    gated_scales,
    gated_zero_points,
    norm_scale,
    count
  };

  Index k = 0, bits = 4, block = 32;
  bool rounds_input = false;
  Epilogue epilogue = {};
  bool declared_half = false;  ///< Whether its input had 16 bits before it was widened.
  bool normalizes = false;
  double epsilon = 0;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(BlockProduct, k, bits, block, rounds_input, epilogue, declared_half,
                      normalizes, epsilon);
};

/// (f32 x): the scale and the zero point with which `ScalarOp::quantize` covers x and 0.
struct FitRange {
  static Type infer(const Operands& /*operands*/) { return {DType::f32, {2}}; }
  HEADRACE_ATTRIBUTES(FitRange);
};

/// (u8 x, u8 table [256])
struct Lookup {
  static Type infer(const Operands& operands) { return operands[0]; }
  HEADRACE_ATTRIBUTES(Lookup);
};

/// (u8 x): its maxima, or in f32 the averages of x less the zero point.
struct BytePool {
  Pool pool;
  int zero_point = 0;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(BytePool, pool, zero_point);
};

}  // namespace headrace::ir
