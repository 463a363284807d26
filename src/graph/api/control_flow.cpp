#include "headrace/control_flow.hpp"

#include <algorithm>
#include <map>

#include "graph/api/branches.hpp"
#include "graph/api/new_node.hpp"

namespace headrace {
namespace {

using compose::Values;
using detail::GraphState;
using detail::NewNode;
using ir::ValueId;

ValueId next_id(const Value& anchor) { return NewNode("", anchor).program().size(); }

/// The nodes behind some values that were added from `first` on, in order, and the earlier ones
/// that those read.
struct Region {
  Region(const ir::Program& program, ValueId first, std::vector<ValueId> pending) {
    std::map<ValueId, bool> is_inside;
    while (!pending.empty()) {
      const ValueId id = pending.back();
      pending.pop_back();
      if (id == ir::absent) continue;
      const bool own = id >= first && !program[id].is<ir::Input>();
      if (!is_inside.emplace(id, own).second || !own) continue;
      pending.insert(pending.end(), program[id].operands.begin(), program[id].operands.end());
    }
    for (const auto& [id, own] : is_inside) (own ? inside : outside).push_back(id);
  }

  /// Adds the inside nodes to `into`. `copies` has the outside ones.
  void copy(const ir::Program& from, ir::Program& into, std::map<ValueId, ValueId>& copies) const {
    copies[ir::absent] = ir::absent;
    for (const ValueId id : inside) {
      if (copies.contains(id)) continue;
      ir::Node node = from[id];
      for (ValueId& operand : node.operands) operand = copies.at(operand);
      into.infer(node);
      copies[id] = into.append(std::move(node));
    }
  }

  std::vector<ValueId> inside, outside;
};

std::vector<ValueId> ids_of(NewNode& node, const Values& values) {
  std::vector<ValueId> ids(values.size());
  std::ranges::transform(values, ids.begin(),
                         [&](const Value& each) { return node.operand(each); });
  return ids;
}

// The function reads earlier values as they are, so its nodes are made again, behind guards.
Values build_branch(const Value& condition, bool taken_if, const Branch& branch) {
  const ValueId first = next_id(condition);
  Values results = branch();
  const compose::Scope scope("if_else", condition);
  NewNode node("", condition);
  GraphState& state = GraphState::of(condition);
  const Region region(state.program, first, ids_of(node, results));
  std::map<ValueId, ValueId> copies;
  for (const ValueId id : region.outside)
    copies[id] = state.id(compose::guard(state.value(id), condition, taken_if));
  region.copy(state.program, state.program, copies);
  for (Value& result : results) result = state.value(copies.at(state.id(result)));
  return results;
}

Values add_parameters(const Values& initial) {
  Values parameters;
  for (const Value& value : initial) {
    NewNode node("loop", value);
    parameters.push_back(
        node.result(node.leaf(ir::Parameter{}, ir::without_sizes(node.type(node.anchor())))));
  }
  return parameters;
}

// `outputs` are the next states and then the values to collect.
Values add_loop(const Values& initial, const Values& parameters, const Values& outputs,
                std::size_t joined) {
  NewNode node("", initial.front());
  const ir::Program& program = node.program();
  const std::vector<ValueId> roots = ids_of(node, outputs);
  const Region region(program, node.operand(parameters.front()), roots);

  auto body = std::make_shared<ir::Program>();
  std::map<ValueId, ValueId> copies;
  std::vector<ValueId> operands;
  const auto pass = [&](ValueId id, ValueId operand) {
    copies[id] = body->append(
        {ir::Input{static_cast<int>(operands.size())}, {}, program[id].type, program[id].origin});
    operands.push_back(operand);
  };
  for (std::size_t index = 0; index < initial.size(); ++index)
    pass(node.operand(parameters[index]), node.operand(initial[index]));
  for (const ValueId id : region.outside) {
    program[id].is<ir::Constant>() ? void(copies[id] = body->append(program[id])) : pass(id, id);
  }
  region.copy(program, *body, copies);
  for (const ValueId root : roots) body->outputs.push_back(copies.at(root));

  std::vector<ir::Type> types;
  for (std::size_t index = 0; index < roots.size(); ++index) {
    ir::Type type = ir::without_sizes(program[roots[index]].type);
    if (index < initial.size()) {
      try {
        type = ir::either(compose::type_of(initial[index]), type);
      } catch (const Error& error) {
        node.refuse(fmt::format("a step changes the type of a state: {}", error.what()));
      }
    } else if (type.ranked && index + joined < roots.size()) {
      type.sizes.push_back(ir::unknown);
    }
    types.push_back(std::move(type));
  }
  return node.results(node.add_with_results(ir::While{body, initial.size(), joined},
                                            std::move(operands), std::move(types)));
}

}  // namespace

Value compose::as_condition(const Value& condition) {
  const NewNode node("", condition);
  const ir::Type& type = node.type(node.anchor());
  if (type.dtype != DType::boolean || ir::differ(type.element_count(), 1)) {
    node.refuse(fmt::format("a condition must be one bool, but is {} {}", to_string(type.dtype),
                            ir::describe_sizes(type.sizes)));
  }
  return type.ranked && type.rank() == 0 ? condition : reshape(condition, Shape());
}

Value compose::guard(const Value& x, const Value& condition, bool taken_if) {
  NewNode node("", x);
  if (node.program()[node.anchor()].is<ir::Constant>()) return x;
  return node.result(node.add(ir::Guard{taken_if}, {node.anchor(), node.operand(condition)},
                              ir::without_sizes(type_of(x))));
}

Value compose::choose(const ir::Choose& op, const Value& if_true, const Value& if_false,
                      const Value& condition) {
  NewNode node("", condition);
  const ValueId first = node.operand(if_true ? if_true : if_false);
  const ValueId second = node.operand(if_false ? if_false : if_true);
  try {
    return node.result(node.add(op, {first, second, node.anchor()},
                                ir::either(node.type(first), node.type(second))));
  } catch (const Error& error) {
    node.origin().blame(error);
  }
}

std::vector<Value> if_else(const Value& condition, const Branch& if_true, const Branch& if_false) {
  if (!if_true || !if_false) reject("if_else: a branch is an empty function");
  const Value flag = (compose::Scope("if_else", condition), compose::as_condition(condition));
  Values results = build_branch(flag, true, if_true);
  const Values others = build_branch(flag, false, if_false);
  if (results.size() != others.size())
    reject("if_else: the branches give {} and {} values", results.size(), others.size());
  for (std::size_t index = 0; index < results.size(); ++index) {
    const compose::Scope scope("if_else", flag);
    results[index] = compose::choose({}, results[index], others[index], flag);
  }
  return results;
}

LoopResults loop(const Operand& count, const std::vector<Value>& initial, const LoopBody& body) {
  if (!body) reject("loop: the body is an empty function");
  return compose::joining_loop(count, initial, [&](const Value& step, const Values& states) {
    return compose::JoiningStep{body(step, states)};
  });
}

// Whether to go on, and the step, become the first two states.
LoopResults compose::joining_loop(
    const Operand& count, const Values& initial,
    const std::function<JoiningStep(const Value&, const Values&)>& body) {
  const Value* const counted = std::get_if<Value>(&count.content());
  const Value anchor = compose::anchor_of("loop", counted != nullptr ? Values{*counted} : initial);
  Value limit;
  Values states;
  {
    const compose::Scope scope("loop", anchor);
    const Value zero = compose::scalar(anchor, DType::i64, 0);
    limit = reshape(add(zero, count), Shape());
    states = {less(zero, limit), zero};
  }
  states.insert(states.end(), initial.begin(), initial.end());
  const Values parameters = add_parameters(states);
  const JoiningStep step = body(parameters[1], {parameters.begin() + 2, parameters.end()});
  if (step.states.size() != initial.size())
    reject("loop: it has {} states, but a step gives {}", initial.size(), step.states.size());

  const compose::Scope scope("loop", anchor);
  const Value next = parameters[1] + 1;
  Values outputs{less(next, limit), next};
  if (step.proceed) outputs[0] = logical_and(outputs[0], compose::as_condition(step.proceed));
  outputs.insert(outputs.end(), step.states.begin(), step.states.end());
  outputs.insert(outputs.end(), step.collected.begin(), step.collected.end());
  outputs.insert(outputs.end(), step.joined.begin(), step.joined.end());
  const Values results = add_loop(states, parameters, outputs, step.joined.size());
  const auto split = results.begin() + std::ssize(states);
  return {{results.begin() + 2, split}, {split, results.end()}};
}

}  // namespace headrace
