// The gradient of reading elements is putting them back, and the reverse.

#include "graph/api/windows.hpp"
#include "graph/gradient/rules.hpp"

namespace headrace::ir {
namespace {

using compose::sizes_of;
using compose::Values;

Value zeros(const Value& like, const Indices& sizes) {
  return expand(compose::scalar(like, like.dtype(), 0), sizes);
}

std::vector<Slice::Axis> axes_taken(const Values& operands) {
  const detail::GraphState& graph = detail::GraphState::of(operands.front());
  std::vector<ValueId> ids;
  for (const Value& each : operands) ids.push_back(each ? graph.id(each) : absent);
  return Slice::resolve({graph.program, ids}).value();
}

// Puts the coordinates of the batch axes in front of those that `indices` has.
Value with_batch_coordinates(const Value& indices, Index batch_axes) {
  Indices one_each = sizes_of(indices);
  one_each.back() = 1;
  Values parts;
  for (Index axis = 0; axis < batch_axes; ++axis)
    parts.push_back(expand(compose::positions(indices, axis), one_each));
  parts.push_back(compose::as(indices, DType::i64));
  return concat(parts, -1);
}

/// (gradient, x, the bounds of the slice...)
struct SliceGradient {
  static constexpr std::size_t shape_operands = 2;

  static Value decompose(const Values& in) {
    const Indices sizes = sizes_of(in[1]);
    Value g = in[0];
    if (compose::type_of(g).element_count() == 0) return zeros(g, sizes);
    Indices before(sizes.size()), after(sizes.size());
    for (const auto& [axis, start, stride, count] : axes_taken({in.begin() + 1, in.end()})) {
      if (stride < 0) g = compose::reversed(g, axis);
      if (count > 1) g = compose::spaced_out(g, axis, std::abs(stride));
      before[axis] = stride < 0 && count > 1 ? start + (count - 1) * stride : start;
      after[axis] = sizes[axis] - before[axis] - sizes_of(g)[axis];
    }
    return pad(g, before, after);
  }
  HEADRACE_ATTRIBUTES(SliceGradient);
};

/// (gradient, data, indices)
struct GatherGradient {
  Gather op;

  // With the axis in front, each index is one coordinate and each update a whole slice.
  Value decompose(const Values& in) const {
    Indices sizes = sizes_of(in[1]);
    const Index axis = compose::axis_of(in[1], op.axis), count = product(sizes_of(in[2]));
    const Index length = std::exchange(sizes[axis], count);
    const Value updates = compose::move_axis(reshape(in[0], sizes), axis, 0);
    sizes = sizes_of(updates);
    sizes[0] = length;
    const Value places = reshape(in[2], {count, 1});
    return compose::move_axis(scatter_nd(zeros(in[0], sizes), places, updates, ScatterMode::add), 0,
                              axis);
  }
  HEADRACE_ATTRIBUTES(GatherGradient, op);
};

/// (gradient, data, indices)
struct GatherNDGradient {
  GatherND op;

  Value decompose(const Values& in) const {
    return scatter_nd(zeros(in[0], sizes_of(in[1])), with_batch_coordinates(in[2], op.batch_axes),
                      in[0], ScatterMode::add);
  }
  HEADRACE_ATTRIBUTES(GatherNDGradient, op);
};

}  // namespace

ValueId gradient_of(Backward& step, const Slice& /*op*/) {
  std::vector<ValueId> operands = step.node.operands;
  operands.insert(operands.begin(), step.g);
  return step.written_out(SliceGradient{}, operands);
}

ValueId gradient_of(Backward& step, const Gather& op) {
  return step.written_out(GatherGradient{op}, {step.g, step.x, step.node.operands[1]});
}

ValueId gradient_of(Backward& step, const GatherElements& op) {
  const ValueId nothing = step.add(Expand{}, {step.number(0), step.shape_of(step.x)});
  return step.add(Scatter{op.axis, ScalarOp::add}, {nothing, step.node.operands[1], step.g});
}

ValueId gradient_of(Backward& step, const GatherND& op) {
  return step.written_out(GatherNDGradient{op}, {step.g, step.x, step.node.operands[1]});
}

ValueId gradient_of(Backward& step, const Scatter& op) {
  if (op.combine && op.combine != ScalarOp::add)
    step.refuse_gradient(" unless it replaces or adds");
  const ValueId indices = step.node.operands[1], updates = step.node.operands[2];
  if (step.index == 2)
    return step.add(op.axis ? Op(GatherElements{*op.axis}) : Op(GatherND{}), {step.g, indices});
  if (op.combine) return step.g;
  const ValueId nothing = step.add(Expand{}, {step.number(0), step.shape_of(updates)});
  return step.add(op, {step.g, indices, nothing});
}

}  // namespace headrace::ir
