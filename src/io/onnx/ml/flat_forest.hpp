#pragma once

// Trees in a form that is walked without branches. Every test is "greater than" on integer keys
// that are ordered as the numbers are, a node's children are neighbours, and a leaf leads to
// itself.

#include <bit>
#include <cstdint>
#include <limits>
#include <vector>

#include "io/onnx/ml/forest.hpp"

namespace headrace::onnx {

/// `Real` is the type of the features.
template <class Real>
struct FlatForest {
  using Key = std::conditional_t<sizeof(Real) == 4, std::int32_t, std::int64_t>;

  /// Both zeros have one key, and neighbouring numbers have neighbouring keys. Not for NaN.
  static Key key_of(Real number) {
    const Key bits = std::bit_cast<Key>(number), magnitude = bits & std::numeric_limits<Key>::max();
    return bits < 0 ? -magnitude : magnitude;
  }

  /// A feature that some tests read. It is there twice if they send NaN different ways.
  struct Column {
    ir::Index feature = 0;
    Key nan = 0;
  };
  /// The next node is `children`, plus 1 if the row's key in `column` is over `limit`.
  struct Node {
    Key limit = std::numeric_limits<Key>::max();
    std::uint32_t column = 0, children = 0;
    std::uint32_t first_weight = 0;  ///< Of a leaf.
  };
  /// A leaf has at least one. The target after the last takes what counts for nothing.
  struct Weight {
    double value = 0;
    std::uint32_t target = 0;
    bool is_last = true;
  };

  explicit FlatForest(const Forest& forest);

  std::vector<Node> nodes;  ///< The roots come first.
  std::vector<Column> columns;
  std::vector<Weight> weights;
  ir::Index trees = 0, targets = 0, features = 0;
  ir::Index longest_walks = 0;  ///< The nodes and weights that one row can meet, over all trees.
  Forest::Aggregate aggregate;
  std::vector<double> base_values;
};

extern template struct FlatForest<float>;
extern template struct FlatForest<double>;

}  // namespace headrace::onnx
