#pragma once

#include "graph/api/composite.hpp"

namespace headrace::compose {

/// ONNX Runtime's attention for decoders. It appends the new keys and values to a KV cache, of
/// which each batch row uses its own length, and attends to that. Its results are the output, and
/// the cache's keys and values.
struct GroupQueryAttention {
  /// All but `queries`, `last_keys` and `longest` are optional.
  enum Operand : std::uint8_t {
    queries,  ///< [batch, length, heads * depth]. Without `keys`, they and the values follow.
    keys,
    values,
    past_keys,  ///< [batch, key heads, capacity, depth]
    past_values,
    last_keys,  ///< For each batch row, the position of its last new key.
    cosines,    ///< [position, angle]
    sines,
    rotary_positions,
    score_bias,  ///< [batch, heads, length, position]
    sinks,       ///< For each head, a score that takes its share of the softmax and has no value.
    query_norm,
    key_norm,
    query_lengths,  ///< For each batch row, how many of the queries are not padding.
    longest,        ///< A bound on the keys of a batch row.
    operand_count
  };

  Index heads = 1, key_heads = 1;
  double scale = 0;  ///< Or 0 for one over the square root of the depth.
  double cap = 0;
  Index window = 0;  ///< How many keys a query sees, its own among them, or 0 for all.
  bool causal = true, interleaved = false;
  bool evicts = false;  ///< Whether the cache keeps only the latest keys, and so never grows.
  double query_epsilon = 0, key_epsilon = 0;

  /// The depth of a head, or `unknown` if the operands' types do not tell.
  Index depth(const ir::Operands& in) const;
  /// The new queries, keys and values as [batch, length, heads, depth] in f32 or wider, after their
  /// norms and before any rotation.
  Values split(const Values& in, Index depth) const;

  static constexpr std::size_t shape_operands = longest;
  std::vector<ir::Type> infer(const ir::Operands& in) const;
  Values decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(GroupQueryAttention, heads, key_heads, scale, cap, window, causal,
                      interleaved, evicts, query_epsilon, key_epsilon);
};

}  // namespace headrace::compose
