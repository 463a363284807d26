// ONNX Runtime's own operators for the layers of language models.

#include "graph/composites/attention.hpp"
#include "graph/composites/grouped_attention.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

std::string unsupported_in_group_attention(Attributes& node) {
  if (node.integer("qk_output", 0) != 0) return "qk_output";
  const bool quantised =
      node.text("k_quant_type", "NONE") != "NONE" || node.text("v_quant_type", "NONE") != "NONE";
  return quantised ? "a quantised cache (k_quant_type, v_quant_type)" : "";
}

Values import_group_query_attention(NodeImport& node) {
  node.ignore("kv_cache_bit_width");  // Only a quantised cache has one.
  const double epsilon = node.real("qk_norm_epsilon", 1e-6F);
  const GroupQueryAttention op{.heads = node.count("num_heads"),
                               .key_heads = node.count("kv_num_heads"),
                               .scale = node.real("scale", 0),
                               .cap = node.real("softcap", 0),
                               .window = std::max<Index>(node.integer("local_window_size", -1), 0),
                               .causal = node.flag("causal", true),
                               .interleaved = node.flag("rotary_interleaved"),
                               .evicts = node.flag("sliding_window_cache"),
                               .query_epsilon = node.real("q_norm_epsilon", epsilon),
                               .key_epsilon = node.real("k_norm_epsilon", epsilon)};
  if (op.heads % op.key_heads != 0)
    reject("{} key heads cannot be shared among {} query heads", op.key_heads, op.heads);
  if (op.evicts && op.window == 0) reject("sliding_window_cache needs a local_window_size");
  if (!op.causal && op.window != 0) reject("local_window_size needs causal attention");
  if (node.maybe(12) || node.maybe(13))
    fail(ErrorCode::unsupported, "a quantised cache (k_scale, v_scale)");
  node.require_pair(1, "key and value");
  node.require_pair(3, "past_key and past_value");

  const bool rotates = node.flag("do_rotary"), smooth = node.integer("smooth_softmax", 0) == 1;
  const Value sinks = node.maybe(11) || !smooth ? node.maybe(11) : node.scalar(DType::f32, 0);
  return composite_results(
      define(op),
      {node[0], node.maybe(1), node.maybe(2), node.maybe(3), node.maybe(4), node[5],
       rotates ? node[7] : Value(), rotates ? node[8] : Value(), rotates ? node.maybe(9) : Value(),
       node.maybe(10), sinks, node.maybe(14), node.maybe(15), node.maybe(16), node[6]});
}

/// (x, positions, cosines, sines): a `RotaryEmbedding` whose tables may give the depth of a head,
/// and whose positions may be only the first.
struct OffsetRotaryEmbedding {
  RotaryEmbedding rotation;

  static bool is_ready(const ir::Operands& in) {
    const bool has_width = in[0].ranked && (in[0].rank() != 3 || ir::is_known(in[0].sizes[2]));
    return has_width && in[1].ranked && in[2].rank() == 2 && ir::is_known(in[2].sizes[1]);
  }
  static ir::Type infer(const ir::Operands& in) { return in[0]; }
  Value decompose(const Values& in) const {
    RotaryEmbedding op = rotation;
    const Index turned = 2 * sizes_of(in[2])[1];
    if (rank_of(in[0]) != 3) {
      op.heads = 0;
    } else if (op.heads == 0 && turned > 0) {
      op.heads = sizes_of(in[0])[2] / turned;
    }
    // The tables may be wider than the part that is turned.
    const auto angles = [&](const Value& table) {
      return op.rotated != 0 ? slice(table, 1, 0, op.rotated / 2) : table;
    };
    const Value turns =
        rank_of(in[1]) == 2 ? in[1] : unsqueeze(in[1] + iota(size_along(in[0], -2)), {0});
    return composite(op, {in[0], angles(in[2]), angles(in[3]), turns});
  }
  HEADRACE_ATTRIBUTES(OffsetRotaryEmbedding, rotation);
};

Value import_offset_rotary_embedding(NodeImport& node) {
  node.ignore("scale");  // As in ONNX Runtime.
  const Index heads = node.integer("num_heads", 0) != 0 ? node.count("num_heads") : 0;
  const RotaryEmbedding rotation{heads, node.integer("rotary_embedding_dim", 0),
                                 node.flag("interleaved")};
  return written_out(OffsetRotaryEmbedding{rotation}, node.inputs(4, 4));
}

// What a norm subtracts and what it multiplies by, which only training reads.
Values norm_statistics(const Value& x, Index axis, double epsilon, bool centred) {
  const Value wide = as(x, DType::f32), axes = normalized_axes(x, axis);
  const auto average = [&](const Value& terms) {
    return node(ir::Reduce{ReduceOp::mean, true}, {terms, axes});
  };
  const Value middle = centred ? average(wide) : average(wide) * 0, rest = wide - middle;
  return {middle, reciprocal(sqrt(average(rest * rest) + epsilon))};
}

Values import_simplified_norm(NodeImport& node) {
  node.ignore("stash_type");
  const LayerNormOptions options{node.integer("axis", -1), node.real("epsilon", 1e-5F)};
  const Value x = widened(node[0]);
  return {
      as(rms_norm(x, as(node[1], x.dtype()), options), node[1].dtype()),
      node.has_output(1) ? norm_statistics(x, options.axis, options.epsilon, false)[1] : Value()};
}

Values import_skip_norm(NodeImport& node, bool centred) {
  const LayerNormOptions options{-1, node.real("epsilon", 1e-12F)};
  const Value bias = node.maybe(centred ? 4 : 3);
  const Value sum = bias ? node[0] + bias + node[1] : node[0] + node[1];
  Values results{
      centred ? layer_norm(sum, node[2], node.maybe(3), options) : rms_norm(sum, node[2], options),
      {},
      {},
      sum};
  if (node.has_output(1) || node.has_output(2))
    std::ranges::copy(norm_statistics(sum, -1, options.epsilon, centred), results.begin() + 1);
  return results;
}

}  // namespace

void add_decoder_layers(OperatorTable& table) {
  table["com.microsoft.GroupQueryAttention"] = Operator(import_group_query_attention);
  table["com.microsoft.GroupQueryAttention"].unsupported = unsupported_in_group_attention;
  table["com.microsoft.RotaryEmbedding"] = Operator(import_offset_rotary_embedding);
  table["com.microsoft.RotaryEmbedding"].unsupported = [](Attributes& node) {
    return node.flag("is_packed_batching") ? "is_packed_batching" : "";
  };
  table["SimplifiedLayerNormalization"] = Operator(import_simplified_norm);
  table["com.microsoft.SkipLayerNormalization"] =
      Operator([](NodeImport& node) { return import_skip_norm(node, true); });
  table["com.microsoft.SkipSimplifiedLayerNormalization"] =
      Operator([](NodeImport& node) { return import_skip_norm(node, false); });
  table["com.microsoft.Gelu"] = Operator([](NodeImport& node) { return gelu(node[0]); });
  table["com.microsoft.FastGelu"] = Operator(
      [](NodeImport& node) { return gelu_tanh(node.maybe(1) ? node[0] + node[1] : node[0]); });
  table["com.microsoft.QuickGelu"] = Operator([](NodeImport& node) {
    const Value x = widened(node[0]);
    return as(x * sigmoid(x * node.real("alpha", 1.702F)), node[0].dtype());
  });
}

}  // namespace headrace::onnx
