#pragma once

// Attention and rotary embeddings. graph/api/composite.hpp says what the members are for.

#include "graph/api/composite.hpp"

namespace headrace::compose {

/// (q, k, v, optional mask): `softmax(scale * q k' + mask) v`, for [..., length, depth] operands.
struct DotProductAttention {
  std::optional<double> scale;  ///< By default one over the square root of the depth.

  static bool is_ready(const ir::Operands& in) { return in[1].ranked; }
  static ir::Type infer(const ir::Operands& in) { return ir::Type::unranked(in[0].dtype); }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(DotProductAttention, scale);
};

/// (keys or values, optional past ones): both, as [batch, heads, length, depth]. The new ones have
/// that form, or are [batch, length, heads * depth].
struct AppendToPast {
  Index heads = 0;  ///< Only for rank 3.

  static bool is_ready(const ir::Operands& in) { return in[0].ranked; }
  static ir::Type infer(const ir::Operands& in) { return ir::Type::of_rank(in[0].dtype, 4); }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(AppendToPast, heads);
};

/// (q, k, v, and the optional mask, past keys and valid lengths of the keys). k and v come from
/// `AppendToPast`, and q has either of the forms that it takes. Several query heads may share a
/// key-value head. Its results are the output, and the scores if it has any.
struct MultiHeadAttention {
  /// The step after which the scores are a result.
  HEADRACE_NAMED_ENUM(Scores, products, capped, masked, probabilities);

  Index heads = 0;  ///< Only for a q of rank 3.
  std::optional<double> scale;
  double cap = 0;                ///< If positive, `tanh` keeps the scores below it.
  Index left = -1, right = -1;   ///< How far a query sees each way; negative for no limit.
  bool broadcasts_mask = false;  ///< If not, a mask of one key is padded, like any short one.
  bool in_doubles = false;
  std::optional<Scores> scores;

  static bool is_ready(const ir::Operands& in) { return in[0].rank() == 3 || in.sized(); }
  std::vector<ir::Type> infer(const ir::Operands& in) const;
  Values decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(MultiHeadAttention, heads, scale, cap, left, right, broadcasts_mask,
                      in_doubles, scores);
};

/// (x, cosines, sines, optional positions): turns pairs of each head's elements. x is laid out as
/// the queries of `MultiHeadAttention`.
struct RotaryEmbedding {
  Index heads = 0;
  Index rotated = 0;  ///< How many elements of a head are turned, or 0 for all.
  bool interleaved = false;
  bool length_first = false;  ///< Whether x is [batch, length, heads, depth] instead.

  static bool is_ready(const ir::Operands& in) { return in[0].rank() == 3 || in.sized(); }
  static ir::Type infer(const ir::Operands& in) { return in[0]; }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(RotaryEmbedding, heads, rotated, interleaved, length_first);
};

/// (x of rank 4, cosines, sines): turns as many pairs along the last axis as there are angles.
struct RotatePairs {
  bool interleaved = false;

  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(RotatePairs, interleaved);
};

/// [batch, length, heads * depth] as [batch, length, heads, depth].
Value split_heads(const Value& x, Index heads);
/// Repeats each head in place, until `axis` has that many.
Value repeat_heads(const Value& x, Index axis, Index heads);

}  // namespace headrace::compose
