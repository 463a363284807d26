#pragma once

// Products and sliding windows.

#include "base/epilogue.hpp"
#include "graph/operands.hpp"
#include "graph/ops/attributes.hpp"

namespace headrace::ir {

/// The places of a matmul's or a convolution's optional operands. A bias has one element for each
/// column or channel, and a residual has the result's shape.
constexpr std::size_t bias_operand = 2, residual_operand = 3;

/// (a, b, optional bias, optional residual), with NumPy's rules.
struct Matmul {
  Epilogue epilogue;
  DType declared = DType::f32;  ///< f16 or bf16, if its factors were that before they were widened.
  /// Whether the weights are f16 or bf16 and all else is f32. Only the compiler sets it.
  bool half_weights = false;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(Matmul, epilogue, declared, half_weights);
};

/// The type of a matmul of such operands.
Type product_type(const Type& left, const Type& right, DType dtype);

/// (q, k transposed, v, optional mask): `softmax(scale * q k + mask) v`. Only the compiler makes
/// one, for static shapes of one rank from 2 to 4, where q has the result's batch axes.
struct Attention {
  float scale = 1;
  bool zero_nan_probabilities = false;
  DType declared = DType::f32;  ///< Or the 16-bit type that both its products were declared in.
  /// Only for a target that `has_flash_attention`, where k and v may also have fewer heads than q.
  /// If positive, there is no mask, and query i sees the first `i + causal` keys.
  Index causal = 0;

  static Type infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(Attention, scale, zero_nan_probabilities, declared, causal);
};

/// (x, cosines, sines): what `compose::RotatePairs` computes, for f32 and angles that broadcast to
/// the heads of x. Only the compiler makes one.
struct Rotation {
  bool interleaved = false;

  static Type infer(const Operands& operands) { return operands[0]; }
  HEADRACE_ATTRIBUTES(Rotation, interleaved);
};

/// (q, k, v, and so on): a `kernels::CachedAttentionProblem`, with its operands. q, k and v are
/// [rows, elements]. It writes to its caches, which must be inputs of the program. Their types give
/// no size, so that one plan serves caches of every capacity. Only a language model makes one.
struct CachedAttention {
  Index heads = 1, key_heads = 1, depth = 1;
  double scale = 1, cap = 0;
  Index window = 0;
  bool interleaved = false;
  DType storage = DType::f32;
  Index page = 0, offset = 0;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(CachedAttention, heads, key_heads, depth, scale, cap, window, interleaved,
                      storage, page, offset);
};

/// (inputs [steps, batch, gates * units], optional bias, hidden state, an LSTM's state of the
/// cells, optional lengths, optional peepholes, a matrix for each gate...): a
/// `kernels::RecurrenceProblem`. Only the compiler makes one. Constant matrices may be 16-bit. With
/// a `block` they are the 8-bit codes of a `BlockProduct`, and until they are packed the scales of
/// each follow, and then the zero points of each.
struct Recurrence {
  static constexpr std::size_t lengths = 4, peepholes = 5, first_matrix = 6;

  bool backwards = false;
  Index gates = 1, block = 0;
  CellRule rule = {};

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(Recurrence, backwards, gates, block, rule);
};

/// How a window moves over the spatial axes. An empty list takes the default for each of them.
struct Window {
  /// The automatic kinds pad so that the output is the input divided by the stride, rounded up,
  /// and differ in where an odd element goes.
  HEADRACE_NAMED_ENUM(Padding, given, extra_after, extra_before);

  /// The window on one axis, with nothing left to work out.
  struct Axis {
    Index size = 1, stride = 1, dilation = 1, pad_begin = 0, pad_end = 0;
    Index input = 1, output = 1;
  };

  Indices strides, dilations;
  Indices pads;  ///< The amounts before each axis, then those after.
  Padding padding = Padding::given;
  bool round_up = false;  ///< A last window that only partly fits counts too.
  /// A window that is longer than the padded input is no error. As in ONNX Runtime's pools, it
  /// gives one output if it is too long by less than a stride, and none if by less than two.
  bool may_overhang = false;

  std::vector<Axis> resolve(std::span<const Index> input, std::span<const Index> sizes) const;
  HEADRACE_ATTRIBUTES(Window, strides, dilations, pads, padding, round_up, may_overhang);
};

/// (x [batch, channels, spatial...], filters [output channels, channels / groups, sizes...],
/// optional bias, optional residual)
struct Convolution {
  Window window;
  Index groups = 1;
  Epilogue epilogue;
  DType declared = DType::f32;  ///< As a matmul's.
  bool half_weights = false;    ///< Likewise.

  Type infer(const Operands& operands) const;
  /// Checks only the shapes.
  Type result_type(const Operands& operands, DType dtype) const;
  HEADRACE_ATTRIBUTES(Convolution, window, groups, epilogue, declared, half_weights);
};

/// (x [batch, channels, spatial...])
struct Pool {
  HEADRACE_NAMED_ENUM(Kind, max, average, average_with_padding);

  Kind kind{};
  Indices sizes;
  Window window;

  Type infer(const Operands& operands) const;
  /// Checks only the shapes.
  Type result_type(const Type& image, DType dtype) const;
  HEADRACE_ATTRIBUTES(Pool, kind, sizes, window);
};

}  // namespace headrace::ir
