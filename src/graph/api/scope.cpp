// Whose nodes are being added, and when: now, or once a plan knows their sizes.

#include <algorithm>
#include <utility>

#include "base/limits.hpp"
#include "graph/api/compose.hpp"
#include "graph/api/new_node.hpp"

namespace headrace::compose {
namespace {

using detail::GraphState;
using detail::NewNode;
using ir::ValueId;

// Builds in a graph of its own, which the builder's functions need, and copies the nodes over.
ValueId build_into(ir::Builder& into, std::span<const ValueId> operands,
                   const std::vector<bool>& present, const Build& build) {
  const Graph scratch;
  GraphState& state = GraphState::of(scratch);
  const Scope scope(state, into.origin_pointer());
  Values values;
  int next = 0;
  for (const bool is_present : present) {
    Value& value = values.emplace_back();
    if (!is_present) continue;
    const ir::Node& operand = into.program()[operands[next]];
    const ir::Op op = operand.is<ir::Constant>() ? operand.op : ir::Input{next};
    value = state.value(state.builder("").leaf(op, operand.type));
    ++next;
  }
  try {
    const ValueId result = state.id(build(values));
    std::vector<ValueId> copies;
    for (ir::Node& node : state.program.extract({&result, 1}).nodes) {
      for (ValueId& operand : node.operands)
        operand = operand == ir::absent ? operand : copies[operand];
      copies.push_back(node.is<ir::Input>() ? operands[node.as<ir::Input>()->index]
                                            : into.add(std::move(node.op), std::move(node.operands),
                                                       std::move(node.type)));
    }
    return copies.back();
  } catch (const Error& error) {
    into.origin().blame(error);
  }
}

std::vector<ValueId> optional_ids_of(NewNode& node, const Values& values) {
  std::vector<ValueId> ids(values.size());
  std::ranges::transform(values, ids.begin(),
                         [&](const Value& each) { return node.optional(each); });
  return ids;
}

bool are_settled(const ir::Program& program, const std::vector<ValueId>& sized,
                 const std::vector<ValueId>& known) {
  const auto is_sized = [&](ValueId id) {
    return id == ir::absent || program[id].type.is_static();
  };
  const auto is_known = [&](ValueId id) {
    return id == ir::absent || program[id].is<ir::Constant>();
  };
  return std::ranges::all_of(sized, is_sized) && std::ranges::all_of(known, is_known);
}

}  // namespace

Scope::Scope(GraphState& graph, ir::OriginPointer origin)
    : graph_(graph),
      lock_(graph.mutex),
      outer_(std::exchange(graph.origin, std::move(origin))),
      outer_parts_(std::exchange(graph.parts_left, limits::operator_parts)) {}

Scope::Scope(std::string_view op, const Value& anchor)
    : graph_(GraphState::of(anchor_of(op, {anchor}))),
      lock_(graph_.mutex),
      outer_(std::exchange(graph_.origin, graph_.builder(op).origin_pointer())) {}

ValueId when_sized(ir::Builder& builder, const std::vector<ValueId>& sized,
                   const std::vector<ValueId>& known, const ir::Type& type, Build build) {
  ir::Deferred op;
  std::vector<ValueId> operands;
  std::vector<bool> present;
  for (const auto* list : {&sized, &known}) {
    op.shape_operands = operands.size();
    for (const ValueId id : *list) {
      present.push_back(id != ir::absent);
      if (id != ir::absent) operands.push_back(id);
    }
  }
  if (are_settled(builder.program(), sized, known))
    return build_into(builder, operands, present, build);
  op.expand = std::make_shared<ir::Deferred::Expand>(
      [present, build = std::move(build)](ir::Builder& into, std::span<const ValueId> ids) {
        return build_into(into, ids, present, build);
      });
  return builder.add(std::move(op), std::move(operands), type);
}

Value when_sized(const Values& sized, const Values& known, const ir::Type& type, Build build) {
  Values all = sized;
  all.insert(all.end(), known.begin(), known.end());
  NewNode node("", anchor_of("", all));
  const std::vector<ValueId> sized_ids = optional_ids_of(node, sized),
                             known_ids = optional_ids_of(node, known);
  if (!are_settled(node.program(), sized_ids, known_ids))
    return node.result(when_sized(node, sized_ids, known_ids, type, std::move(build)));
  try {
    return build(all);
  } catch (const Error& error) {
    node.origin().blame(error);
  }
}

Value when_sized(const Values& sized, const Values& known, Build build) {
  return when_sized(sized, known, ir::without_sizes(type_of(sized.front())), std::move(build));
}

Value node(ir::Op op, const Values& operands) {
  NewNode node("", anchor_of("", operands));
  return node.result(std::move(op), optional_ids_of(node, operands));
}

}  // namespace headrace::compose
