#include "headrace/gradients.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "graph/api/new_node.hpp"
#include "graph/gradient/rules.hpp"

namespace headrace {

using ir::absent;
using ir::ValueId;

// It looks only at the nodes from the first source on, since it also serves for small parts of a
// large program.
std::vector<ValueId> ir::propagate_back(Program& program, ValueId last, ValueId gradient,
                                        std::span<const ValueId> sources) {
  const ValueId first = sources.empty() ? last : std::min(last, std::ranges::min(sources));
  struct Entry {
    bool depends = false;  // On a source, through floating-point nodes.
    ValueId gradient = absent;
  };
  std::vector<Entry> entries(program.size() - first);
  const auto at = [&](ValueId id) -> Entry& { return entries[id - first]; };
  const auto depends = [&](ValueId id) { return id >= first && at(id).depends; };
  for (const ValueId source : sources) at(source).depends = true;
  for (ValueId id = first; id <= last; ++id) {
    if (is_floating(program[id].type.dtype) &&
        std::ranges::any_of(producer_of(program, id).operands, depends))
      at(id).depends = true;
  }

  at(last).gradient = gradient;
  for (ValueId id = last; id >= first; --id) {
    if (at(id).gradient == absent) continue;
    const std::vector<ValueId>& operands = producer_of(program, id).operands;
    for (std::size_t index = 0; index < operands.size(); ++index) {
      if (!depends(operands[index])) continue;
      Backward step(program, id, index, at(id).gradient);
      const ValueId part = operand_gradient(step);
      ValueId& total = at(step.x).gradient;
      if (part != absent) total = total == absent ? part : step.plus(total, part);
    }
  }
  std::vector<ValueId> found;
  for (const ValueId source : sources) found.push_back(at(source).gradient);
  return found;
}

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
  const std::vector<ValueId> derived =
      ir::propagate_back(program, last, filled_like(last, 1), sources);

  std::vector<Value> results;
  results.reserve(sources.size());
  for (const ValueId source : sources) {
    // Each is a node of its own, with the shape of its value even where inference has lost track of
    // it.
    const ValueId gradient = derived[results.size()];
    const ValueId found = gradient != absent ? gradient : filled_like(source, 0);
    const ValueId id = node.identity(found);
    program[id].type = program[source].type;
    results.push_back(node.result(id));
  }
  return results;
}

}  // namespace headrace
