#pragma once

#include <vector>

#include "graph/api/compose.hpp"

namespace headrace::onnx {

/// Decision trees, as any of ONNX's operators for them describes them.
struct Forest {
  /// In the order of `TreeEnsemble`'s numbers for them.
  enum class Test { less_equal, less, greater_equal, greater, equal, not_equal, member };
  enum class Aggregate { average, sum, min, max };
  static constexpr bool adds(Aggregate how) {
    return how == Aggregate::sum || how == Aggregate::average;
  }

  struct Weight {
    ir::Index target = 0;
    double value = 0;
  };
  struct Node {
    bool is_leaf = false;
    Test test = {};
    bool nan_is_true = false;  ///< Whether NaN passes a test that it would fail.
    ir::Index feature = 0;
    double threshold = 0;
    ir::Index if_true = 0, if_false = 0;  ///< Places in `nodes`. Several nodes may share a child.
    /// A leaf's range of `weights`, or a member test's range of `members`.
    ir::Index first = 0, end = 0;
  };

  std::vector<Node> nodes;
  ir::Indices roots;
  std::vector<Weight> weights;
  std::vector<double> members;
  ir::Index targets = 1;
  Aggregate aggregate = Aggregate::sum;
  std::vector<double> base_values;  ///< Added last. One for each target, or none.
};

/// [rows, targets] of `result`, which is f32 or f64, for [rows, features] of either type. A row's
/// scores do not depend on the other rows. It throws if the trees are not valid.
Value score_with_forest(const Forest& forest, const Value& rows, DType result);

}  // namespace headrace::onnx
