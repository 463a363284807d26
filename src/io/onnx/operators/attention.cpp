// Attention, and the other layers of language models.

#include <cmath>
#include <limits>

#include "graph/api/windows.hpp"
#include "headrace/control_flow.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

constexpr double lowest = -std::numeric_limits<double>::infinity();

// [batch, length, heads * depth] as [batch, length, heads, depth].
Value split_heads(const Value& x, Index heads) {
  const Index width = sizes_of(x, 3, "an input with packed heads").back();
  if (ir::is_known(width)) return regroup(x, {0, 0, heads, width / heads});
  return reshape(x, stack({size_along(x, 0), size_along(x, 1), integers(x, {heads}, {}),
                           size_along(x, 2) / heads},
                          0));
}

Value merge_heads(const Value& x) {
  return reshape(
      x, stack({size_along(x, 0), size_along(x, 1), size_along(x, 2) * size_along(x, 3)}, 0));
}

// Each head of a sized `x` is repeated in place, until `axis` has that many.
Value repeat_heads(const Value& x, Index axis, Index heads) {
  Indices sizes = sizes_of(x);
  if (sizes[axis] == heads) return x;
  if (sizes[axis] == 0 || heads % sizes[axis] != 0)
    reject("{} heads cannot be shared among {}", sizes[axis], heads);
  Indices spread = sizes;
  spread.insert(spread.begin() + axis + 1, heads / sizes[axis]);
  sizes[axis] = heads;
  return reshape(expand(unsqueeze(x, {axis + 1}), spread), sizes);
}

struct AttentionRule {
  enum class Stage { products, capped, masked, probabilities, result };

  std::optional<double> scale;
  double cap = 0;
  Index left = -1, right = -1;   // How far a query sees each way; negative for no limit.
  bool broadcasts_mask = false;  // Later opsets pad a mask of one key, like any short one.

  // What to add to the scores, or null.
  Value bias(const Value& q, Index keys, const Value& mask, const Value& past,
             const Value& lengths) const {
    const Index queries = sizes_of(q)[2];
    Value allowed, added;
    const auto restrict = [&](const Value& more) {
      allowed = allowed ? logical_and(allowed, more) : more;
    };
    if (mask) {
      const bool flags = mask.dtype() == DType::boolean;
      const Index missing = rank_of(mask) == 0 || (broadcasts_mask && sizes_of(mask).back() == 1)
                                ? 0
                                : std::max<Index>(keys - sizes_of(mask).back(), 0);
      flags ? restrict(pad_axis(mask, -1, 0, missing))
            : void(added = pad_axis(as(mask, q.dtype()), -1, 0, missing, lowest));
    }
    const Value key = integers(q, count_from(0, keys));
    Value query = along(integers(q, count_from(0, queries)), 0, 2);
    if (past) query = query + sizes_of(past)[2];
    if (lengths) {
      query = query + (along(lengths, 0, 4) - queries);
      restrict(less(key, along(lengths, 0, 4)));
    }
    if (left >= 0) restrict(less_equal(query - key, left));
    if (right >= 0) restrict(less_equal(key - query, right));
    return allowed ? where(allowed, added ? added : scalar(q, q.dtype(), 0), lowest) : added;
  }

  // `in` is q, k, v, and the optional mask, past keys and lengths.
  Value compute(const Values& in, Stage stage) const {
    const Value q = widened(in[0]);
    const Indices sizes = sizes_of(q, 4, "Q");
    const Index keys = sizes_of(in[1], 4, "K")[2];
    const Value k = repeat_heads(as(in[1], q.dtype()), 1, sizes[1]);
    Value scores = matmul(q, transpose(k, {0, 1, 3, 2})) * scale.value_or(1 / std::sqrt(sizes[3]));
    if (stage == Stage::products) return scores;
    if (cap > 0) scores = tanh(scores / cap) * cap;
    if (stage == Stage::capped) return scores;
    const Value added = bias(q, keys, in[3], in[4], in[5]);
    if (stage == Stage::masked) return added ? scores + added : scores;
    // A query that may see no key gives zeros. Without a mask or lengths, it always sees its own.
    const bool may_blind = added && rank_of(added) != 0 && (in[3] || in[5] || left >= 0);
    const Value blind = may_blind ? equal(max(added, {-1}, true), lowest) : Value();
    // Such a query is computed unmasked, since a NaN would reach the gradients.
    if (added) scores = scores + (blind ? where(blind, 0, added) : added);
    Value y = softmax(scores);
    sizes_of(in[2], 4, "V");
    if (stage == Stage::result) y = matmul(y, repeat_heads(as(in[2], q.dtype()), 1, sizes[1]));
    return blind ? where(blind, 0, y) : y;
  }
};

Values import_attention(NodeImport& node) {
  using Stage = AttentionRule::Stage;
  AttentionRule rule{.cap = node.real("softcap", 0),
                     .left = node.integer("left_window_size", -1),
                     .right = node.integer("right_window_size", -1)};
  if (node.find("scale") != nullptr) rule.scale = node.real("scale", 1);
  rule.broadcasts_mask = node.opset() < 24;
  if (node.flag("is_causal")) rule.right = 0;
  const Index shown = node.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) reject("qk_matmul_output_mode must be from 0 to 3, but is {}", shown);
  if (static_cast<bool>(node.maybe(4)) != static_cast<bool>(node.maybe(5)))
    reject("past_key and past_value must come together");

  const bool packed = rank_of(node[0]) == 3;
  const bool in_doubles = node.element_type("softmax_precision", DType::f32) == DType::f64;
  const auto heads_first = [&](std::size_t index, std::string_view count, const Value& past) {
    node.find(count);
    const Value x =
        packed ? transpose(split_heads(node[index], node.count(count)), {0, 2, 1, 3}) : node[index];
    return past ? concat({past, x}, 2) : x;
  };
  const Value q = heads_first(0, "q_num_heads", {});
  const Value k = heads_first(1, "kv_num_heads", node.maybe(4)),
              v = heads_first(2, "kv_num_heads", node.maybe(5));
  const auto up_to = [&](Stage stage) {
    const Values operands{
        in_doubles ? as(q, DType::f64) : q, k, v, node.maybe(3), node.maybe(4), node.maybe(6)};
    const DType dtype = q.dtype();
    return when_sized(operands, {}, ir::Type::of_rank(dtype, 4),
                      [=](const Values& in) { return as(rule.compute(in, stage), dtype); });
  };
  const Value y = up_to(Stage::result);
  return {packed ? merge_heads(transpose(y, {0, 2, 1, 3})) : y, k, v,
          node.has_output(3) ? up_to(static_cast<Stage>(shown)) : Value()};
}

Value import_rotary_embedding(NodeImport& node) {
  const bool packed = rank_of(node[0]) == 3, interleaved = node.flag("interleaved");
  const Index given = node.integer("rotary_embedding_dim", 0);
  node.find("num_heads");
  const Value heads = packed ? split_heads(node[0], node.count("num_heads")) : node[0];
  const auto angles = [&](std::size_t index) {
    return unsqueeze(widened(node.maybe(3) ? gather(node[index], node[3]) : node[index]),
                     {packed ? 2 : 1});
  };
  const Value y = when_sized({heads, angles(1), angles(2)}, {}, [=](const Values& in) {
    const Value x = widened(in[0]);
    const Indices sizes = sizes_of(x, 4, "X");
    const Index turned = given != 0 ? given : sizes[3], half = turned / 2;
    if (turned < 0 || turned > sizes[3] || turned % 2 != 0 || sizes_of(in[1]).back() != half) {
      reject("cannot rotate {} of {} elements by {} angles", turned, sizes[3],
             sizes_of(in[1]).back());
    }
    const Value a = interleaved ? slice(x, 3, 0, turned, 2) : slice(x, 3, 0, half);
    const Value b = interleaved ? slice(x, 3, 1, turned, 2) : slice(x, 3, half, turned);
    const Value pairs = stack({a * in[1] - b * in[2], a * in[2] + b * in[1]}, interleaved ? 4 : 3);
    const Value rotated = reshape(pairs, joined({part_of(sizes, 0, 3), {turned}}));
    return as(turned == sizes[3] ? rotated : concat({rotated, slice(x, 3, turned)}, 3),
              in[0].dtype());
  });
  return packed ? reshape(y, shape_of(node[0])) : y;
}

Value import_tensor_scatter(NodeImport& node) {
  const Index axis = axis_of(node[0], node.integer("axis", -2));
  Value places = positions(node[1], axis);
  if (node.maybe(2)) places = places + along(node[2], 0, rank_of(node[0]));
  if (node.choice("mode", {"linear", "circular"}) == 1)
    places = mod(places, size_along(node[0], axis));
  return scatter_elements(node[0], expand(places, shape_of(node[1])), node[1], axis);
}

Values import_causal_convolution(NodeImport& node) {
  const Index dilation = node.find("dilation") != nullptr ? node.count("dilation") : 1;
  const bool gated = node.choice("activation", {"none", "silu", "swish"}) != 0;
  const Value history = (size_along(node[1], 2) - 1) * dilation;
  const Value zeros = expand(scalar(node[0], node[0].dtype(), 0),
                             stack({size_along(node[0], 0), size_along(node[0], 1), history}, 0));
  const Value all = concat({node.maybe(3) ? node[3] : zeros, node[0]}, 2);
  const Value y = when_sized({node[0], all, node[1], node.maybe(2)}, {}, [=](const Values& in) {
    if (type_of(in[0]).element_count() == 0) return in[0];
    const Value sums = convolve(widened(in[1]), widened(in[2]), in[3] ? widened(in[3]) : Value(),
                                {.dilations = {dilation}}, sizes_of(in[0], 3, "input")[1]);
    return as(gated ? silu(sums) : sums, in[0].dtype());
  });
  return {y, compose::node(ir::Slice{}, {all, size_along(node[0], 2), integers(all, {INT64_MAX}),
                                         integers(all, {2})})};
}

Values import_linear_attention(NodeImport& node) {
  node.find("chunk_size");
  const int rule = node.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const bool decays = rule < 2, corrects = rule % 2 == 0;
  const Index query_heads = node.count("q_num_heads"), key_heads = node.count("kv_num_heads");
  const Index heads = node.integer("v_num_heads", 0) != 0 ? node.count("v_num_heads") : key_heads;
  const auto part = [&](std::size_t index, Index count) {
    return split_heads(as(node[index], DType::f32), count);
  };
  const auto shared = [](const Value& x, Index count) {
    return when_sized({x}, {}, [=](const Values& in) { return repeat_heads(in[0], 2, count); });
  };
  // [batch, length, heads, readers of each state, depth]
  const Index readers = std::max(query_heads, heads);
  const Value all = shared(part(0, query_heads), readers);
  const Value q =
      reshape(all, concat({slice(shape_of(all), 0, 0, 2), integers(all, {heads, readers / heads}),
                           slice(shape_of(all), 0, 3)},
                          0));
  const Value k = shared(part(1, key_heads), heads), v = part(2, heads);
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

// Few selections copy their matrices; many are picked from the products with every matrix.
Value import_grouped_matmul(NodeImport& node) {
  const Value weights = node.flag("transB") ? transpose(node[1], {0, 2, 1}) : node[1];
  const Value y = when_sized(
      {node[0], weights, node[2]}, {}, ir::Type::of_rank(node[0].dtype(), 3), [](const Values& in) {
        if (ir::product(sizes_of(in[2], 2, "group_indices")) <= sizes_of(in[1], 3, "weights")[0]) {
          return squeeze(matmul(unsqueeze(in[0], {1, 2}), gather(in[1], in[2])), {2});
        }
        return gather_nd(transpose(matmul(in[0], in[1]), {1, 0, 2}), unsqueeze(in[2], {2}), 1);
      });
  return node.maybe(3) ? y + gather(node[3], node[2]) : y;
}

}  // namespace

void add_attention_operators(OperatorTable& table) {
  table["Attention"] = on_values(import_attention);
  table["RotaryEmbedding"] = on_values(import_rotary_embedding);
  table["TensorScatter"] = on_values(import_tensor_scatter);
  table["CausalConvWithState"] = on_values(import_causal_convolution);
  table["LinearAttention"] = on_values(import_linear_attention);
  table["GroupedMatMul"] = on_values(import_grouped_matmul);
}

}  // namespace headrace::onnx
