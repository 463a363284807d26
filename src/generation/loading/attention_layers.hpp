#pragma once

#include <vector>

#include "generation/loading/decoder_program.hpp"

namespace headrace::generation {

/// One attention of a decoder over its KV cache, in whatever form the file has it.
struct AttentionLayer {
  ValueId result = absent;
  /// The `GroupQueryAttention` or the `MultiHeadAttention`, or `absent` if it is written out.
  ValueId composite = absent;
  /// Of the new token, unless a `GroupQueryAttention` cuts them from its operands.
  ValueId query = absent, key = absent, value = absent;
  ValueId past_key = absent, past_value = absent;  ///< Inputs.
  ValueId present_key = absent;                    ///< An output, if the file has it.
  /// If it is written out, the product of queries and keys, and the softmax's input. Otherwise
  /// `scores` is the optional mask.
  ValueId products = absent, scores = absent;

  // What it computes, as in `ir::CachedAttention`.
  Index heads = 0, key_heads = 0, depth = 0;
  double scale = 0, cap = 0;
  Index window = 0;
  std::vector<double> slopes = {};  ///< Empty if they are all 0.

  bool is_grouped() const { return query == absent; }
};

/// Finds the layers by their structure, and fills in the sizes of the past inputs that they give.
std::vector<AttentionLayer> find_attention_layers(DecoderProgram& decoder,
                                                  const ModelFolder& folder);

/// Finds what each layer computes by probing it. Throws `unsupported`, naming the node, unless
/// `ir::CachedAttention` computes the same at all lengths up to `context_length`.
void measure_attention_layers(const DecoderProgram& decoder, Index context_length,
                              std::vector<AttentionLayer>& layers);

}  // namespace headrace::generation
