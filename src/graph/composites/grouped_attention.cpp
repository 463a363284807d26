#include "graph/composites/grouped_attention.hpp"

#include <cmath>

#include "graph/composites/attention.hpp"

namespace headrace::compose {
namespace {

using GroupOperand = GroupQueryAttention::Operand;

// Where the keys of one call stand in their sequences. Each value is an i64 with a row for each row
// of the batch.
class KeyPlaces {
 public:
  KeyPlaces(const GroupQueryAttention& op, const Values& in, Index batch, Index length)
      : op_(op),
        longest_(integer_of(in[GroupOperand::longest])),
        capacity_(in[GroupOperand::past_keys] ? sizes_of(in[GroupOperand::past_keys])[2] : 0),
        read_rows_(op.evicts ? capacity_ : std::min(capacity_, longest_)) {
    if (longest_ < length && !op.evicts)
      reject("total_sequence_length is {}, but there are {} new tokens", longest_, length);
    if (op.evicts && capacity_ < op.window)
      reject("a cache of {} keys cannot hold a window of {}", capacity_, op.window);
    const auto column = [&](const Value& x) { return reshape(as(x, DType::i64), {batch, 1}); };
    total_ = at_most(column(in[GroupOperand::last_keys]) + 1, longest_);
    const Value& given = in[GroupOperand::query_lengths];
    const Value fresh = given ? at_most(column(given), length) : minimum(total_, length);
    past_ = at_most(total_ - fresh, op.evicts ? longest_ : capacity_);
    stored_ = given ? total_ : past_ + length;
    queries_ = past_ + count(length);
  }

  Index longest() const { return longest_; }
  /// The rows of the past cache that may hold keys.
  Index read_rows() const { return read_rows_; }
  const Value& queries() const { return queries_; }

  /// Of those rows followed by the new keys: their positions, and which of them are keys at all.
  Value keys() const { return concat({past_keys(), queries_}, 1); }
  Value is_past_key() const { return less(past_keys(), past_); }
  Value is_key() const { return concat({is_past_key(), less(queries_, total_)}, 1); }

  /// The present cache, from `all` of [batch, heads, those rows and the new keys, depth].
  Value present(const Value& all) const {
    const Index rows = op_.evicts ? capacity_ : std::max(capacity_, longest_);
    const Value position = first_kept(total_) + count(rows), filled = less(position, stored_);
    const Value source =
        where(less(position, past_), position - first_kept(past_), position - past_ + read_rows_);
    const Indices sizes = sizes_of(all);
    const Value indices =
        expand(unsqueeze(where(filled, source, 0), {1, 3}), {sizes[0], sizes[1], rows, 1});
    return where(unsqueeze(filled, {1, 3}), gather_nd(all, indices, 2), 0);
  }

 private:
  static Value at_most(const Value& lengths, Index most) {
    return checked_lengths(lengths, integers(lengths, {most}, {}));
  }
  Value count(Index end) const { return iota(integers(total_, {end}, {})); }
  Value past_keys() const { return first_kept(past_) + count(read_rows_); }

  // A cache that evicts drops, whenever it is full, all that lies outside the window.
  Value first_kept(const Value& length) const {
    if (!op_.evicts) return length * 0;
    const Index dropped = capacity_ - op_.window + 1;
    return (maximum(length - capacity_, 0) + (dropped - 1)) / dropped * dropped;
  }

  const GroupQueryAttention& op_;
  Index longest_, capacity_, read_rows_;
  Value total_, past_, stored_, queries_;
};

// [batch, heads or 1, queries, keys]
Value grouped_score_bias(const GroupQueryAttention& op, const Values& in, const KeyPlaces& places,
                         DType dtype) {
  const Value key = unsqueeze(places.keys(), {1, 2}), query = unsqueeze(places.queries(), {1, 3});
  Value seen = unsqueeze(places.is_key(), {1, 2});
  if (op.causal) seen = logical_and(seen, less_equal(key, query));
  if (op.window > 0) seen = logical_and(seen, less(query - key, op.window));
  Value added = scalar(key, dtype, 0);
  if (const Value& given = in[GroupOperand::score_bias]) {
    Indices sizes = sizes_of(given, 4, "attention_bias");
    sizes[0] = sizes_of(key)[0];
    const Value all = expand(as(given, dtype), sizes);
    sizes[3] = sizes_of(key)[3];
    added = gather_elements(all, expand(minimum(key, places.longest() - 1), sizes), 3);
  }
  return where(seen, added, -HUGE_VAL);
}

Value rotary_positions_of(const Values& in, const KeyPlaces& places) {
  const Value& given = in[GroupOperand::rotary_positions];
  if (!given) return places.queries();
  const Indices sizes = sizes_of(places.queries());
  // Of a first prompt, only the first position is read.
  if (sizes[1] != places.longest()) return given;
  return expand(pick(reshape(given, {-1}), 0, 0) + integers(given, count_from(0, sizes[1])), sizes);
}

}  // namespace

Index GroupQueryAttention::depth(const ir::Operands& in) const {
  const Index width = in[queries].rank() > 0 ? in[queries].sizes.back() : ir::unknown;
  if (ir::is_known(width)) return width / (in.has(keys) ? heads : heads + 2 * key_heads);
  return in.has(past_keys) && in[past_keys].rank() == 4 && ir::is_known(in[past_keys].sizes[3])
             ? in[past_keys].sizes[3]
             : ir::unknown;
}

Values GroupQueryAttention::split(const Values& in, Index depth) const {
  const auto part = [&](Operand operand, Index first, Index count) {
    const Value all = widened(in[in[keys] ? operand : queries]);
    const Index end = operand == values ? INT64_MAX : (first + count) * depth;
    return regroup(in[keys] ? all : slice(all, 2, first * depth, end), {0, 0, count, depth});
  };
  Values parts{part(queries, 0, heads), part(keys, heads, key_heads),
               part(values, heads + key_heads, key_heads)};
  if (in[query_norm]) parts[0] = rms_norm(parts[0], in[query_norm], {-1, query_epsilon});
  if (in[key_norm]) parts[1] = rms_norm(parts[1], in[key_norm], {-1, key_epsilon});
  return parts;
}

std::vector<ir::Type> GroupQueryAttention::infer(const ir::Operands& in) const {
  ir::Type output = in[queries].rank() == 3 ? in[queries] : ir::Type::of_rank(in[0].dtype, 3);
  output.sizes[2] = ir::is_known(depth(in)) ? heads * depth(in) : ir::unknown;
  const ir::Type cache{in[0].dtype, {output.sizes[0], key_heads, ir::unknown, depth(in)}};
  return {output, cache, cache};
}

Values GroupQueryAttention::decompose(const Values& in) const {
  const Indices sizes = sizes_of(in[queries], 3, "query");
  const Index batch = sizes[0], length = sizes[1];
  const Index packed_heads = in[keys] ? heads : heads + 2 * key_heads;
  if (sizes[2] % packed_heads != 0)
    reject("a query of {} elements cannot be cut into {} heads", sizes[2], packed_heads);
  if (in[keys] && sizes_of(in[keys], 3, "key")[1] != length)
    fail(ErrorCode::unsupported, "keys of another length than the queries, as in a shared cache");
  if (in[past_keys]) sizes_of(in[past_keys], 4, "past_key");
  const Index width = sizes[2] / packed_heads;
  const KeyPlaces places(*this, in, batch, length);

  Values parts = split(in, width);
  if (in[cosines]) {
    const RotaryEmbedding rotation{.rotated = 2 * sizes_of(in[cosines], 2, "cos_cache")[1],
                                   .interleaved = interleaved,
                                   .length_first = true};
    const Value turns = rotary_positions_of(in, places);
    for (Value& part : std::span(parts).first(2))
      part = composite(rotation, {part, in[cosines], in[sines], turns});
  }
  for (Value& part : parts) part = transpose(part, {0, 2, 1, 3});
  // Rows past the length may hold anything, and 0 times NaN is not 0.
  const auto after_past = [&](Operand past, const Value& fresh) {
    if (!in[past]) return fresh;
    const Value rows = widened(slice(in[past], 2, 0, places.read_rows()));
    return concat({where(unsqueeze(places.is_past_key(), {1, 3}), rows, 0), fresh}, 2);
  };
  Value k = after_past(past_keys, parts[1]), v = after_past(past_values, parts[2]);
  const DType dtype = in[queries].dtype();
  Values results{{}, as(places.present(k), dtype), as(places.present(v), dtype)};

  Value bias = grouped_score_bias(*this, in, places, k.dtype());
  const Index seen = sizes_of(k)[2];
  if (in[sinks]) {
    const Value sink = reshape(as(in[sinks], k.dtype()), {-1, 1, 1});
    bias = concat(
        {expand(bias, {batch, heads, length, seen}), expand(sink, {batch, heads, length, 1})}, 3);
    k = pad_axis(k, 2, 0, 1);
    v = pad_axis(v, 2, 0, 1);
  }
  const MultiHeadAttention attend{.scale = scale != 0 ? std::optional(scale) : std::nullopt,
                                  .cap = cap};
  const Value y = composite(attend, {parts[0], k, v, bias, {}, {}});
  results[0] = as(reshape(transpose(y, {0, 2, 1, 3}), {batch, length, heads * width}), dtype);
  return results;
}

}  // namespace headrace::compose
