// A depthwise convolution does so little with each value that it waits for memory. Where the target
// can, it shares a launch with the convolutions on both sides of it, or with one of them.

#include <algorithm>

#include "base/limits.hpp"
#include "compiler/lower/image.hpp"

namespace headrace::compiler {
namespace {

kernels::ConvolutionChainProblem chain_problem(const ir::Program& program,
                                               const std::vector<ValueId>& members) {
  kernels::ConvolutionChainProblem problem;
  for (const ValueId id : members)
    problem.stages.push_back(convolution_problem(program, program[id]));
  return problem;
}

// The limits keep the estimates of a chain's cost from overflowing.
bool may_be_chained(const ir::Program& program, ValueId id) {
  const ir::Node& node = program[id];
  const auto* integers = node.as<ir::IntegerProduct>();
  return (integers != nullptr ? !integers->is_matmul : node.is<ir::Convolution>()) &&
         program[node.operands[1]].is<ir::Packed>() && node.type.element_count() > 0 &&
         node.type.element_count() <= limits::launch_elements &&
         program[node.operands[0]].type.element_count() > 0 &&
         convolution_flops(program, node) <= 0x1p36;
}

// For each value, the node that reads it if nothing else does and that only once, or else below 0.
std::vector<ValueId> find_only_users(const ir::Program& program) {
  constexpr ValueId several = -2;
  std::vector<ValueId> users(program.size(), absent);
  for (const ValueId output : program.outputs) users[output] = several;
  for (ValueId id = 0; id < program.size(); ++id) {
    for (const ValueId operand : program[id].operands) {
      if (operand != absent) users[operand] = users[operand] == absent ? id : several;
    }
  }
  return users;
}

bool is_depthwise(const ir::Program& program, const ir::Node& node) {
  return convolution_of(node)->groups > 1 && program[node.operands[1]].type.sizes[1] == 1;
}

}  // namespace

void group_convolutions(const ir::Program& program, const Target& target,
                        std::vector<ValueId>& groups) {
  if (std::ranges::none_of(program.nodes, convolution_of)) return;
  const std::vector<ValueId> user = find_only_users(program);
  const auto feeds_next = [&](ValueId id) {
    return may_be_chained(program, id) && user[id] >= 0 && may_be_chained(program, user[id]) &&
           program[user[id]].operands[0] == id && !convolution_of(program[id])->epilogue.residual;
  };
  std::vector<bool> taken(program.size());
  for (ValueId id = 0; id < program.size(); ++id) {
    if (taken[id] || !may_be_chained(program, id) || !is_depthwise(program, program[id])) continue;
    const ValueId source = program[id].operands[0];
    const ValueId before = !taken[source] && feeds_next(source) ? source : absent;
    const ValueId after = feeds_next(id) ? user[id] : absent;
    for (const std::vector<ValueId>& members :
         {std::vector{before, id, after}, {before, id}, {id, after}}) {
      if (std::ranges::count(members, absent) != 0 ||
          !target.gains_from_chaining(chain_problem(program, members))) {
        continue;
      }
      for (const ValueId member : members) {
        groups[member] = members.back();
        taken[member] = true;
      }
      break;
    }
  }
}

View lower_convolution_chain(Lowering& lowering) {
  const ir::Program& program = lowering.program();
  std::vector<ValueId> members;
  ValueId input = lowering.current();
  for (; lowering.fused_into(input) == lowering.current(); input = program[input].operands[0])
    members.insert(members.begin(), input);
  const AxisOrder order = channels_last(lowering.node().type.rank());
  View result = lowering.allocate(lowering.node().type, order);
  ConvolutionBindings operands;
  double flops = 0;
  for (const ValueId id : members) {
    const ir::Node& node = program[id];
    operands.add(lowering, node,
                 id == members.front() ? lowering.dense_value(input, order) : View(),
                 lowering.view(node.operands[1]), id == members.back() ? result : View(), true);
    flops += convolution_flops(program, node);
  }
  Launch& launch = lowering.launch(chain_problem(program, members), operands.all(), flops);
  for (const ValueId id : std::span(members).first(members.size() - 1))
    launch.fused.earlier.push_back(program[id].origin);
  return result;
}

void explain_unchained(Lowering& lowering) {
  const ir::Node& node = lowering.node();
  if (lowering.target().traits().chains_convolutions && lowering.fuses() &&
      is_depthwise(lowering.program(), node) &&
      convolution_of(lowering.program()[node.operands[0]]) != nullptr) {
    lowering.explain(lowering.current(),
                     "it joins the convolution before it only if the image between them has no "
                     "other user and overflows the cache, and few rows would be computed twice");
  }
}

}  // namespace headrace::compiler
