#include <algorithm>
#include <ranges>

#include "compiler/lower/lowering.hpp"

namespace headrace::compiler {
namespace {

// A value, and where it starts on each axis of a concatenation.
struct ConcatPart {
  ValueId id = absent;
  Indices starts;
};

// In order, and with those of the concatenations that are fused into the current one. None is
// empty.
std::vector<ConcatPart> parts_of_concat(const Lowering& lowering) {
  const ir::Program& program = lowering.program();
  std::vector<ConcatPart> parts,
      pending{{lowering.current(), Indices(lowering.node().type.rank())}};
  while (!pending.empty()) {
    ConcatPart part = std::move(pending.back());
    pending.pop_back();
    const ir::Node& node = program[part.id];
    if (lowering.fused_into(part.id) != lowering.current()) {
      parts.push_back(std::move(part));
      continue;
    }
    const Index axis = ir::normalize_axis(node.as<ir::Concat>()->axis, node.type.rank());
    part.starts[axis] += node.type.sizes[axis];
    for (const ValueId operand : node.operands | std::views::reverse) {
      if (program[operand].type.element_count() == 0) continue;  // It may have any shape.
      part.starts[axis] -= program[operand].type.sizes[axis];
      pending.push_back({operand, part.starts});
    }
  }
  return parts;
}

}  // namespace

void group_concatenations(const ir::Program& program, std::vector<ValueId>& groups) {
  std::vector<int> uses(program.size());
  for (const ValueId output : program.outputs) ++uses[output];
  for (const ir::Node& node : program.nodes) {
    for (const ValueId operand : node.operands) {
      if (operand != absent) ++uses[operand];
    }
  }
  for (ValueId id = program.size() - 1; id >= 0; --id) {
    if (!program[id].is<ir::Concat>()) continue;
    for (const ValueId operand : program[id].operands) {
      if (program[operand].is<ir::Concat>() && uses[operand] == 1) groups[operand] = groups[id];
    }
  }
}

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

View lower_node(Lowering& lowering, const ir::Concat& /*op*/) {
  const ir::Type& type = lowering.node().type;
  const std::vector<ConcatPart> parts = parts_of_concat(lowering);
  const auto size = [&](const ConcatPart& part) { return lowering.view(part.id).element_count(); };
  // Images stay channels-last; anything else is most likely wanted row-major.
  AxisOrder order = row_major(type.rank());
  const auto is_image = [&](const ConcatPart& part) {
    const View& view = lowering.view(part.id);
    return !view.is_row_major() && view.is_dense(channels_last(type.rank()));
  };
  if (type.rank() > 2 && !lowering.is_output(lowering.current()) &&
      (is_image(parts.front()) || is_image(*std::ranges::max_element(parts, {}, size)))) {
    order = channels_last(type.rank());
  }
  View result = lowering.allocate(type, order);
  for (const auto& [id, starts] : parts) {
    const View& part = lowering.view(id);
    View place = result;
    place.sizes = part.sizes;
    for (Index axis = 0; axis < type.rank(); ++axis)
      place.offset += starts[axis] * result.strides[axis];
    lowering.copy(part, place);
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
