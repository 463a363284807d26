// The elementwise fuser: any connected set of elementwise nodes of one shape, whose inner values
// nothing else reads, is one launch.

#include <algorithm>

#include "compiler/lower/lowering.hpp"

namespace headrace::compiler {
namespace {

// Bounds the block of values that a launch keeps for each instruction, which should stay in cache.
constexpr int group_limit = 48;

// The nodes of one launch in order, and the values that they read from memory.
struct Group {
  std::vector<ValueId> members, inputs;

  int register_of(ValueId id) const {
    const auto input = std::ranges::find(inputs, id);
    if (input != inputs.end()) return static_cast<int>(input - inputs.begin());
    return static_cast<int>(std::ranges::find(members, id) - members.begin() + std::ssize(inputs));
  }

  void collect(const Lowering& lowering, ValueId id) {
    const bool inside = lowering.fused_into(id) == lowering.current();
    std::vector<ValueId>& list = inside ? members : inputs;
    if (std::ranges::count(list, id) != 0) return;
    if (inside) {
      for (const ValueId operand : lowering.program()[id].operands) collect(lowering, operand);
    }
    list.push_back(id);
  }
};

// The result takes the layout of an input of its own size, so that images stay channels-last.
AxisOrder choose_order(const Lowering& lowering, const std::vector<View>& inputs) {
  const auto full = std::ranges::find_if_not(inputs, &View::repeats_elements);
  if (full == inputs.end() || lowering.is_output(lowering.current())) {
    return row_major(lowering.node().type.rank());
  }
  return full->order();
}

void explain_group(Lowering& lowering, const Group& group) {
  for (const ValueId member : group.members)
    lowering.explain(member, lowering.program()[member].unfused);
  for (const ValueId input : group.inputs) {
    const ir::Node& node = lowering.program()[input];
    if (!node.is<ir::Elementwise>() || !lowering.fuses()) continue;
    lowering.explain(input, node.type.sizes != lowering.node().type.sizes
                                ? "it is smaller, and would be computed again for each repetition"
                                : "it has other users, or one launch would have too many steps");
  }
}

}  // namespace

std::vector<ValueId> group_elementwise(const ir::Program& program, const Target& target,
                                       bool fuse) {
  // From the outputs back, a node joins a group if all of its users are in that one.
  constexpr ValueId several = -2;
  std::vector<ValueId> group(program.size(), absent);
  std::vector<int> members(program.size());
  std::vector<int> inputs(program.size());  // At most: a value that is read twice counts twice.
  for (const ValueId output : program.outputs) group[output] = several;
  for (ValueId id = program.size() - 1; id >= 0; --id) {
    const ir::Node& node = program[id];
    const ValueId root = group[id];
    // A smaller node would be computed again for each element that it is broadcast to.
    const auto operands = static_cast<int>(node.operands.size());
    const bool joins = fuse && root >= 0 && node.is<ir::Elementwise>() &&
                       program[root].is<ir::Elementwise>() &&
                       program[root].type.sizes == node.type.sizes &&
                       inputs[root] + operands - 1 <= target.traits().most_fused_inputs &&
                       ++members[root] < group_limit;
    group[id] = joins ? root : id;
    inputs[group[id]] += joins ? operands - 1 : operands;
    for (const ValueId operand : node.operands) {
      if (operand == absent) continue;
      group[operand] =
          group[operand] == absent || group[operand] == group[id] ? group[id] : several;
    }
  }
  return group;
}

View lower_node(Lowering& lowering, const ir::Elementwise& /*op*/) {
  const ir::Type& type = lowering.node().type;
  Group group;
  group.collect(lowering, lowering.current());

  kernels::ElementwiseProblem problem{.shape = type.sizes};
  std::vector<View> operands;
  operands.reserve(group.inputs.size());
  problem.inputs.reserve(group.inputs.size());
  problem.instructions.reserve(group.members.size());
  for (const ValueId input : group.inputs) {
    operands.push_back(lowering.view(input).broadcast(type.sizes));
    problem.inputs.push_back(
        {operands.back().dtype, operands.back().strides, lowering.view(input).rank() == 0});
  }
  for (const ValueId member : group.members) {
    const ir::Node& node = lowering.program()[member];
    auto& instruction = problem.instructions.emplace_back();
    instruction = {node.as<ir::Elementwise>()->op, node.type.dtype};
    std::ranges::transform(node.operands, instruction.operands.begin(),
                           [&](ValueId operand) { return group.register_of(operand); });
  }
  View result = lowering.allocate(type, choose_order(lowering, operands));
  problem.output_strides = result.strides;
  std::vector<Binding> bindings;
  bindings.reserve(operands.size() + 1);
  for (const View& operand : operands)
    bindings.push_back({kernels::ElementwiseProblem::input(bindings.size()), operand});
  bindings.push_back({problem.output(), result});
  Launch& launch = lowering.launch(std::move(problem), bindings);
  launch.work.flops =
      static_cast<double>(group.members.size()) * static_cast<double>(type.element_count());
  launch.fused.more_steps = group.members.size() - 1;
  for (const View& operand : operands) lowering.may_overwrite(operand, result);
  explain_group(lowering, group);
  return result;
}

}  // namespace headrace::compiler
