#pragma once

#include "graph/api/composite.hpp"
#include "graph/builder.hpp"

namespace headrace::ir {

/// One step of reverse-mode differentiation: from the gradient of a node to that of one operand.
class Backward : public Builder {
 public:
  Backward(Program& program, ValueId id, std::size_t index, ValueId gradient);

  const Node& node;
  const ValueId y;          ///< The node's value, or one of its results.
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
  /// The gradient of `x` as a composite, which is written out as soon as it can be.
  ValueId written_out(const Composite& op, std::span<const ValueId> operands);
  template <class Gradient>
  ValueId written_out(Gradient op, const std::vector<ValueId>& operands) {
    return written_out(compose::define(std::move(op)), std::span(operands));
  }
  /// Throws that the node has no gradient, perhaps only under some `condition`.
  [[noreturn]] void refuse_gradient(const std::string& condition = {}) const;
};

/// The node whose operands a value is computed from: itself, unless it is a `Result`.
inline const Node& producer_of(const Program& program, ValueId id) {
  return program[id].is<Result>() ? program[program[id].operands[0]] : program[id];
}

/// The gradients by `sources`, given that of `last`; `absent` where it is zero everywhere.
std::vector<ValueId> propagate_back(Program& program, ValueId last, ValueId gradient,
                                    std::span<const ValueId> sources);

/// The gradient of the operand, or `absent` if it is zero everywhere. Throws if there is no rule.
ValueId operand_gradient(Backward& step);
/// The same for an elementwise node, before any broadcast is undone.
ValueId elementwise_gradient(Backward& s, ScalarOp op);

// indexing.cpp
ValueId gradient_of(Backward& step, const Slice& op);
ValueId gradient_of(Backward& step, const Gather& op);
ValueId gradient_of(Backward& step, const GatherElements& op);
ValueId gradient_of(Backward& step, const GatherND& op);
ValueId gradient_of(Backward& step, const Scatter& op);

// windows.cpp
ValueId gradient_of(Backward& step, const Unfold& op);
ValueId gradient_of(Backward& step, const Convolution& op);
ValueId gradient_of(Backward& step, const Pool& op);

}  // namespace headrace::ir
