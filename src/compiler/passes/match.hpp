#pragma once

// Small patterns that several rules look for.

#include "base/floats.hpp"
#include "compiler/passes/rewriter.hpp"
#include "graph/api/composite.hpp"

namespace headrace::compiler {

inline bool is_byte(DType dtype) { return dtype == DType::u8 || dtype == DType::i8; }
inline bool is_computed_in_f32(DType dtype) { return dtype == DType::f32 || is_half(dtype); }

/// A u8 as it is, or an i8 plus 128 as a u8.
Value as_unsigned(const Value& x);

/// Adds, with the origin of `id`, what `build` makes of the operands. It stands for the node's
/// results.
ValueId build_results(Rewriter& rewriter, ValueId id, std::span<const ValueId> operands,
                      const std::function<compose::Values(const compose::Values&)>& build);

/// A value and a constant that go into one operation.
struct WithScalar {
  ValueId value = absent;
  double scalar = 0;
  double roundoff = 0;  ///< Of the type that the constant was written in.

  explicit operator bool() const { return value != absent; }
};

/// If `id` is the commutative `op` of a value and a scalar constant.
WithScalar match_with_scalar(const Rewriter& rewriter, ValueId id, ScalarOp op);

/// If `id` is a ReLU, or the maximum of a value and a scalar constant: the value and the bound.
WithScalar match_lower_bound(const Rewriter& rewriter, ValueId id);
/// If `id` multiplies or divides a value by a scalar constant: the value and the factor.
WithScalar match_scaled(const Rewriter& rewriter, ValueId id);

/// What bytes stand for.
struct ByteScale {
  float scale = 1;
  int zero = 0;

  bool operator==(const ByteScale&) const = default;
};

/// If `id` is `op`, which is `quantize` or `dequantize`, with constants and an ordinary positive
/// scale.
std::optional<ByteScale> match_bytes(const Rewriter& rewriter, ValueId id, ScalarOp op);

/// The elements of an f32 constant, and none for any other node.
std::span<const float> floats_of(const ir::Node& node);

/// Whether it is a matmul or a convolution.
bool is_product(const ir::Node& node);
/// The epilogue of a matmul, a convolution or a quantised product, and null for any other operator.
Epilogue* epilogue_of(ir::Op& op);
const Epilogue* epilogue_of(const ir::Op& op);
/// The type that a product's factors had before they were widened.
DType declared_type(const ir::Node& product);

/// Reads the elements of an f32, f16 or bf16 constant. Any other node has none.
class Weights {
 public:
  explicit Weights(const ir::Node& node);

  float at(Index place) const;
  Index count() const { return count_; }

 private:
  const std::byte* data_ = nullptr;
  Index count_ = 0;
  DType dtype_;
};

/// Whether constant weights are whole multiples of `unit`, a power of two, and not all 0.
bool are_multiples(const ir::Node& weights, float unit);
/// Whether that holds of some output channel of constant filters.
bool has_filter_of_multiples(const ir::Node& filters, float unit);
/// The largest magnitude for each output of a constant matrix [k, n], or of constant filters.
std::vector<float> largest_weights(const ir::Node& weights);

/// A value, and what is applied to it.
struct Activated {
  ValueId value = absent;
  int uses = 1;  ///< How often the activation reads it.
  Epilogue::Activation activation{};
  float slope = 0;

  explicit operator bool() const { return value != absent; }
};

/// If `id` ends one of an epilogue's activations other than `clip`.
Activated match_activation(const Rewriter& rewriter, ValueId id);

}  // namespace headrace::compiler
