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

/// (q, k, v, and the optional mask, past keys, past values and valid lengths of the keys). The
/// first three are [batch, heads, length, depth] or [batch, length, heads * depth], and several
/// query heads may share a key-value head. Its results are the output, the keys and the values with
/// their past, and the scores if it has any.
struct MultiHeadAttention {
  /// The step after which the scores are a result.
  HEADRACE_NAMED_ENUM(Scores, products, capped, masked, probabilities);

  Index query_heads = 0, key_heads = 0;  ///< Only for operands of rank 3.
  std::optional<double> scale;
  double cap = 0;                ///< If positive, `tanh` keeps the scores below it.
  Index left = -1, right = -1;   ///< How far a query sees each way; negative for no limit.
  bool broadcasts_mask = false;  ///< If not, a mask of one key is padded, like any short one.
  bool in_doubles = false;
  std::optional<Scores> scores;

  static bool is_ready(const ir::Operands& in) { return in[0].rank() == 3 || in.sized(); }
  std::vector<ir::Type> infer(const ir::Operands& in) const;
  Values decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(MultiHeadAttention, query_heads, key_heads, scale, cap, left, right,
                      broadcasts_mask, in_doubles, scores);
};

/// (x, cosines, sines, optional positions): turns pairs of each head's elements. x is laid out as
/// the queries of `MultiHeadAttention`.
struct RotaryEmbedding {
  Index heads = 0;
  Index rotated = 0;  ///< How many elements of a head are turned, or 0 for all.
  bool interleaved = false;

  static ir::Type infer(const ir::Operands& in) { return in[0]; }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(RotaryEmbedding, heads, rotated, interleaved);
};

/// [batch, length, heads * depth] as [batch, length, heads, depth].
Value split_heads(const Value& x, Index heads);
/// Repeats each head in place, until `axis` has that many.
Value repeat_heads(const Value& x, Index axis, Index heads);

}  // namespace headrace::compose
