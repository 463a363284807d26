// Makes one product of several that read the same value, such as an attention's Q, K and V.

#include <algorithm>
#include <map>

#include "base/floats.hpp"
#include "compiler/passes/match.hpp"
#include "compiler/passes/rules.hpp"

namespace headrace::compiler {
namespace {

// Whether it is a matmul with constant weights that stores its sums and a bias in f32.
bool is_projection(const ir::Program& program, const ir::Node& node) {
  const auto* integers = node.as<ir::IntegerProduct>();
  const bool is_matmul = integers != nullptr ? integers->is_matmul
                                             : node.is<ir::Matmul>() || node.is<ir::BlockProduct>();
  if (!is_matmul || node.type.dtype != DType::f32) return false;
  const Epilogue& epilogue = *epilogue_of(node.op);
  if (epilogue != Epilogue{.bias = epilogue.bias}) return false;
  const ir::Node& weights = program[node.operands[1]];
  return weights.is<ir::Constant>() && weights.type.element_count() > 0 &&
         (weights.type.rank() == 2 || node.is<ir::BlockProduct>());
}

// Whether an operand is the same for all columns.
bool is_shared(const ir::Node& node, std::size_t index) {
  using enum ir::IntegerProduct::Operand;
  return index == 0 ||
         (node.is<ir::IntegerProduct>() && (index == input_zero || index == input_scale));
}

Index column_axis(const ir::Node& node, std::size_t index) {
  return index == 1 && !node.is<ir::BlockProduct>() ? 1 : 0;
}

Index columns_of(const ir::Program& program, const ir::Node& node) {
  return program[node.operands[1]].type.sizes[column_axis(node, 1)];
}

ir::Op with_bias(ir::Op op) {
  epilogue_of(op)->bias = true;
  return op;
}

// A missing bias is no obstacle: zeros stand in for it.
bool can_join(const ir::Program& program, const ir::Node& a, const ir::Node& b) {
  if (with_bias(a.op) != with_bias(b.op)) return false;
  for (std::size_t index = 0; index < std::max(a.operands.size(), b.operands.size()); ++index) {
    const ValueId first = a.operand(index), second = b.operand(index);
    if (is_shared(a, index)) {
      if (first != second) return false;
    } else if (first == absent || second == absent) {
      const ValueId given = std::max(first, second);
      if (given != absent && (index != ir::bias_operand || !program[given].is<ir::Constant>()))
        return false;
    } else {
      ir::Type type = program[first].type;
      type.sizes[column_axis(a, index)] = columns_of(program, b);
      if (type != program[second].type || !program[first].is<ir::Constant>() ||
          !program[second].is<ir::Constant>())
        return false;
    }
  }
  return true;
}

// Only those whose results are reshaped count: splitting a row into heads works on a slice, where
// other users might copy it.
std::vector<std::vector<ValueId>> find_projections(const ir::Program& program) {
  constexpr std::size_t most_kinds = 8;  // Of one input, so that the search stays linear.
  std::vector<int> uses(program.size());
  std::vector<bool> only_reshaped(program.size(), true);
  for (const ValueId output : program.outputs) only_reshaped[output] = false;
  for (const ir::Node& node : program.nodes) {
    for (const ValueId operand : node.operands) {
      if (operand == absent) continue;
      ++uses[operand];
      if (!node.is<ir::Reshape>() && !node.is<ir::ShapeOf>()) only_reshaped[operand] = false;
    }
  }
  std::vector<std::vector<ValueId>> groups;
  std::map<ValueId, std::vector<std::size_t>> groups_of_input;
  for (ValueId id = 0; id < program.size(); ++id) {
    const ir::Node& node = program[id];
    if (!only_reshaped[id] || !is_projection(program, node) || uses[node.operands[1]] != 1)
      continue;
    std::vector<std::size_t>& kinds = groups_of_input[node.operands[0]];
    const auto kind = std::ranges::find_if(
        kinds, [&](std::size_t each) { return can_join(program, program[groups[each][0]], node); });
    if (kind != kinds.end()) {
      groups[*kind].push_back(id);
    } else if (kinds.size() < most_kinds) {
      kinds.push_back(groups.size());
      groups.push_back({id});
    }
  }
  return groups;
}

// Gives the merged product, whose columns are those of each member in turn.
ValueId merge(Rewriter& rewriter, const std::vector<ValueId>& members) {
  const ir::Node& first = rewriter[members.front()];
  ir::Builder builder = rewriter.builder(members.front());
  std::vector<ValueId> operands = first.operands;
  operands.resize(std::max(operands.size(), ir::bias_operand + 1), absent);
  for (std::size_t index = 0; index < operands.size(); ++index) {
    if (is_shared(first, index) || (operands[index] == absent && index != ir::bias_operand))
      continue;
    std::vector<ValueId> parts;
    for (const ValueId member : members) {
      parts.push_back(rewriter[member].operand(index));
      if (parts.back() != absent) continue;
      const ValueId columns = builder.integers({columns_of(rewriter.program(), rewriter[member])});
      parts.back() = builder.add(ir::Expand{}, {builder.scalar(DType::f32, 0), columns});
    }
    operands[index] = builder.add(ir::Concat{column_axis(first, index)}, std::move(parts));
  }
  return builder.add(with_bias(first.op), std::move(operands));
}

}  // namespace

Rewriter::Rule merge_projections(const ir::Program& program) {
  struct Group {
    std::vector<ValueId> members;
    ValueId merged = absent;
    Index next_column = 0;
  };
  std::map<ValueId, std::shared_ptr<Group>> group_of;
  for (const std::vector<ValueId>& members : find_projections(program)) {
    if (members.size() < 2) continue;
    const auto group = std::make_shared<Group>(Group{members});
    for (const ValueId member : members) group_of[member] = group;
  }
  // Members are visited in the order in which they were listed.
  return [group_of = std::move(group_of)](Rewriter& rewriter, ValueId id) {
    const auto found = group_of.find(id);
    if (found == group_of.end()) return absent;
    Group& group = *found->second;
    if (group.merged == absent) group.merged = merge(rewriter, group.members);
    const Index start = group.next_column;
    group.next_column += columns_of(rewriter.program(), rewriter[id]);
    return rewriter.builder(id).slice(group.merged, -1, start, group.next_column);
  };
}

}  // namespace headrace::compiler
