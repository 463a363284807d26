// The kernel for tree ensembles. A walk down one tree is a chain of dependent loads, and its
// branches cannot be predicted. So several walks advance in step, with no branch but the last.

#include "io/onnx/ml/forest.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/division.hpp"
#include "graph/api/resumable_operator.hpp"
#include "io/onnx/ml/flat_forest.hpp"

namespace headrace::onnx {
namespace {

using ir::Index;

constexpr Index walks = 8;

/// The rows of one tile. They all go down a tree while it is in the cache.
template <class Real>
class ForestTile {
 public:
  using Flat = FlatForest<Real>;
  using Key = typename Flat::Key;

  ForestTile(const Flat& forest, Index rows)
      : forest_(forest),
        width_(std::max<Index>(std::ssize(forest.columns), 1)),
        adds_(Forest::adds(forest.aggregate)),
        keys_(rows * width_),
        scores_(rows * (forest.targets + 1), adds_ ? 0 : NAN) {}

  void read_row(Index row, const Real* features) {
    Key* key = &keys_[row * width_];
    for (const auto& [feature, nan] : forest_.columns)
      *key++ = std::isnan(features[feature]) ? nan : Flat::key_of(features[feature]);
  }

  /// Walks `walks` rows down one tree, or one row down that many trees. Gives the steps taken.
  template <bool across_trees>
  Index walk(Index row, Index tree) {
    const typename Flat::Node* const nodes = forest_.nodes.data();
    const Key* const keys = &keys_[row * width_];
    const Index stride = across_trees ? 0 : width_;
    const Index count = across_trees ? std::min(walks, forest_.trees - tree) : walks;
    std::array<std::uint32_t, walks> at;
    for (Index each = 0; each < walks; ++each)
      at[each] = static_cast<std::uint32_t>(across_trees && each < count ? tree + each : tree);
    Index steps = 0;
    for (std::uint32_t moved = 1; moved != 0; steps += walks) {
      moved = 0;
#pragma GCC unroll 8
      for (Index each = 0; each < walks; ++each) {
        const typename Flat::Node& node = nodes[at[each]];
        const std::uint32_t next =
            node.children + (keys[each * stride + node.column] > node.limit ? 1 : 0);
        moved |= next ^ at[each];
        at[each] = next;
      }
    }
    for (Index each = 0; each < count; ++each)
      steps += add_leaf(across_trees ? row : row + each, nodes[at[each]].first_weight);
    return steps;
  }

  template <class Result>
  void store_row(Index row, Result* results) const {
    const bool averages = forest_.aggregate == Forest::Aggregate::average && forest_.trees != 0;
    const double divisor = averages ? static_cast<double>(forest_.trees) : 1;
    for (Index target = 0; target < forest_.targets; ++target) {
      const double score = scores_[row * (forest_.targets + 1) + target];
      results[target] = static_cast<Result>((adds_ || !std::isnan(score) ? score / divisor : 0) +
                                            forest_.base_values[target]);
    }
  }

 private:
  Index add_leaf(Index row, std::uint32_t first) {
    double* const scores = &scores_[row * (forest_.targets + 1)];
    for (const typename Flat::Weight* weight = &forest_.weights[first];; ++weight) {
      double& score = scores[weight->target];
      score = adds_                                         ? score + weight->value
              : forest_.aggregate == Forest::Aggregate::min ? std::fmin(score, weight->value)
                                                            : std::fmax(score, weight->value);
      if (weight->is_last) return weight - &forest_.weights[first] + 1;
    }
  }

  const Flat& forest_;
  const Index width_;
  const bool adds_;
  std::vector<Key> keys_;
  std::vector<double> scores_;  // NaN for an extreme that no leaf has given yet.
};

// Enough tiles to share out, with keys and scores that stay in the second cache.
template <class Real>
Index rows_per_tile(const FlatForest<Real>& forest, Index rows) {
  constexpr Index least_tiles = 8, most_rows = 1024, most_bytes = 128 << 10;
  const Index row_bytes =
      std::ssize(forest.columns) * Index{sizeof(Real)} + 8 * (forest.targets + 1);
  return round_up(
      std::clamp<Index>(std::min(rows / least_tiles, most_bytes / row_bytes), 1, most_rows), walks);
}

template <class Real>
Resumable score_rows(const FlatForest<Real>& forest, DType result, CustomTile tile) {
  const Index all = tile.input_shape(0)[0], features = tile.input_shape(0)[1];
  const Index first = static_cast<Index>(tile.index) * rows_per_tile(forest, all);
  const Index rows = std::min(rows_per_tile(forest, all), all - first),
              grouped = rows / walks * walks;
  ForestTile<Real> work(forest, rows);
  const Real* const input = tile.input<Real>(0).data() + first * features;
  for (Index row = 0; row < rows; ++row) {
    work.read_row(row, input + row * features);
    co_yield std::ssize(forest.columns);
  }
  for (Index tree = 0; tree < forest.trees && grouped != 0; ++tree) {
    for (Index row = 0; row < grouped; row += walks) co_yield work.template walk<false>(row, tree);
  }
  for (Index tree = 0; tree < forest.trees; tree += walks) {
    for (Index row = grouped; row < rows; ++row) co_yield work.template walk<true>(row, tree);
  }
  for (Index row = 0; row < rows; ++row) {
    const Index start = (first + row) * forest.targets;
    result == DType::f32 ? work.store_row(row, &tile.output<float>()[start])
                         : work.store_row(row, &tile.output<double>()[start]);
    co_yield forest.targets;
  }
}

template <class Real>
Value forest_operator(const Forest& trees, const Value& rows, DType result) {
  const auto forest = std::make_shared<const FlatForest<Real>>(trees);
  const CustomOperator op{
      .name = "tree ensemble",
      .dtype = result,
      .shape =
          [forest](const std::vector<Shape>& in) {
            if (in[0][1] < forest->features)
              reject("its trees read {} features, but a row has {}", forest->features, in[0][1]);
            return Shape{in[0][0], forest->targets};
          },
      .tiles =
          [forest](const std::vector<Shape>& in) {
            return static_cast<std::size_t>(divide_up(in[0][0], rows_per_tile(*forest, in[0][0])));
          },
      .rank = 2};
  return compose::resumable(
      op, [forest, result](CustomTile tile) { return score_rows(*forest, result, tile); }, {rows},
      [forest](const std::vector<Shape>& in) {
        return static_cast<double>(in[0][0]) *
               static_cast<double>(forest->longest_walks + std::ssize(forest->columns) +
                                   forest->targets);
      });
}

}  // namespace

Value score_with_forest(const Forest& forest, const Value& rows, DType result) {
  return rows.dtype() == DType::f32 ? forest_operator<float>(forest, rows, result)
                                    : forest_operator<double>(forest, rows, result);
}

}  // namespace headrace::onnx
