#include <algorithm>

#include "compiler/lower/lowering.hpp"

namespace headrace::compiler {
namespace {

// The first operand as a dense [outer, length, inner], with the chosen axes in the middle.
struct Split {
  View view;
  AxisOrder order;
  Index outer = 1, length = 1, inner = 1;
};

Split split_around(Lowering& lowering, const std::vector<bool>& chosen) {
  const View& x = lowering.operand(0);
  Split split{.order = x.order()};
  // The operand's own layout serves if no other axis lies between the chosen ones.
  const auto measure = [&] {
    split.outer = split.length = split.inner = 1;
    bool passed = false;
    bool left = false;
    for (const Index axis : split.order) {
      if (x.sizes[axis] == 1) continue;
      if (chosen[axis] && left) return false;
      left = passed && !chosen[axis];
      passed |= chosen[axis];
      (chosen[axis] ? split.length : passed ? split.inner : split.outer) *= x.sizes[axis];
    }
    return true;
  };
  if (!measure()) {
    std::ranges::stable_partition(split.order, [&](Index axis) { return !chosen[axis]; });
    measure();
  }
  split.view = lowering.dense_operand(0, split.order);
  return split;
}

Split split_around(Lowering& lowering, Index axis) {
  return split_around(lowering, ir::axis_mask(std::span(&axis, 1), lowering.operand(0).rank()));
}

}  // namespace

View lower_node(Lowering& lowering, const ir::Reduce& op) {
  const std::vector<bool> reduced = *op.reduced_axes(lowering.operands());
  const Split x = split_around(lowering, reduced);
  ir::Type kept{lowering.node().type.dtype, x.view.sizes};
  for (Index axis = 0; axis < kept.rank(); ++axis) {
    if (reduced[axis]) kept.sizes[axis] = 1;
  }
  const View result = lowering.allocate(kept, x.order);
  lowering.launch(
      kernels::ReduceProblem{op.op, x.view.dtype, x.outer, x.length, x.inner, op.last_index},
      {{kernels::ReduceProblem::input, x.view}, {kernels::ReduceProblem::output, result}});
  return lowering.reshape(result, lowering.node().type.sizes);
}

View lower_node(Lowering& lowering, const ir::Softmax& op) {
  const Split x = split_around(lowering, op.axis);
  View result = lowering.allocate(lowering.node().type, x.order);
  lowering.launch(
      kernels::SoftmaxProblem{result.dtype, x.outer, x.length, x.inner, op.log},
      {{kernels::SoftmaxProblem::input, x.view}, {kernels::SoftmaxProblem::output, result}});
  return result;
}

View lower_node(Lowering& lowering, const ir::Scan& op) {
  const Split x = split_around(lowering, lowering.operands().integers(1)->front());
  View result = lowering.allocate(lowering.node().type, x.order);
  lowering.launch(
      kernels::ScanProblem{result.dtype, x.outer, x.length, x.inner, op.exclusive, op.reverse},
      {{kernels::ScanProblem::input, x.view}, {kernels::ScanProblem::output, result}});
  return result;
}

View lower_node(Lowering& lowering, const ir::LayerNorm& op) {
  const ir::Type& type = lowering.node().type;
  const Index length =
      ir::product(std::span(type.sizes).subspan(ir::normalize_axis(op.axis, type.rank())));
  View result = lowering.allocate(type);
  using kernels::LayerNormProblem;
  lowering.launch(
      LayerNormProblem{type.dtype, type.element_count() / length, length, op.epsilon, op.centred},
      {{LayerNormProblem::input, lowering.dense_operand(0)},
       {LayerNormProblem::scale, lowering.dense_operand(1)},
       {LayerNormProblem::bias, lowering.dense_operand(2)},
       {LayerNormProblem::output, result}});
  return result;
}

}  // namespace headrace::compiler
