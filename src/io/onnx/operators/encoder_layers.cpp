// The layers that ONNX Runtime's transformer optimiser writes.

#include "io/onnx/operators/encoder_layers.hpp"

#include <cmath>

#include "graph/composites/attention.hpp"

namespace headrace::onnx {
namespace {

/// (mask, keys [batch, heads, length, depth]): what to add to the scores. The mask has the length
/// of each row, or the ends and then the starts, or a flag for each key, or for each query and key.
struct MaskedScores {
  double fill = 0;

  static ir::Type infer(const ir::Operands& in) { return ir::Type::of_rank(in[1].dtype, 4); }
  Value decompose(const Values& in) const {
    const Indices sizes = sizes_of(in[0]), keys = sizes_of(in[1]);
    const Index batch = keys[0], rank = std::ssize(sizes);
    Value allowed;
    if (rank == 1 && (sizes[0] == batch || sizes[0] == 2 * batch)) {
      const Value places = iota(size_along(in[1], 2)), bounds = along(as(in[0], DType::i64), 0, 4);
      allowed = less(places, slice(bounds, 0, 0, batch));
      if (sizes[0] != batch)
        allowed = logical_and(allowed, greater_equal(places, slice(bounds, 0, batch)));
    } else if (rank == 2 && sizes[1] == 1) {
      // ONNX Runtime ignores a mask that is the same for all keys.
      allowed = expand(scalar(in[0], DType::boolean, 1), {1, 1, 1, 1});
    } else if ((rank == 2 || rank == 3) && sizes[0] == batch && sizes.back() == keys[2]) {
      allowed = unsqueeze(greater(in[0], 0), count_from(1, 5 - rank));
    } else if (rank == 1 && sizes[0] == 3 * batch + 2) {
      fail(ErrorCode::unsupported, "a mask of lengths and of the starts of queries and keys");
    } else {
      reject("the mask {} does not fit a batch of {} with {} keys", ir::describe_sizes(sizes),
             batch, keys[2]);
    }
    return where(allowed, scalar(in[1], in[1].dtype(), 0), fill);
  }
  HEADRACE_ATTRIBUTES(MaskedScores, fill);
};

/// Each is [batch, heads, length, depth].
struct Heads {
  Value queries, keys, values;
  Value past_keys = {};

  void continue_from(const Value& earlier_keys, const Value& earlier_values) {
    past_keys = as(earlier_keys, keys.dtype());
    keys = concat({past_keys, keys}, 2);
    values = concat({as(earlier_values, values.dtype()), values}, 2);
  }
};

Value to_heads(const Value& x, Index heads) {
  return transpose(split_heads(x, heads), {0, 2, 1, 3});
}

Value from_heads(const Value& x) {
  const Value y = transpose(x, {0, 2, 1, 3});
  const Index width = ir::product(part_of(sizes_of(y), 2));
  if (ir::is_known(width)) return regroup(y, {0, 0, width});
  return reshape(
      y, stack({size_along(y, 0), size_along(y, 1), size_along(y, 2) * size_along(y, 3)}, 0));
}

// The result with its heads joined, and the scores if they are asked for.
Values attend_with_masks(NodeImport& node, const Heads& heads, const Value& mask, const Value& bias,
                         bool gives_scores) {
  const MaskedScores masked{node.real("mask_filter_value", -10000)};
  Value added = mask ? composite(masked, {mask, heads.keys}) : Value();
  if (bias) added = added ? added + as(bias, added.dtype()) : as(bias, heads.keys.dtype());
  MultiHeadAttention op{.right = node.flag("unidirectional") ? 0 : -1, .broadcasts_mask = true};
  if (node.real("scale", 0) != 0) op.scale = node.real("scale", 0);
  if (gives_scores) op.scores = MultiHeadAttention::Scores::masked;
  Values results =
      op.right == 0 || gives_scores
          ? composite_results(define(op),
                              {heads.queries, heads.keys, heads.values, added, heads.past_keys, {}})
          : Values{composite(DotProductAttention{op.scale},
                             {heads.queries, heads.keys, heads.values, added})};
  results[0] = from_heads(with_rank(results[0], 4, "the result"));
  return results;
}

Values import_fused_attention(NodeImport& node) {
  const Value product = matmul(with_rank(node[0], 3, "input"), with_rank(node[1], 2, "weights"));
  return attend_to_projections(node, widened(node.maybe(2) ? product + node[2] : product),
                               node[0].dtype(), {node.maybe(3), node.maybe(4), node.maybe(5)});
}

/// (queries, optional keys, optional values, optional bias): the three as `Heads` has them, from
/// any form that `MultiHeadAttention` of com.microsoft takes.
struct SeparateHeads {
  Index heads = 1;

  static bool is_ready(const ir::Operands& in) { return in.ranked(); }
  static std::vector<ir::Type> infer(const ir::Operands& in) {
    return std::vector(3, ir::Type::of_rank(at_least_f32(in[0].dtype), 4));
  }
  Values decompose(const Values& in) const {
    Values parts{in[0], in[1], in[2]};
    // The operands that are left out lie packed in the last one that is given, as [batch, length,
    // heads, parts, depth].
    const Index packed = !in[1] ? 0 : !in[2] ? 1 : 3;
    for (Index part = packed; part < 3; ++part)
      parts[part] =
          regroup(pick(with_rank(in[packed], 5, "a packed input"), 3, part - packed), {0, 0, -1});
    Value start = integers(in[0], {0});
    for (Value& part : parts) {
      // Keys and values that have their heads already have their bias too.
      if (rank_of(part) == 4 && &part != parts.data()) {
        part = widened(part);
        continue;
      }
      if (in[3]) {
        const Value end = start + size_along(part, -1);
        part = part + node(ir::Slice{}, {in[3], std::exchange(start, end), end});
      }
      part = to_heads(widened(part), heads);
    }
    return parts;
  }
  HEADRACE_ATTRIBUTES(SeparateHeads, heads);
};

Values import_multi_head_attention(NodeImport& node) {
  if (node.maybe(8) || node.maybe(9))
    fail(ErrorCode::unsupported, "a shared cache (past_sequence_length, cache_indirection)");
  node.require_pair(6, "past_key and past_value");
  const Values parts =
      composite_results(define(SeparateHeads{node.count("num_heads")}), node.inputs(1, 4));
  Heads heads{parts[0], parts[1], parts[2]};
  if (node.maybe(6)) {
    heads.continue_from(node[6], node[7]);
  } else if (node.flag("unidirectional")) {
    // As in ONNX Runtime, a single query is the latest, and sees all the keys.
    const Value alone = equal(size_along(heads.queries, 2), 1);
    const Value earlier = unsqueeze(where(alone, size_along(heads.keys, 2) - 1, 0), {0});
    heads.past_keys = compose::node(
        ir::Slice{}, {heads.keys, integers(earlier, {0}), earlier, integers(earlier, {2})});
  }
  Values results = attend_with_masks(node, heads, node.maybe(4), node.maybe(5), node.has_output(3));
  results.insert(results.begin() + 1, {heads.keys, heads.values});
  for (Value& each : results) each = as(each, node[0].dtype());
  return results;
}

Values import_embedding_layer(NodeImport& node) {
  enum Input : std::size_t {
    segment_ids = 1,
    words,
    places,
    segments,
    gamma,
    beta,
    mask,
    place_ids
  };
  node.ignore("mask_index_type");  // It only says whether the second output is read.
  const Value ids = with_rank(node[0], 2, "input_ids");
  const auto rows = [&](std::size_t table, const Value& numbers) {
    return gather(with_rank(node[table], 2, "an embedding"), numbers);
  };
  Value total = rows(words, ids) +
                rows(places, node.maybe(place_ids) ? node[place_ids] : iota(size_along(ids, 1)));
  if (node.maybe(segment_ids)) total = total + rows(segments, node[segment_ids]);
  return {layer_norm(total, node[gamma], node[beta], {.epsilon = node.real("epsilon", 1e-12F)}),
          node.has_output(1) ? unmasked_lengths(node.maybe(mask), ids) : Value(), total};
}

// T5's bias, [1, heads, queries, keys]. Half of the buckets are for one distance each, and the rest
// grow by a fixed factor. The table's elements lie as if it were transposed.
Value import_relative_position_bias(NodeImport& node) {
  const Value table = with_rank(node[0], 2, "bias_table");
  const Index buckets = sizes_of(table)[0];
  const bool both_ways = node.flag("is_bidirectional");
  const Index each_way = both_ways ? buckets / 2 : buckets, exact = each_way / 2;
  const Index farthest = node.count("max_distance");
  if (exact < 1 || farthest <= exact)
    reject("{} buckets do not suit a max_distance of {}", buckets, farthest);
  const Value queries = reshape(node[1], Shape()), keys = reshape(node[2], Shape());
  const Value ahead = iota(keys) - unsqueeze(iota(queries) + (keys - queries), {1});
  const Value distance = both_ways ? abs(ahead) : maximum(-ahead, 0);
  const Value share = log(cast(maximum(distance, exact), DType::f32) / exact) /
                      std::log(static_cast<double>(farthest) / static_cast<double>(exact));
  const Value far = minimum(cast(share * (each_way - exact), DType::i64) + exact, each_way - 1);
  Value bucket = where(less(distance, exact), distance, far);
  if (both_ways) bucket = where(greater(ahead, 0), bucket + each_way, bucket);
  return unsqueeze(gather(reshape(table, {-1, buckets}), bucket, 1), {0});
}

}  // namespace

Values attend_to_projections(NodeImport& node, const Value& projected, DType dtype,
                             const AttentionExtras& extras) {
  const Index count = node.count("num_heads");
  Values parts;
  if (const Indices widths = node.list("qkv_hidden_sizes"); widths.empty()) {
    const Value all = split_heads(projected, 3 * count);
    for (Index first = 0; first < 3 * count; first += count)
      parts.push_back(transpose(slice(all, 2, first, first + count), {0, 2, 1, 3}));
  } else {
    if (widths.size() != 3 || std::ranges::min(widths) < 1 || std::ranges::max(widths) > INT32_MAX)
      reject("qkv_hidden_sizes must be three widths, but is {}", ir::describe_values(widths));
    const Value all = compose::node(
        ir::CheckParts{2}, {projected, integers(projected, {widths[0] + widths[1] + widths[2]})});
    Index start = 0;
    for (const Index width : widths) {
      parts.push_back(to_heads(slice(all, 2, start, start + width), count));
      start += width;
    }
  }
  Heads heads{parts[0], parts[1], parts[2]};
  if (extras.past) {
    const Value past = with_rank(extras.past, 5, "past");
    heads.continue_from(pick(past, 0, 0), pick(past, 0, 1));
  }
  return {as(attend_with_masks(node, heads, extras.mask, extras.bias, false)[0], dtype),
          node.has_output(1) ? as(stack({heads.keys, heads.values}, 0), dtype) : Value()};
}

std::string unsupported_in_fused_attention(Attributes& node) {
  node.ignore("rotary_embedding_dim");  // It counts only with do_rotary.
  for (const char* const name : {"do_rotary", "past_present_share_buffer"}) {
    if (node.flag(name)) return name;
  }
  return "";
}

Value unmasked_lengths(const Value& mask, const Value& ids) {
  return sum(cast(equal(mask ? mask : ids * 0, 1), DType::i32), {1});
}

void add_encoder_layers(OperatorTable& table) {
  table["com.microsoft.Attention"] = Operator(import_fused_attention);
  table["com.microsoft.Attention"].unsupported = unsupported_in_fused_attention;
  table["com.microsoft.MultiHeadAttention"] = Operator(import_multi_head_attention);
  table["com.microsoft.RelativePositionBias"] = Operator(import_relative_position_bias);
  table["com.microsoft.EmbedLayerNormalization"] = Operator(import_embedding_layer);
}

}  // namespace headrace::onnx
