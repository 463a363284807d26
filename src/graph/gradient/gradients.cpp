#include "headrace/gradients.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "graph/api/new_node.hpp"
#include "graph/gradient/rules.hpp"

namespace headrace {
namespace {

using ir::absent;
using ir::ValueId;

// The floating-point nodes, up to `last`, that depend on one of the sources through others like
// them.
std::vector<bool> find_dependents(const ir::Program& program, const std::vector<ValueId>& sources,
                                  ValueId last) {
  std::vector<bool> depends(program.size());
  for (const ValueId source : sources) depends[source] = true;
  for (ValueId id = 0; id <= last; ++id) {
    const auto reached = [&](ValueId operand) { return operand != absent && depends[operand]; };
    if (is_floating(program[id].type.dtype) && std::ranges::any_of(program[id].operands, reached))
      depends[id] = true;
  }
  return depends;
}

}  // namespace

std::vector<Value> gradients(const Value& loss, const std::vector<Value>& values) {
  detail::NewNode node("gradients", loss);
  ir::Program& program = detail::GraphState::of(loss).program;
  const auto floating = [&](const Value& value) {
    const ValueId id = node.operand(value);
    if (!is_floating(node.dtype(id))) {
      node.refuse(
          fmt::format("\"{}\" is {}, not floating-point", value.name(), to_string(node.dtype(id))));
    }
    return id;
  };
  const auto filled_like = [&](ValueId like, double value) {
    const ir::Type& type = node.type(like);
    return node.add(ir::Expand{},
                    {node.scalar_like(like, value),
                     type.is_static() ? node.integers(type.sizes) : node.shape_of(like)});
  };
  const ValueId last = floating(loss);
  std::vector<ValueId> sources(values.size());
  std::ranges::transform(values, sources.begin(), floating);
  const std::vector<bool> depends = find_dependents(program, sources, last);

  std::vector<ValueId> gradient(program.size(), absent);
  gradient[last] = filled_like(last, 1);
  for (ValueId id = last; id >= 0; --id) {
    if (gradient[id] == absent) continue;
    for (std::size_t index = 0; index < program[id].operands.size(); ++index) {
      const ValueId operand = program[id].operands[index];
      if (operand == absent || !depends[operand]) continue;
      ir::Backward step(program, id, index, gradient[id]);
      const ValueId part = ir::operand_gradient(step);
      if (part != absent)
        gradient[operand] = gradient[operand] == absent ? part : step.plus(gradient[operand], part);
    }
  }

  std::vector<Value> results;
  results.reserve(sources.size());
  for (const ValueId source : sources) {
    // Each is a node of its own, with the shape of its value even where inference has lost track of
    // it.
    const ValueId found = gradient[source] != absent ? gradient[source] : filled_like(source, 0);
    const ValueId id = node.identity(found);
    program[id].type = program[source].type;
    results.push_back(node.result(id));
  }
  return results;
}

}  // namespace headrace
