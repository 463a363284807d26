#include <algorithm>

#include "compiler/lower/lowering.hpp"

namespace headrace::compiler {

View lower_node(Lowering& lowering, const ir::Transpose& op) {
  return lowering.operand(0).transposed(op.permutation(lowering.node().type.rank()));
}

View lower_node(Lowering& lowering, const ir::BitCast& op) {
  View view = lowering.operand(0);
  view.dtype = op.target;
  return view;
}

View lower_node(Lowering& lowering, const ir::Opaque& /*op*/) { return lowering.operand(0); }

View lower_node(Lowering& lowering, const ir::Expand& /*op*/) {
  return lowering.operand(0).broadcast(lowering.node().type.sizes);
}

View lower_node(Lowering& lowering, const ir::Slice& /*op*/) {
  View view = lowering.operand(0);
  const auto taken = ir::Slice::resolve(lowering.operands());
  for (const ir::Slice::Axis& axis : *taken) {
    view = view.sliced(axis.axis, axis.start, axis.count, axis.step);
  }
  return view;
}

View lower_node(Lowering& lowering, const ir::Unfold& op) {
  View view = lowering.operand(0);
  const Index stride = view.strides[op.axis];
  view.sizes = lowering.node().type.sizes;
  view.strides[op.axis] = stride * op.stride;
  view.strides.insert(view.strides.begin() + op.axis + 1, stride * op.dilation);
  return view;
}

View lower_node(Lowering& lowering, const ir::Concat& op) {
  const ir::Node& node = lowering.node();
  const Index axis = ir::normalize_axis(op.axis, node.type.rank());
  std::vector<ValueId> parts = node.operands;
  std::erase_if(parts, [&](ValueId id) { return lowering.view(id).element_count() == 0; });
  const View& first = lowering.view(parts.front());
  // Images stay channels-last; anything else is most likely wanted row-major.
  AxisOrder order = row_major(node.type.rank());
  if (node.type.rank() > 2 && !lowering.is_output(lowering.current()) && !first.is_dense(order) &&
      first.is_dense(channels_last(node.type.rank()))) {
    order = channels_last(node.type.rank());
  }
  View result = lowering.allocate(node.type, order);
  Index start = 0;
  for (const ValueId operand : parts) {
    const View& part = lowering.view(operand);
    lowering.copy(part, result.sliced(axis, start, part.sizes[axis]));
    start += part.sizes[axis];
  }
  return result;
}

View lower_node(Lowering& lowering, const ir::Pad& /*op*/) {
  const Indices amounts = *lowering.operands().integers(2);
  View source = lowering.operand(0);
  View result = lowering.allocate(lowering.node().type, source.order());
  const View fill = *lowering.operand(1).reshaped({});
  View inner = result;
  for (Index axis = 0; axis < result.rank(); ++axis) {
    const Index size = result.sizes[axis];
    const Index start = std::clamp<Index>(amounts[axis], 0, size);
    const Index end = std::clamp<Index>(amounts[axis] + source.sizes[axis], start, size);
    lowering.copy(fill, inner.sliced(axis, 0, start));
    lowering.copy(fill, inner.sliced(axis, end, size - end));
    inner = inner.sliced(axis, start, end - start);
    source = source.sliced(axis, start - amounts[axis], end - start);
  }
  lowering.copy(source, inner);
  return result;
}

}  // namespace headrace::compiler
