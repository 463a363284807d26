#include "compiler/lower/lowering.hpp"

namespace headrace::compiler {
namespace {

// For a kernel that takes the elements in any order.
View dense_in_own_order(Lowering& lowering) {
  return lowering.dense_operand(0, lowering.operand(0).order());
}

}  // namespace

View lower_node(Lowering& lowering, const ir::FitRange& /*op*/) {
  using kernels::FitRangeProblem;
  const View input = dense_in_own_order(lowering);
  View result = lowering.allocate(lowering.node().type);
  lowering.launch(FitRangeProblem{input.element_count()},
                  {{FitRangeProblem::input, input}, {FitRangeProblem::output, result}});
  return result;
}

View lower_node(Lowering& lowering, const ir::Lookup& /*op*/) {
  using kernels::LookupProblem;
  const View input = dense_in_own_order(lowering);
  View result = lowering.allocate(lowering.node().type, lowering.operand(0).order());
  lowering.launch(LookupProblem{input.element_count()},
                  {{LookupProblem::input, input},
                   {LookupProblem::table, lowering.dense_operand(1)},
                   {LookupProblem::output, result}});
  return result;
}

}  // namespace headrace::compiler
