#include "graph/composites/attention.hpp"

#include <cmath>
#include <limits>

namespace headrace::compose {
namespace {

constexpr double lowest = -std::numeric_limits<double>::infinity();

/// (x)
struct RepeatHeads {
  Index axis = 0, heads = 1;

  Value decompose(const Values& in) const {
    Indices sizes = sizes_of(in[0]);
    if (sizes[axis] == heads) return in[0];
    if (sizes[axis] == 0 || heads % sizes[axis] != 0)
      reject("{} heads cannot be shared among {}", sizes[axis], heads);
    Indices spread = sizes;
    spread.insert(spread.begin() + axis + 1, heads / sizes[axis]);
    sizes[axis] = heads;
    return reshape(expand(unsqueeze(in[0], {axis + 1}), spread), sizes);
  }
  HEADRACE_ATTRIBUTES(RepeatHeads, axis, heads);
};

// What to add to the scores, or null.
Value score_bias(const MultiHeadAttention& op, const Value& q, Index keys, const Values& in) {
  const Value &mask = in[3], &past = in[4], &lengths = in[5];
  const Index queries = sizes_of(q)[2];
  Value allowed, added;
  const auto restrict = [&](const Value& more) {
    allowed = allowed ? logical_and(allowed, more) : more;
  };
  if (mask) {
    const bool flags = mask.dtype() == DType::boolean;
    const Index missing = rank_of(mask) == 0 || (op.broadcasts_mask && sizes_of(mask).back() == 1)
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
  if (op.left >= 0) restrict(less_equal(query - key, op.left));
  if (op.right >= 0) restrict(less_equal(key - query, op.right));
  return allowed ? where(allowed, added ? added : scalar(q, q.dtype(), 0), lowest) : added;
}

Value heads_first(const Value& x, Index heads, std::string_view attribute) {
  if (heads == 0) reject("the attribute {} is missing", attribute);
  return transpose(split_heads(x, heads), {0, 2, 1, 3});
}

// Where several heads of the queries share their keys, those are not copied for each if a reshape
// can pair them.
Value attend_in_groups(const DotProductAttention& op, const Value& q, const Value& k,
                       const Value& v, Value bias) {
  const Indices sizes = sizes_of(q), shared = part_of(sizes_of(k), 0, 2);
  const Index batch = sizes[0], heads = sizes[1], groups = shared[1];
  Indices bias_sizes = bias ? sizes_of(bias) : Indices();
  const bool pairs = groups > 0 && groups < heads && heads % groups == 0 && shared[0] == batch &&
                     shared == part_of(sizes_of(v), 0, 2) && bias_sizes.size() <= 4;
  if (pairs) bias_sizes.insert(bias_sizes.begin(), 4 - bias_sizes.size(), 1);
  const Shape result{batch, heads, sizes[2], sizes_of(v).back()};
  if (pairs && sizes[2] == 1 && bias_sizes[2] == 1) {
    // The heads of one token are just more queries of their keys.
    if (bias_sizes[1] != 1)
      bias = reshape(bias, {bias_sizes[0], groups, heads / groups, bias_sizes[3]});
    return reshape(
        composite(op, {reshape(q, {batch, groups, heads / groups, sizes[3]}), k, v, bias}), result);
  }
  if (pairs && bias_sizes[0] == 1 && bias_sizes[1] == 1) {
    const auto by_group = [&](const Value& x, Index members) {
      return reshape(x, joined({{batch * groups, members}, part_of(sizes_of(x), 2)}));
    };
    return reshape(
        composite(op, {by_group(q, heads / groups), by_group(k, 1), by_group(v, 1), bias}), result);
  }
  return composite(op, {q, repeat_heads(k, 1, heads), repeat_heads(v, 1, heads), bias});
}

// The same operator on queries of rank 4.
Values attend_packed(const MultiHeadAttention& op, Values in) {
  in[0] = heads_first(in[0], op.heads, "q_num_heads");
  Values results = composite_results(define(op), in);
  const Value y = transpose(results[0], {0, 2, 1, 3});
  results[0] = reshape(
      y, stack({size_along(y, 0), size_along(y, 1), size_along(y, 2) * size_along(y, 3)}, 0));
  return results;
}

}  // namespace

Value split_heads(const Value& x, Index heads) {
  const Value packed = with_rank(x, 3, "an input with packed heads");
  const Index width = sizes_of(packed).back();
  if (ir::is_known(width)) return regroup(packed, {0, 0, heads, width / heads});
  return reshape(packed, stack({size_along(x, 0), size_along(x, 1), integers(x, {heads}, {}),
                                size_along(x, 2) / heads},
                               0));
}

Value repeat_heads(const Value& x, Index axis, Index heads) {
  return written_out(RepeatHeads{axis, heads}, {x});
}

Value DotProductAttention::decompose(const Values& in) const {
  if (rank_of(in[1]) < 2) reject("expected matrices, got {}", ir::describe_sizes(sizes_of(in[1])));
  Value scores = matmul(in[0], move_axis(in[1], -1, -2));
  scores = scale ? scores * *scale : scores / sqrt(as(size_along(in[0], -1), scores.dtype()));
  return matmul(softmax(in[3] ? scores + in[3] : scores), in[2]);
}

Value AppendToPast::decompose(const Values& in) const {
  const Value x = rank_of(in[0]) == 3 ? heads_first(in[0], heads, "kv_num_heads") : in[0];
  return with_rank(in[1] ? concat({in[1], x}, 2) : x, 4, "each of K and V");
}

std::vector<ir::Type> MultiHeadAttention::infer(const ir::Operands& in) const {
  std::vector types{ir::without_sizes(in[0])};
  if (scores) types.push_back(ir::Type::of_rank(in[0].dtype, 4));
  return types;
}

Values MultiHeadAttention::decompose(const Values& in) const {
  if (rank_of(in[0]) == 3) return attend_packed(*this, in);
  const Value q = in_doubles ? as(in[0], DType::f64) : widened(in[0]);
  const Indices sizes = sizes_of(q, 4, "Q");
  const Value k = as(in[1], q.dtype()), v = as(in[2], q.dtype());
  const double factor = scale.value_or(1 / std::sqrt(sizes[3]));
  const Value added = score_bias(*this, q, sizes_of(k)[2], in);
  // A query that may see no key gives zeros. Without a mask or lengths, it always sees its own.
  const bool may_blind = added && rank_of(added) != 0 && (in[3] || in[5] || left >= 0);
  const Value blind = may_blind ? equal(max(added, {-1}, true), lowest) : Value();
  // Such a query is computed unmasked, since a NaN would reach the gradients.
  const Value bias = blind ? where(blind, 0, added) : added;
  const auto finished = [&](const Value& y) {
    return as(blind ? where(blind, 0, y) : y, in[0].dtype());
  };
  if (cap <= 0 && !scores) return {finished(attend_in_groups({factor}, q, k, v, bias))};

  const Value products = matmul(q, transpose(repeat_heads(k, 1, sizes[1]), {0, 1, 3, 2})) * factor;
  const Value capped = cap > 0 ? tanh(products / cap) * cap : products;
  const Value probabilities = softmax(bias ? capped + bias : capped);
  Values results{finished(matmul(probabilities, repeat_heads(v, 1, sizes[1])))};
  if (scores == Scores::probabilities) {
    results.push_back(finished(probabilities));
  } else if (scores) {
    const Value shown = scores == Scores::products          ? products
                        : scores == Scores::masked && added ? capped + added
                                                            : capped;
    results.push_back(as(shown, in[0].dtype()));
  }
  return results;
}

Value RotaryEmbedding::decompose(const Values& in) const {
  if (rank_of(in[0]) == 3) {
    if (heads == 0) reject("the attribute num_heads is missing");
    const Value y = composite(RotaryEmbedding{heads, rotated, interleaved, true},
                              {split_heads(in[0], heads), in[1], in[2], in[3]});
    return reshape(y, shape_of(in[0]));
  }
  const auto angles = [&](const Value& table) {
    return unsqueeze(widened(in[3] ? gather(table, in[3]) : table), {length_first ? 2 : 1});
  };
  const Value x = widened(in[0]);
  const Value cosines = angles(in[1]), sines = angles(in[2]);
  const Indices sizes = sizes_of(x, 4, "X");
  const Index turned = rotated != 0 ? rotated : sizes[3], half = turned / 2;
  if (turned < 0 || turned > sizes[3] || turned % 2 != 0 || sizes_of(cosines).back() != half) {
    reject("cannot rotate {} of {} elements by {} angles", turned, sizes[3],
           sizes_of(cosines).back());
  }
  return as(composite(RotatePairs{interleaved}, {x, cosines, sines}), in[0].dtype());
}

Value RotatePairs::decompose(const Values& in) const {
  const Value& x = in[0];
  const Indices sizes = sizes_of(x);
  const Index half = sizes_of(in[1]).back(), turned = 2 * half;
  // Each element meets its partner and two tables that all the heads share, in one dense pass.
  const Index pair_axis = interleaved ? -1 : -2;
  const auto merged = [](const Value& pairs) { return merge_with_next(pairs, rank_of(pairs) - 2); };
  const auto table = [&](const Value& each, double first_factor) {
    const Value factors = numbers(x, each.dtype(), {first_factor, 1}, {2});
    return merged(unsqueeze(each, {pair_axis}) * along(factors, 0, -pair_axis));
  };
  const Value part = slice(x, 3, 0, turned);
  const Value pairs = reshape(
      part, joined({part_of(sizes, 0, 3), interleaved ? Indices{half, 2} : Indices{2, half}}));
  const Value y = part * table(in[1], 1) + merged(reversed(pairs, pair_axis)) * table(in[2], -1);
  return turned == sizes[3] ? y : concat({y, slice(x, 3, turned)}, 3);
}

}  // namespace headrace::compose
