// Attention, and the other layers of language models.

#include "graph/composites/attention.hpp"

#include "graph/api/windows.hpp"
#include "headrace/control_flow.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

// Files give the number of heads, or 0, also for operands that have an axis of heads.
Index packed_heads(NodeImport& node, std::string_view name) {
  const ir::Type type = type_of(node[0]);
  const bool unused = node.integer(name, 0) == 0 || (type.ranked && type.rank() != 3);
  return unused ? 0 : node.count(name);
}

Values import_attention(NodeImport& node) {
  MultiHeadAttention op{
      .heads = packed_heads(node, "q_num_heads"),
      .cap = node.real("softcap", 0),
      .left = node.integer("left_window_size", -1),
      .right = node.integer("right_window_size", -1),
      .broadcasts_mask = node.opset() < 24,
      .in_doubles = node.element_type("softmax_precision", DType::f32) == DType::f64};
  if (node.find("scale") != nullptr) op.scale = node.real("scale", 1);
  if (node.flag("is_causal")) op.right = 0;
  const Index shown = node.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) reject("qk_matmul_output_mode must be from 0 to 3, but is {}", shown);
  if (node.has_output(3)) op.scores = static_cast<MultiHeadAttention::Scores>(shown);
  node.require_pair(4, "past_key and past_value");
  const AppendToPast append{packed_heads(node, "kv_num_heads")};
  const Value k = composite(append, {node[1], node.maybe(4)});
  const Value v = composite(append, {node[2], node.maybe(5)});
  Values results =
      composite_results(define(op), {node[0], k, v, node.maybe(3), node.maybe(4), node.maybe(6)});
  results.insert(results.begin() + 1, {k, v});
  return results;
}

Value import_rotary_embedding(NodeImport& node) {
  return composite(
      RotaryEmbedding{packed_heads(node, "num_heads"), node.integer("rotary_embedding_dim", 0),
                      node.flag("interleaved")},
      node.inputs(3, 4));
}

Value import_tensor_scatter(NodeImport& node) {
  const Index axis = node.integer("axis", -2);
  Value places = positions(node[1], axis);
  if (node.maybe(2)) places = places + along(node[2], 0, node[0]);
  if (node.choice("mode", {"linear", "circular"}) == 1)
    places = mod(places, size_along(node[0], axis));
  return scatter_elements(node[0], expand(places, shape_of(node[1])), node[1], axis);
}

/// (x, x with its past in front, filters, optional bias)
struct CausalConvolution {
  Index dilation = 1;
  bool gated = false;

  Value decompose(const Values& in) const {
    if (type_of(in[0]).element_count() == 0) return in[0];
    const Value sums = convolve(widened(in[1]), widened(in[2]), in[3] ? widened(in[3]) : Value(),
                                {.dilations = {dilation}}, sizes_of(in[0], 3, "input")[1]);
    return as(gated ? silu(sums) : sums, in[0].dtype());
  }
  HEADRACE_ATTRIBUTES(CausalConvolution, dilation, gated);
};

Values import_causal_convolution(NodeImport& node) {
  const Index dilation = node.count("dilation", 1);
  const bool gated = node.choice("activation", {"none", "silu", "swish"}) != 0;
  const Value history = (size_along(node[1], 2) - 1) * dilation;
  const Value zeros = expand(scalar(node[0], node[0].dtype(), 0),
                             stack({size_along(node[0], 0), size_along(node[0], 1), history}, 0));
  const Value all = concat({node.maybe(3) ? node[3] : zeros, node[0]}, 2);
  const Value y =
      composite(CausalConvolution{dilation, gated}, {node[0], all, node[1], node.maybe(2)});
  return {y, compose::node(ir::Slice{}, {all, size_along(node[0], 2), integers(all, {INT64_MAX}),
                                         integers(all, {2})})};
}

Values import_linear_attention(NodeImport& node) {
  node.ignore("chunk_size");
  const int rule = node.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const bool decays = rule < 2, corrects = rule % 2 == 0;
  const Index query_heads = node.count("q_num_heads"), key_heads = node.count("kv_num_heads");
  const Index heads = node.integer("v_num_heads", 0) != 0 ? node.count("v_num_heads") : key_heads;
  const auto part = [&](std::size_t index, Index count) {
    return split_heads(as(node[index], DType::f32), count);
  };
  // [batch, length, heads, readers of each state, depth]
  const Index readers = std::max(query_heads, heads);
  const Value all = repeat_heads(part(0, query_heads), 2, readers);
  const Value q =
      reshape(all, concat({slice(shape_of(all), 0, 0, 2), integers(all, {heads, readers / heads}),
                           slice(shape_of(all), 0, 3)},
                          0));
  const Value k = repeat_heads(part(1, key_heads), 2, heads), v = part(2, heads);
  const Value decay = decays ? exp(part(4, heads)) : Value();
  const Value rate = corrects ? unsqueeze(as(node[5], DType::f32), {3}) : Value();
  const Value zeros =
      expand(scalar(v, DType::f32, 0),
             stack({size_along(v, 0), size_along(v, 2), size_along(k, 3), size_along(v, 3)}, 0));
  const DType state_type = (node.maybe(3) ? node[3] : node[0]).dtype();

  const LoopResults results =
      loop(size_along(v, 1), {node.maybe(3) ? as(node[3], DType::f32) : zeros},
           [&](const Value& step, const Values& states) {
             const auto now = [&](const Value& x, Index new_axis) {
               return unsqueeze(gather(x, step, 1), {new_axis});
             };
             const Value kept = decays ? states[0] * now(decay, 3) : states[0];
             const Value update =
                 corrects ? now(rate, 2) * (now(v, 2) - matmul(now(k, 2), kept)) : now(v, 2);
             const Value state = kept + now(k, 3) * update;
             LoopStep next{{state}, {matmul(gather(q, step, 1), state)}};
             if (node.has_output(2)) next.collected.push_back(as(state, state_type));
             return next;
           });
  const double given = node.real("scale", 0);
  const Value scale = given != 0 ? scalar(v, DType::f32, given)
                                 : reciprocal(sqrt(cast(size_along(k, 3), DType::f32)));
  const Value sizes = stack({size_along(v, 0), size_along(v, 1), size_along(v, 3) * readers}, 0);
  return {as(reshape(move_axis(results.collected[0], 0, 1) * scale, sizes), node[0].dtype()),
          as(results.states[0], state_type),
          node.has_output(2) ? move_axis(results.collected[1], 0, 1) : Value()};
}

/// (x, matrices, the indices of each row's matrices). Few selections copy their matrices; many are
/// picked from the products with every matrix.
struct GroupedMatmul {
  static ir::Type infer(const ir::Operands& in) { return ir::Type::of_rank(in[0].dtype, 3); }
  static Value decompose(const Values& in) {
    if (ir::product(sizes_of(in[2], 2, "group_indices")) <= sizes_of(in[1], 3, "weights")[0])
      return squeeze(matmul(unsqueeze(in[0], {1, 2}), gather(in[1], in[2])), {2});
    return gather_nd(transpose(matmul(in[0], in[1]), {1, 0, 2}), unsqueeze(in[2], {2}), 1);
  }
  HEADRACE_ATTRIBUTES(GroupedMatmul);
};

Value import_grouped_matmul(NodeImport& node) {
  const Value weights = node.flag("transB") ? transpose(node[1], {0, 2, 1}) : node[1];
  const Value y = composite(GroupedMatmul{}, {node[0], weights, node[2]});
  return node.maybe(3) ? y + gather(node[3], node[2]) : y;
}

}  // namespace

void add_attention_operators(OperatorTable& table) {
  table["Attention"] = Operator(import_attention);
  table["RotaryEmbedding"] = Operator(import_rotary_embedding);
  table["TensorScatter"] = Operator(import_tensor_scatter);
  table["CausalConvWithState"] = Operator(import_causal_convolution);
  table["LinearAttention"] = Operator(import_linear_attention);
  table["GroupedMatMul"] = Operator(import_grouped_matmul);
}

}  // namespace headrace::onnx
