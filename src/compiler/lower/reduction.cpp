#include <algorithm>
#include <cmath>

#include "compiler/lower/lowering.hpp"

namespace headrace::compiler {
namespace {

// The first operand as a dense [outer, length, inner], with the chosen axes in the middle.
struct Split {
  View view;
  AxisOrder order;
  Index outer = 1, length = 1, inner = 1;
};

// Sets the three sizes. False if another axis lies between the chosen ones.
bool measure_split(Split& split, const Indices& sizes, const std::vector<bool>& chosen) {
  split.outer = split.length = split.inner = 1;
  bool passed = false;
  bool left = false;
  for (const Index axis : split.order) {
    if (sizes[axis] == 1) continue;
    if (chosen[axis] && left) return false;
    left = passed && !chosen[axis];
    passed |= chosen[axis];
    (chosen[axis] ? split.length : passed ? split.inner : split.outer) *= sizes[axis];
  }
  return true;
}

// Chooses the order of the axes, which is that of `x` if it can be. The view is left empty.
Split plan_split(const View& x, const std::vector<bool>& chosen) {
  Split split{.order = x.order()};
  if (!measure_split(split, x.sizes, chosen)) {
    std::ranges::stable_partition(split.order, [&](Index axis) { return !chosen[axis]; });
    measure_split(split, x.sizes, chosen);
  }
  return split;
}

Split split_around(Lowering& lowering, const std::vector<bool>& chosen) {
  Split split = plan_split(lowering.operand(0), chosen);
  split.view = lowering.dense_operand(0, split.order);
  return split;
}

Split split_around(Lowering& lowering, Index axis) {
  return split_around(lowering, ir::axis_mask(std::span(&axis, 1), lowering.operand(0).rank()));
}

// The reduced axes stay, with a size of 1.
View reduce_split(Lowering& lowering, const ir::Reduce& op, const Split& x,
                  const std::vector<bool>& reduced) {
  ir::Type kept{lowering.node().type.dtype, x.view.sizes};
  for (Index axis = 0; axis < kept.rank(); ++axis) {
    if (reduced[axis]) kept.sizes[axis] = 1;
  }
  View result = lowering.allocate(kept, x.order);
  lowering.launch(
      kernels::ReduceProblem{op.op, x.view.dtype, x.outer, x.length, x.inner, op.last_index},
      {{kernels::ReduceProblem::input, x.view}, {kernels::ReduceProblem::output, result}});
  return result;
}

// Axes that lie apart would have to be copied together. If the innermost of them are long, reducing
// those first leaves little to copy. Gives the axes of the first launch, which may be all.
std::vector<bool> first_reduced(const View& x, ReduceOp op, const std::vector<bool>& reduced) {
  constexpr Index least_length = 8;
  // A partial product may overflow, and a mean of integers is rounded.
  const bool nests = op == ReduceOp::sum || op == ReduceOp::min || op == ReduceOp::max ||
                     (op == ReduceOp::mean && is_floating(x.dtype));
  Split split{.order = x.order()};
  if (!nests || measure_split(split, x.sizes, reduced)) return reduced;
  std::vector<bool> first = reduced;
  for (const Index axis : split.order) {
    first[axis] = false;
    if (measure_split(split, x.sizes, first)) break;
  }
  return split.length >= least_length ? first : reduced;
}

}  // namespace

View lower_node(Lowering& lowering, const ir::Reduce& op) {
  const std::vector<bool> reduced = *op.reduced_axes(lowering.operands());
  const std::vector<bool> first = first_reduced(lowering.operand(0), op.op, reduced);
  View result = reduce_split(lowering, op, split_around(lowering, first), first);
  if (first != reduced) {
    Split rest = plan_split(result, reduced);
    rest.view = lowering.dense(result, rest.order);
    result = reduce_split(lowering, op, rest, reduced);
  }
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
  lowering.launch(kernels::ScanProblem{result.dtype, x.outer, x.length, x.inner, op.exclusive,
                                       op.reverse, op.multiplies},
                  {{kernels::ScanProblem::input, x.view}, {kernels::ScanProblem::output, result}});
  return result;
}

View lower_node(Lowering& lowering, const ir::Fourier& op) {
  using kernels::FourierProblem;
  const View& x = lowering.operand(0);
  FourierProblem problem{x.sizes[0], x.sizes[1], x.sizes[2], x.sizes[3],
                         {},         op.length,  op.kept,    op.inverse};
  std::ranges::copy(x.strides, problem.strides.begin());
  View result = lowering.allocate(lowering.node().type);
  const auto length = static_cast<double>(op.length);
  lowering.launch(problem,
                  {{FourierProblem::input, x},
                   {FourierProblem::window, lowering.dense_operand(1)},
                   {FourierProblem::output, result}},
                  5 * length * std::log2(length) * static_cast<double>(x.sizes[0] * x.sizes[1]));
  return result;
}

View lower_node(Lowering& lowering, const ir::LayerNorm& op) {
  const ir::Type& type = lowering.node().type;
  const Index length =
      ir::product(std::span(type.sizes).subspan(ir::normalize_axis(op.axis, type.rank())));
  View result = lowering.allocate(type);
  const View x = lowering.dense_operand(0);
  using kernels::LayerNormProblem;
  lowering.launch(
      LayerNormProblem{type.dtype, type.element_count() / length, length, op.epsilon, op.centred},
      {{LayerNormProblem::input, x},
       {LayerNormProblem::scale, lowering.dense_operand(1)},
       {LayerNormProblem::bias, lowering.dense_operand(2)},
       {LayerNormProblem::output, result}});
  lowering.may_overwrite(x, result);
  return result;
}

}  // namespace headrace::compiler
