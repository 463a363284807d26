#pragma once

#include "graph/builder.hpp"

namespace headrace::ir {

/// One step of reverse-mode differentiation: from the gradient of a node to that of one operand.
class Backward : public Builder {
 public:
  Backward(Program& program, ValueId id, std::size_t index, ValueId gradient);

  const Node& node;
  const ValueId y;          ///< The node's value.
  const std::size_t index;  ///< Of the operand.
  const ValueId x;          ///< The operand.
  const ValueId g;          ///< The gradient of `y`.

  ValueId number(double value) { return scalar_like(g, value); }
  ValueId plus(ValueId a, ValueId b) { return apply(ScalarOp::add, a, b); }
  ValueId minus(ValueId a, ValueId b) { return apply(ScalarOp::subtract, a, b); }
  ValueId times(ValueId a, ValueId b) { return apply(ScalarOp::multiply, a, b); }
  ValueId over(ValueId a, ValueId b) { return apply(ScalarOp::divide, a, b); }
  /// Undoes the broadcast of `like` to the shape of `value`.
  ValueId sum_like(ValueId value, ValueId like);
};

/// The gradient of the operand, or `absent` if it is zero everywhere. Throws if there is no rule.
ValueId operand_gradient(Backward& step);
/// The same for an elementwise node, before any broadcast is undone.
ValueId elementwise_gradient(Backward& step, ScalarOp op);

}  // namespace headrace::ir
