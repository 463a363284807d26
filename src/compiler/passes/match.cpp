#include "compiler/passes/match.hpp"

namespace headrace::compiler {

WithScalar match_with_scalar(const Rewriter& rewriter, ValueId id, ScalarOp op) {
  if (!rewriter[id].is(op)) return {};
  WithScalar result;
  result.value = rewriter.either_order(id, [&](ValueId value, ValueId constant) {
    const auto scalar = rewriter.scalar_beside(constant, value);
    result.scalar = scalar.value_or(0);
    return scalar ? value : absent;
  });
  return result;
}

WithScalar match_scaled(const Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!node.is(ScalarOp::divide)) return match_with_scalar(rewriter, id, ScalarOp::multiply);
  const auto divisor = rewriter.scalar_beside(node.operands[1], node.operands[0]);
  return divisor ? WithScalar{node.operands[0], 1 / *divisor} : WithScalar{};
}

}  // namespace headrace::compiler
