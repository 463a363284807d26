#include "compiler/passes/rules.hpp"
#include "headrace/executable.hpp"

namespace headrace::compiler {

ValueId resolve_control(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!node.is<ir::Guard>() && !node.is<ir::Choose>()) return absent;
  const std::optional<double> condition = rewriter.program().scalar(node.operands.back());
  if (!condition) return absent;
  const bool truth = *condition != 0;
  // The guards of the other branch go when nothing chooses it any more.
  if (const auto* guard = node.as<ir::Guard>())
    return guard->taken_if == truth ? node.operands[0] : absent;
  const std::string& failure =
      truth ? node.as<ir::Choose>()->true_failure : node.as<ir::Choose>()->false_failure;
  if (!failure.empty()) rewriter.builder(id).refuse(failure);
  return node.operands[truth ? 0 : 1];
}

Rewriter::Rule prepare_loops(const Target& target) {
  return [&target](Rewriter& rewriter, ValueId id) {
    const ir::Node& node = rewriter[id];
    const auto* loop = node.as<ir::While>();
    if (loop == nullptr || loop->prepared) return absent;
    // Captures that have been folded move into the body, where they can be packed.
    std::vector<ValueId> operands;
    std::vector<ir::Op> inputs;
    for (const ValueId operand : node.operands) {
      const bool moves = inputs.size() >= loop->states && rewriter[operand].is<ir::Constant>();
      inputs.push_back(moves ? rewriter[operand].op : ir::Input{static_cast<int>(operands.size())});
      if (!moves) operands.push_back(operand);
    }
    auto body = std::make_shared<ir::Program>(*loop->body);
    for (ir::Node& each : body->nodes) {
      if (!each.is<ir::Input>()) continue;
      const int index = each.as<ir::Input>()->index;
      each.op = inputs[index];
      if (each.is<ir::Constant>()) each.type = rewriter[node.operands[index]].type;
    }
    prepare_program(*body, {}, target);
    return rewriter.builder(id).add_with_results(ir::While{body, loop->states, loop->joined, true},
                                                 std::move(operands), node.results);
  };
}

}  // namespace headrace::compiler
