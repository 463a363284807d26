// Attention over KV caches, for decoding and for prompts alike. The first phase appends each row's
// key and value. The second is repeated until all keys are done: each of its tiles takes some
// neighbouring rows of a sequence, with all the query heads that share a key head, over a range of
// keys. The third joins the softmaxes of ranges that ran side by side.
//
// A page holds a head's transposed keys and its values as the GEMM's packed matrices, so neither
// product packs or copies anything.

#include <bitset>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/cpu/gemm.hpp"

namespace headrace::kernels::cpu {
namespace {

using kv_cache::page_keys;

// Together these keep the scores in the first-level cache.
constexpr Index wanted_queries = 24, span_keys = 4 * page_keys;
constexpr float masked_score = -std::numeric_limits<float>::infinity();

class CachedAttentionKernel final : public TiledKernel {
  using Problem = CachedAttentionProblem;

 public:
  CachedAttentionKernel(const Problem& problem, std::size_t workers)
      : problem_(problem),
        gemm_({problem.storage, WeightFormat::Layout::panels}),
        key_layout_(gemm_.layout(problem.depth, page_keys)),
        value_layout_(gemm_.layout(page_keys, problem.depth)),
        narrow_(problem.storage != DType::f32
                    ? element_routines().find_cast(DType::f32, problem.storage)
                    : nullptr),
        group_(problem.heads / problem.key_heads),
        splits_(splits_for(problem.rows * problem.key_heads, static_cast<Index>(workers))),
        // A key goes into as many cache lines as it has elements.
        row_tiles_(count_tiles(problem.rows,
                               (8 * problem.heads + 24 * problem.key_heads) * problem.depth,
                               tile_bytes, workers)) {
    const Index vectors = problem.rows * problem.heads;
    const auto reserve = [this](Index bytes) {
      return std::exchange(bytes_, bytes_ + round_up(bytes, cache_line_bytes));
    };
    // Tiles that run side by side write to different cache lines.
    state_stride_ = round_up(problem.rows * group_, cache_line_bytes / Index{sizeof(float)});
    reserve(vectors * problem.depth * Index{sizeof(float)});
    sums_at_ = reserve(vectors * splits_ * problem.depth * Index{sizeof(float)});
    states_at_ =
        reserve(problem.key_heads * splits_ * state_stride_ * Index{sizeof(RunningSoftmax)});
    round_at_ = reserve(sizeof(Round));
    parts_at_ = reserve(problem.rows * splits_ * Index{sizeof(Part)});
  }

  std::string_view name() const override { return "cached attention"; }
  std::size_t phase_count() const override { return 3; }
  std::size_t tile_count(std::size_t /*phase*/) const override { return row_tiles_; }
  std::size_t workspace_bytes() const override { return bytes_; }
  bool repeats(std::size_t /*phase*/) const override { return true; }

  std::size_t begin_round(std::size_t phase, std::size_t round,
                          void* const* operands) const override {
    Round& shared = *in_workspace<Round>(operands, round_at_);
    if (phase == 0 && round == 0) shared.rows_stand_alone = rows_stand_alone(places_of(operands));
    if (phase != 1) return round == 0 && !shared.rows_stand_alone ? row_tiles_ : 0;
    shared.parts = list_parts(static_cast<Index>(round), places_of(operands),
                              in_workspace<Part>(operands, parts_at_));
    return shared.parts * problem_.key_heads;
  }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    const auto number = static_cast<Index>(tile);
    const Index heads = problem_.key_heads;
    if (phase != 1) {
      const Range rows = even_part(problem_.rows, row_tiles_, number);
      for (Index head = 0; head < heads; ++head) {
        for (Index row = rows.first; row < rows.end(); ++row)
          phase == 0 ? append(row, head, operands) : join(row, head, operands);
      }
      return;
    }
    // Neighbouring tiles go to one worker. They have the same keys, or else the next in memory.
    const auto [count, stands_alone] = *in_workspace<Round>(operands, round_at_);
    const Part& part =
        in_workspace<Part>(operands, parts_at_)[stands_alone ? number / heads : number % count];
    const Index head = stands_alone ? number % heads : number / count;
    if (stands_alone) append(part.rows.first, head, operands);
    attend(part, head, operands);
    if (stands_alone) join(part.rows.first, head, operands);
  }

 private:
  struct Round {
    Index parts = 0;
    bool rows_stand_alone = false;
  };
  /// One tile for each key head.
  struct Part {
    Range rows, keys;
    Index split = 0;
  };

  // Whether each row has a sequence to itself, whose keys fit one tile. Nothing then waits for
  // another tile, and a tile does the work of all three phases.
  bool rows_stand_alone(const kv_cache::Place* places) const {
    std::bitset<kv_cache::most_sequences> seen;
    for (const auto [sequence, position] : std::span(places, problem_.rows)) {
      if (position < 0) continue;
      if (seen[sequence] || pages_of(position, 1).count > pages_in_a_tile(1)) return false;
      seen[sequence] = true;
    }
    return splits_ == 1;
  }

  // The pages that these neighbouring rows read.
  Range pages_of(Index first_position, Index rows) const {
    const Index first = first_key(first_position) / page_keys;
    return {first, divide_up(first_position + rows, page_keys) - first};
  }

  // A row of padding is a part with no keys.
  Index list_parts(Index round, const kv_cache::Place* places, Part* parts) const {
    Index count = 0;
    for (Range rows; rows.end() < problem_.rows;) {
      rows = block_from(places, rows.end());
      const Index position = places[rows.first].position;
      if (position < 0 && round == 0) parts[count++] = {rows, {}};
      if (position < 0) continue;
      const Range all = pages_of(position, rows.count);
      const Index rounds = divide_up(all.count, splits_ * pages_in_a_tile(rows.count));
      if (round >= rounds) continue;
      const Range pages = even_part(all.count, rounds, round);
      const Index splits = std::min(splits_, pages.count);
      for (Index split = 0; split < splits; ++split) {
        const Range own = even_part(pages.count, splits, split);
        const Index start = (all.first + pages.first + own.first) * page_keys;
        parts[count++] = {
            rows, {start, std::min(own.count * page_keys, position + rows.count - start)}, split};
      }
    }
    return count;
  }

  // Into how many ranges to split the keys. With few rows, enough to give workers equal shares.
  static Index splits_for(Index lines, Index workers) {
    constexpr Index most = 16;
    if (lines >= 4 * workers) return 1;
    return std::min({workers / std::gcd(lines, workers), divide_up(4 * workers, lines), most});
  }

  template <class T>
  static T* in_workspace(void* const* operands, Index offset) {
    return reinterpret_cast<T*>(static_cast<std::byte*>(operands[Problem::workspace]) + offset);
  }
  static const float* floats(void* const* operands, Slot slot) {
    return static_cast<const float*>(operands[slot]);
  }
  static const kv_cache::Place* places_of(void* const* operands) {
    return static_cast<const kv_cache::Place*>(operands[Problem::places]);
  }

  // These three are for the first query head of a key head. The others follow, and then the next
  // row's.
  float* queries_of(void* const* operands, Index head, Index row) const {
    return in_workspace<float>(operands, 0) +
           (head * problem_.rows + row) * group_ * problem_.depth;
  }
  float* sums_of(void* const* operands, Index head, Index split, Index row) const {
    return in_workspace<float>(operands, sums_at_) +
           ((head * splits_ + split) * problem_.rows + row) * group_ * problem_.depth;
  }
  RunningSoftmax* states_of(void* const* operands, Index head, Index split, Index row) const {
    return in_workspace<RunningSoftmax>(operands, states_at_) +
           (head * splits_ + split) * state_stride_ + row * group_;
  }

  char* keys_of(void* const* operands, Index sequence, Index head, Index key) const {
    const Index element = key / page_keys * problem_.page + problem_.offset +
                          head * kv_cache::head_elements(problem_.depth);
    return static_cast<char*>(operands[Problem::cache(sequence)]) + element * key_layout_.unit;
  }

  Index first_key(Index position) const {
    return problem_.window > 0 ? std::max<Index>(position + 1 - problem_.window, 0) : 0;
  }

  // Rows that follow one another in a sequence.
  Range block_from(const kv_cache::Place* places, Index first) const {
    const Index most = std::min(divide_up(wanted_queries, group_), problem_.rows - first);
    Index count = 1;
    while (count < most && places[first].position >= 0 &&
           places[first + count].sequence == places[first].sequence &&
           places[first + count].position == places[first].position + count)
      ++count;
    return {first, count};
  }

  // Fewer than 16 queries wait for memory. A score's softmax takes as long as 48 multiply-adds.
  Index pages_in_a_tile(Index rows) const {
    const Index work = std::max<Index>(rows * group_, 16) * (2 * problem_.depth + 48) * page_keys;
    return std::max<Index>(gemm_.tile_limit() / work, 1);
  }

  void rotate(const float* from, Index row, float factor, float* to, void* const* operands) const {
    const Index half = problem_.rotated / 2;
    rows_->scale_row(from, problem_.depth, factor, to);
    if (half == 0) return;
    rows_->rotate_row(to, floats(operands, Problem::cosines) + row * half,
                      floats(operands, Problem::sines) + row * half, half, problem_.interleaved,
                      to);
  }

  // Writes `count` elements, `stride` apart, in the cache's type.
  void put(const float* from, Index count, char* to, Index stride) const {
    const auto scatter = [&]<class T>(const T* elements) {
      if (stride == 1) return void(std::copy_n(elements, count, reinterpret_cast<T*>(to)));
      for (Index i = 0; i < count; ++i) reinterpret_cast<T*>(to)[i * stride] = elements[i];
    };
    if (narrow_ == nullptr) return scatter(from);
    auto* const halves = scratch<std::uint16_t>(Scratch::right, count);
    const LoopInput input{from};
    narrow_(&input, halves, count);
    scatter(halves);
  }

  void append(Index row, Index head, void* const* operands) const {
    const auto [sequence, position] = places_of(operands)[row];
    if (position < 0) return;
    const Index depth = problem_.depth, unit = key_layout_.unit, key = position % page_keys;
    const float factor = problem_.cap > 0 ? problem_.scale / problem_.cap : problem_.scale;
    for (Index member = 0; member < group_; ++member) {
      rotate(floats(operands, Problem::query) + row * problem_.query_stride +
                 (head * group_ + member) * depth,
             row, factor, queries_of(operands, head, row) + member * depth, operands);
    }
    for (Index split = 0; split < splits_; ++split) {
      std::fill_n(states_of(operands, head, split, row), group_,
                  RunningSoftmax{masked_score, 0, 0});
      std::fill_n(sums_of(operands, head, split, row), group_ * depth, 0.0F);
    }

    char* const keys = keys_of(operands, sequence, head, position);
    auto* const turned = scratch<float>(Scratch::left, depth);
    rotate(floats(operands, Problem::key) + row * problem_.key_stride + head * depth, row, 1,
           turned, operands);
    const Index panel = key / key_layout_.width;
    put(turned, depth, keys + (key_layout_.offset(panel, 0) + key % key_layout_.width) * unit,
        key_layout_.stride(panel));
    const float* const value =
        floats(operands, Problem::value) + row * problem_.value_stride + head * depth;
    for (Index each = 0; each < value_layout_.count(); ++each) {
      const Range columns = value_layout_.columns(each);
      put(value + columns.first, columns.count,
          keys + key_layout_.bytes() + value_layout_.offset(each, key) * unit, 1);
    }
  }

  // Adds the slopes, and hides from each query the keys after it and before its window.
  void adjust_scores(const ScoreBlock& block, Index first_position, Index keys,
                     const float* slopes) const {
    for (Index query = 0; query < block.rows; ++query) {
      float* const scores = block.scores + query * block.stride;
      const Index position = first_position + query / group_;
      const Index begin = std::clamp<Index>(first_key(position) - keys, 0, block.length);
      const Index end = std::clamp<Index>(position + 1 - keys, begin, block.length);
      if (slopes != nullptr) {
        const float slope = slopes[query % group_] / block.scale;
        for (Index key = begin; key < end; ++key)
          scores[key] += slope * static_cast<float>(keys + key - position);
      }
      std::fill_n(scores, begin, masked_score);
      std::fill(scores + end, scores + block.length, masked_score);
    }
  }

  void attend(const Part& part, Index head, void* const* operands) const {
    const auto [sequence, position] = places_of(operands)[part.rows.first];
    const Index depth = problem_.depth, queries = part.rows.count * group_;
    float* const sums = sums_of(operands, head, part.split, part.rows.first);
    RunningSoftmax* const states = states_of(operands, head, part.split, part.rows.first);
    const float* slopes = floats(operands, Problem::slopes);
    if (slopes != nullptr) slopes += head * group_;
    auto* const scores = scratch<float>(Scratch::block, queries * span_keys);
    auto* const rows = scratch<const void*>(Scratch::pointers, queries);
    const auto multiply = [&](const float* a, Index stride, PackedGemm gemm) {
      for (Index query = 0; query < queries; ++query) rows[query] = a + query * stride;
      gemm.a = rows;
      gemm.rows = gemm.all_rows = queries;
      gemm.band_strips = divide_up(queries, strip_rows);
      gemm_.multiply(gemm);
    };
    const auto page = [&](Index key) { return keys_of(operands, sequence, head, key); };
    const Index to_values = key_layout_.bytes();

    for (Index first = part.keys.first; first < part.keys.end(); first += span_keys) {
      const Index end = std::min(first + span_keys, part.keys.end());
      for (Index key = first; key < end; key += page_keys) {
        Panels written = key_layout_;  // The last page's panels keep their width.
        written.n = std::min(page_keys, end - key);
        written.lanes = written.width;
        multiply(
            queries_of(operands, head, part.rows.first), depth,
            {.depth = depth,
             .b = page(key),
             .layout = written,
             .panels = {0, written.count()},
             .destination = {scores + (key - first), span_keys},
             .following = key + page_keys < end ? page(key + page_keys) : page(first) + to_values});
      }
      const ScoreBlock block{scores, span_keys, queries, end - first,
                             problem_.cap > 0 ? problem_.cap : 1};
      if (problem_.cap > 0) {
        gemm_.activate_late(
            {.data = scores, .stride = span_keys, .activation = Epilogue::Activation::tanh},
            queries, block.length);
      }
      if (slopes != nullptr || end > position + 1 || first < first_key(position + part.rows.count))
        adjust_scores(block, position, first, slopes);
      rows_->continue_softmax(block, states);
      for (Index query = 0; query < queries; ++query) {
        float* const sum = sums + query * depth;
        if (states[query].factor != 1) rows_->scale_row(sum, depth, states[query].factor, sum);
      }
      for (Index key = first; key < end; key += page_keys) {
        const Index next = key + page_keys;
        multiply(
            scores + (key - first), span_keys,
            {.depth = std::min(page_keys, end - key),
             .b = page(key) + to_values,
             .layout = value_layout_,
             .panels = {0, value_layout_.count()},
             .destination = for_partial_sum({sums, depth}, false, true),
             .following =
                 next >= part.keys.end() ? nullptr : page(next) + (next < end ? to_values : 0)});
      }
    }
  }

  void join(Index row, Index head, void* const* operands) const {
    const Index depth = problem_.depth;
    float* result = static_cast<float*>(operands[Problem::result]) +
                    (row * problem_.heads + head * group_) * depth;
    if (places_of(operands)[row].position < 0) return void(std::fill_n(result, group_ * depth, 0));
    const float* const sinks = floats(operands, Problem::sinks);
    for (Index member = 0; member < group_; ++member, result += depth) {
      const auto state = [&](Index split) { return states_of(operands, head, split, row)[member]; };
      const float sink = sinks != nullptr ? sinks[head * group_ + member] : masked_score;
      float top = sink;
      for (Index split = 0; split < splits_; ++split) top = std::max(top, state(split).max);
      const auto weight = [&](float score) { return score == top ? 1 : std::exp(score - top); };
      float total = sinks != nullptr ? weight(sink) : 0;
      for (Index split = 0; split < splits_; ++split)
        total += weight(state(split).max) * state(split).sum;
      for (Index split = 0; split < splits_; ++split) {
        float* const sums = sums_of(operands, head, split, row) + member * depth;
        rows_->scale_row(sums, depth, weight(state(split).max) / total, split == 0 ? result : sums);
        if (split > 0) std::transform(sums, sums + depth, result, result, std::plus());
      }
    }
  }

  Problem problem_;
  Gemm gemm_;
  Panels key_layout_, value_layout_;
  ElementLoop narrow_;
  const RowRoutines* rows_ = &row_routines();
  Index group_, splits_, row_tiles_;
  Index state_stride_ = 0;
  Index bytes_ = 0, sums_at_ = 0, states_at_ = 0, round_at_ = 0,
        parts_at_ = 0;  // In the workspace.
};

}  // namespace

KernelPointer make_kernel(const CachedAttentionProblem& problem, std::size_t workers) {
  return std::make_unique<CachedAttentionKernel>(problem, workers);
}

}  // namespace headrace::kernels::cpu
