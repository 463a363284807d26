#pragma once

// Integers that stand for floats: `(integer - zero point) * scale`. A scale or a zero point is one
// number, a list along an axis, or has a value for each block of that axis. A zero point that is
// left out is 0. graph/api/composite.hpp says what the members are for.

#include "graph/api/composite.hpp"
#include "graph/composites/encoding.hpp"

namespace headrace::compose {

/// (x, scale, optional zero point)
struct Quantize {
  DType dtype = DType::u8;
  DType precision = DType::f32;  ///< Of the division by the scale.
  Index axis = 1, block = 0;

  static bool is_ready(const ir::Operands& /*in*/) { return true; }
  ir::Type infer(const ir::Operands& in) const { return {dtype, in[0].sizes, in[0].ranked}; }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(Quantize, dtype, precision, axis, block);

  /// The same to the numbers of an encoding, whose type must be `dtype`.
  Value encoded(const Values& in, Encoding encoding) const;
};

/// (x, scale, optional zero point)
struct Dequantize {
  DType dtype = DType::f32;
  Index axis = 1, block = 0;

  bool is_ready(const ir::Operands& in) const { return block <= 0 || in.sized(); }
  ir::Type infer(const ir::Operands& in) const { return {dtype, in[0].sizes, in[0].ranked}; }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(Dequantize, dtype, axis, block);

  /// Of a scale or a zero point that is not one number, for an x of these sizes.
  Indices parameter_sizes(Indices sizes) const;
  /// A `gather` of its result, which dequantises only what it takes. The sizes of `in` must be
  /// known.
  Value gathered(const Values& in, const Value& indices, Index gather_axis) const;
};

/// (x): its results are x as u8, and the scale and the zero point that fit its range.
struct DynamicQuantize {
  static bool is_ready(const ir::Operands& /*in*/) { return true; }
  static std::vector<ir::Type> infer(const ir::Operands& in) {
    return {{DType::u8, in[0].sizes, in[0].ranked}, {in[0].dtype, {}}, {DType::u8, {}}};
  }
  static Values decompose(const Values& in);
  HEADRACE_ATTRIBUTES(DynamicQuantize);
};

/// (a, b, optional zero points of a's rows, optional zero points of b's columns): exact, as i32.
struct IntegerMatmul {
  static bool is_ready(const ir::Operands& in);
  static ir::Type infer(const ir::Operands& in) {
    return ir::product_type(in[0], in[1], DType::i32);
  }
  static Value decompose(const Values& in);
  HEADRACE_ATTRIBUTES(IntegerMatmul);
};

/// (a, its scale, its zero point, the same three of b, the result's scale, its zero point)
struct QuantizedMatmul {
  static bool is_ready(const ir::Operands& /*in*/) { return true; }
  static ir::Type infer(const ir::Operands& in) { return ir::Type::unranked(in[7].dtype); }
  static Value decompose(const Values& in);
  HEADRACE_ATTRIBUTES(QuantizedMatmul);
};

/// (x, filters, optional zero point of x, optional zero points of the filters): exact, as i32.
struct IntegerConvolution {
  ir::Window window;
  Index groups = 1;

  static bool is_ready(const ir::Operands& in) { return in[1].is_static(); }
  static ir::Type infer(const ir::Operands& /*in*/) { return ir::Type::unranked(DType::i32); }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(IntegerConvolution, window, groups);
};

/// (the operands of `QuantizedMatmul`, with x and the filters for a and b, optional i32 bias)
struct QuantizedConvolution {
  ir::Window window;
  Index groups = 1;

  static bool is_ready(const ir::Operands& /*in*/) { return true; }
  static ir::Type infer(const ir::Operands& in) { return ir::Type::unranked(in[7].dtype); }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(QuantizedConvolution, window, groups);
};

/// (a [..., k], u8 codes [n, blocks, block * bits / 8], scales [n, blocks], optional zero points
/// [n, blocks]): a times the matrix [k, n] whose columns are cut into blocks with a scale each.
/// A byte holds its first code in its lowest bits, and the last block is padded. The zero points
/// are u8 or floats, and 2^(bits - 1) if left out. The result has the type of a.
struct BlockMatmul {
  Index k = 0, bits = 4, block = 32;
  bool rounds_input = false;  ///< Whether each block of a may be rounded to 8 bits.

  static bool is_ready(const ir::Operands& in) { return in[1].is_static(); }
  static ir::Type infer(const ir::Operands& in) {
    ir::Type result = in[0];
    if (result.rank() > 0) result.sizes.back() = in[1].rank() > 0 ? in[1].sizes[0] : ir::unknown;
    return result;
  }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(BlockMatmul, k, bits, block, rounds_input);
};

/// Bytes with their scale and their zero point, which may be null.
struct Quantized {
  Value bytes, scale, zero;
};

Quantized dynamically_quantized(const Value& x);
/// The product of what they stand for, as f32, from exact sums.
Value scaled_product(const Quantized& a, const Quantized& b);

}  // namespace headrace::compose
