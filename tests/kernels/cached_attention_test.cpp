#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <numeric>

#include "kernels/launch.hpp"

namespace headrace::kernels::test {
namespace {

using kv_cache::Place;

/// Some sequences that take steps, beside a plain record of their keys and values.
class CachedSequences {
 public:
  /// The layer under test lies between two others, whose bytes must stay as they are.
  CachedSequences(const CachedAttentionProblem& problem, Index capacity, std::size_t workers = 2)
      : problem_(problem), workers_(workers), keys_(kv_cache::most_sequences), values_(keys_) {
    problem_.offset = problem.key_heads * kv_cache::head_elements(problem.depth);
    problem_.page = 3 * problem_.offset;
    for (int index = 0; index < kv_cache::most_sequences; ++index) {
      const Index pages = divide_up(index == 0 ? capacity : 1, kv_cache::page_keys);
      caches_.emplace_back(problem.storage, pages * problem_.page, 64);
    }
  }

  static std::vector<Place> run_of(int sequence, int first, int count) {
    std::vector<Place> places(count, {sequence});
    for (Place& place : places) place.position = first++;
    return places;
  }

  void step(const std::vector<Place>& places) {
    CachedAttentionProblem problem = problem_;
    const Index rows = problem.rows = std::ssize(places), depth = problem.depth;
    problem.query_stride = problem.heads * depth + 3;
    problem.key_stride = problem.value_stride = problem.key_heads * depth + 1;
    const Values q = random_values(rows * problem.query_stride, -2, 2);
    const Values k = coarse_values(rows * problem.key_stride), v = coarse_values(std::ssize(k));
    Values cosines = random_values(rows * problem.rotated / 2, -3, 3), sines = cosines, flat;
    for (double& each : cosines) each = static_cast<float>(std::cos(each));
    for (double& each : sines) each = static_cast<float>(std::sin(each));
    const auto head_of = [&](const Values& all, Index start, Index row, bool turns) {
      Values x(all.begin() + start, all.begin() + start + depth);
      const Index half = turns ? problem.rotated / 2 : 0;
      for (Index i = 0; i < half; ++i) {
        double &a = x[problem.interleaved ? 2 * i : i],
               &b = x[problem.interleaved ? 2 * i + 1 : i + half];
        const double c = cosines[row * half + i], s = sines[row * half + i];
        std::tie(a, b) = std::pair(a * c - b * s, a * s + b * c);
      }
      return x;
    };

    Expected expected;
    for (Index row = 0; row < rows; ++row) {
      const auto [sequence, position] = places[row];
      flat.insert(flat.end(), {static_cast<double>(sequence), static_cast<double>(position)});
      if (position < 0) {
        expected.values.resize(expected.values.size() + problem.heads * depth);
        continue;
      }
      keys_[sequence].resize(position * problem.key_heads);
      values_[sequence].resize(position * problem.key_heads);
      for (Index head = 0; head < problem.key_heads; ++head) {
        keys_[sequence].push_back(head_of(k, row * problem.key_stride + head * depth, row, true));
        values_[sequence].push_back(
            head_of(v, row * problem.key_stride + head * depth, row, false));
      }
      for (Index head = 0; head < problem.heads; ++head) {
        const Values query = head_of(q, row * problem.query_stride + head * depth, row, true);
        std::ranges::copy(attend(query, head, places[row]), std::back_inserter(expected.values));
      }
    }
    // Only a rotated key is rounded by a cache of 16 bits.
    const bool rounds = problem.storage != DType::f32 && problem.rotated != 0;
    expected.tolerances.assign(expected.values.size(), rounds ? 1e-2 : 1e-5);

    const Array query(DType::f32, q), key(DType::f32, k), value(DType::f32, v);
    const Array table(DType::i32, flat), cosine(DType::f32, cosines), sine(DType::f32, sines);
    const Array sink(DType::f32, sinks), slope(DType::f32, slopes);
    const Array result(DType::f32, std::ssize(expected.values));
    const auto unless_empty = [](const Values& values, const Array& array) {
      return values.empty() ? nullptr : &array;
    };
    Operands operands{&query,
                      &key,
                      &value,
                      &table,
                      unless_empty(cosines, cosine),
                      unless_empty(sines, sine),
                      unless_empty(sinks, sink),
                      unless_empty(slopes, slope)};
    for (const Array& cache : caches_) operands.push_back(&cache);
    operands.push_back(&result);
    if (interpreted()) {
      // Oclgrind takes as long over a group that has no keys.
      gpu::EmitTarget target = *gpu_target();
      target.compute_units = std::min<Index>(target.compute_units, 2 * rows * problem.key_heads);
      launch(gpu::make_kernel(problem, target).get(), operands, 0);
    } else {
      launch(problem, workers_, operands);
    }
    EXPECT_EQ(mismatch(result.values(), expected), "");
  }

  bool other_layers_are_untouched() const {
    const Values elements = caches_.front().values();
    for (Index index = 0; index < std::ssize(elements); ++index) {
      if (index % problem_.page / problem_.offset != 1 && !std::isnan(elements[index]))
        return false;
    }
    return true;
  }

  Values sinks, slopes;

 private:
  Values attend(const Values& query, Index head, Place place) const {
    Values sums(problem_.depth);
    double total = sinks.empty() ? 0 : std::exp(sinks[head]);
    for (Index back = 0; back <= place.position && (problem_.window == 0 || back < problem_.window);
         ++back) {
      const Index at = (place.position - back) * problem_.key_heads +
                       head / (problem_.heads / problem_.key_heads);
      double score = problem_.scale * std::inner_product(query.begin(), query.end(),
                                                         keys_[place.sequence][at].begin(), 0.0);
      if (problem_.cap > 0) score = problem_.cap * std::tanh(score / problem_.cap);
      const double weight =
          std::exp(score - (slopes.empty() ? 0 : slopes[head] * static_cast<double>(back)));
      total += weight;
      for (Index i = 0; i < problem_.depth; ++i) sums[i] += weight * values_[place.sequence][at][i];
    }
    for (double& sum : sums) sum /= total;
    return sums;
  }

  CachedAttentionProblem problem_;
  std::size_t workers_;
  std::deque<Array> caches_;
  std::vector<std::vector<Values>> keys_, values_;  // [sequence][position, head]
};

// Oclgrind takes a moment for each row.
int scaled(int rows) { return interpreted() ? std::min(rows, 3) : rows; }

TEST_ON_EACH_TARGET(CachedAttention, APromptAndThenTokensSeeEveryEarlierKey) {
  for (const auto [heads, key_heads, depth] :
       {std::array<Index, 3>{6, 2, 16}, {2, 2, 72}, {12, 1, 5}}) {
    CachedSequences sequences(
        {.heads = heads, .key_heads = key_heads, .depth = depth, .scale = 0.3F}, 200);
    int length = 0;
    for (const int count : {scaled(63), 1, 1, scaled(70)})
      sequences.step(CachedSequences::run_of(0, std::exchange(length, length + count), count));
    EXPECT_TRUE(sequences.other_layers_are_untouched());
    if (interpreted()) break;
  }
}

TEST_ON_EACH_TARGET(CachedAttention, RowsOfSeveralSequencesAndPaddingShareAStep) {
  CachedSequences sequences({.heads = 6, .key_heads = 2, .depth = 16, .scale = 0.3F}, 64);
  sequences.step({{15, 0}, {0, 0}, {0, 1}, {3, 0}, {}});
  sequences.step({{0, 2}, {3, 1}, {3, 2}, {15, 1}, {}, {}});
  // After a rewind, the later keys are not seen.
  sequences.step({{0, 1}, {3, 0}});
}

TEST_ON_EACH_TARGET(CachedAttention, AStepOfOneRowKeepsItsKeyForTheNext) {
  CachedSequences sequences({.heads = 6, .key_heads = 2, .depth = 16, .scale = 0.3F}, 64);
  for (const Place place : {Place{2, 0}, Place{}, Place{2, 1}}) sequences.step({place});
}

TEST_ON_EACH_TARGET(CachedAttention, RotatesCapsAndAddsSinksAndSlopesWithinAWindow) {
  for (const bool interleaved : {false, true}) {
    CachedSequences sequences({.heads = 4,
                               .key_heads = 2,
                               .depth = 40,
                               .scale = 0.5F,
                               .cap = 2,
                               .window = interleaved ? 2 : 70,
                               .rotated = 36,
                               .interleaved = interleaved},
                              200);
    sequences.sinks = {-1, 0, 1, 3};
    sequences.slopes = {0.5, 0.25, 0.0625, 0};
    sequences.step(CachedSequences::run_of(0, 0, scaled(150)));
    sequences.step(CachedSequences::run_of(0, scaled(150), 1));
  }
}

TEST_ON_EACH_TARGET(CachedAttention, KeepsItsCacheIn16Bits) {
  for (const DType storage : {DType::f16, DType::bf16}) {
    CachedSequences sequences({.heads = 4,
                               .key_heads = 2,
                               .depth = 24,
                               .scale = 0.2F,
                               .rotated = storage == DType::f16 ? 24 : 0,
                               .storage = storage},
                              100);
    sequences.step(CachedSequences::run_of(0, 0, scaled(70)));
    sequences.step(CachedSequences::run_of(0, scaled(70), 1));
    EXPECT_TRUE(sequences.other_layers_are_untouched());
  }
}

TEST(CachedAttention, LongKeysAreSplitAmongWorkersAndIntoShortTiles) {
  if (interpreted()) GTEST_SKIP() << "it would take Oclgrind minutes";
  constexpr int length = 1100;
  CachedSequences sequences({.heads = 1, .key_heads = 1, .depth = 256, .scale = 0.1F}, length + 1,
                            3);
  sequences.step(CachedSequences::run_of(0, 0, length));
  sequences.step(CachedSequences::run_of(0, length, 1));
  // One appends and one joins.
  if (on_cpu()) {
    EXPECT_GE(tiles_launched, 2 + 3);
  }
}

}  // namespace
}  // namespace headrace::kernels::test
