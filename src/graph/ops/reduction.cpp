#include "graph/ops/reduction.hpp"

#include "base/fail.hpp"
#include "graph/ops/shape.hpp"

namespace headrace::ir {
namespace {

Type along_axis(const Operands& operands, Index axis) {
  if (operands[0].ranked) normalize_axis(axis, operands[0].rank());
  return operands[0];
}

}  // namespace

std::optional<std::vector<bool>> Reduce::reduced_axes(const Operands& operands) const {
  const auto axes = operands.has(1) ? operands.integers(1) : Indices();
  if (!axes || !operands[0].ranked) return {};
  if (axes->empty()) return std::vector<bool>(operands[0].rank(), none_means_all);
  return axis_mask(*axes, operands[0].rank());
}

Type Reduce::infer(const Operands& operands) const {
  const Type& x = operands[0];
  const bool finds_index = op == ReduceOp::arg_min || op == ReduceOp::arg_max;
  if (op != ReduceOp::min && op != ReduceOp::max) operands.require_number();
  const DType dtype = finds_index ? DType::i64 : x.dtype;
  const auto reduced = reduced_axes(operands);
  if (!x.ranked) return Type::unranked(dtype);
  if (!reduced) {
    // An empty list may mean all the axes.
    if (keep_axes) return Type::of_rank(dtype, x.rank());
    if (operands[1].element_count() == 0) return Type::unranked(dtype);
    return with_axes_changed({dtype, x.sizes}, operands[1], -1);
  }

  Indices sizes;
  for (Index axis = 0; axis < x.rank(); ++axis) {
    if (!(*reduced)[axis]) {
      sizes.push_back(x.sizes[axis]);
      continue;
    }
    if (finds_index && x.sizes[axis] == 0) {
      reject("axis {} of {} is empty, so it has no extreme", axis, describe_sizes(x.sizes));
    }
    if (keep_axes) sizes.push_back(1);
  }
  return {dtype, std::move(sizes)};
}

Type SumTo::infer(const Operands& operands) {
  const auto sizes = operands.integers(1);
  return sizes ? Type{operands[0].dtype, *sizes} : Reshape().infer(operands);
}

Type Softmax::infer(const Operands& operands) const {
  operands.require_floating();
  return along_axis(operands, axis);
}

Type LayerNorm::infer(const Operands& operands) const {
  operands.require_floating();
  return along_axis(operands, axis);
}

Type Scan::infer(const Operands& operands) {
  operands.require_number();
  operands.scalar(1);
  const auto axis = operands.integers(1);
  return axis ? along_axis(operands, axis->front()) : operands[0];
}

Type Fourier::infer(const Operands& operands) const {
  return {operands[0].dtype, {operands[0].sizes[0], operands[0].sizes[1], kept, 2}};
}

}  // namespace headrace::ir
