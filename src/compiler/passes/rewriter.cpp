#include "compiler/passes/rewriter.hpp"

#include <algorithm>
#include <utility>

#include "base/yielding.hpp"

namespace headrace::compiler {

Rewriter::Rewriter(ir::Program& program, std::vector<Rule> rules)
    : program_(program), rules_(std::move(rules)) {
  adopt_new_nodes();
  for (const ValueId output : program_.outputs) ++uses_[output];
}

void Rewriter::sweep(ir::Program& program, std::vector<Rule> rules, Infer infer) {
  Rewriter rewriter(program, std::move(rules));
  const ValueId count = program.size();
  rewriter.changed_.assign(count, infer == Infer::all);
  for (ValueId id = 0; id < count; ++id) rewriter.visit(id);
  if (program.size() == count && std::ranges::count(rewriter.replacement_, absent) == count) return;
  for (ValueId& output : program.outputs) output = rewriter.current(output);
  for (ir::Node& node : program.nodes) {
    for (ValueId& operand : node.operands) operand = rewriter.current(operand);
  }
  const std::vector<ValueId> outputs = program.outputs;
  program = std::move(program).extract(outputs);
}

std::optional<double> Rewriter::scalar_beside(ValueId id, ValueId other) const {
  if (program_[id].type.rank() > program_[other].type.rank()) return {};
  return program_.scalar(id);
}

void Rewriter::adopt_new_nodes() {
  const auto first = static_cast<ValueId>(uses_.size());
  uses_.resize(program_.size(), 0);
  replacement_.resize(program_.size(), absent);
  changed_.resize(program_.size(), true);
  for (ValueId id = first; id < program_.size(); ++id) {
    for (const ValueId operand : program_[id].operands) {
      if (operand != absent) ++uses_[current(operand)];
    }
  }
}

ValueId Rewriter::current(ValueId id) const {
  while (id != absent && replacement_[id] != absent) id = replacement_[id];
  return id;
}

void Rewriter::update(ValueId id) {
  ir::Node& node = program_[id];
  bool stale = false;
  for (ValueId& operand : node.operands) {
    if (operand == absent) continue;
    stale = stale || changed_[operand] || replacement_[operand] != absent;
    operand = current(operand);
  }
  if (changed_[id] && !node.operands.empty()) {
    program_.infer(node);
  } else if (stale) {
    const ir::Type before = node.type;
    program_.infer(node);
    changed_[id] = node.type != before || !node.results.empty();
  }
}

void Rewriter::visit(ValueId id) {
  if (uses_[id] == 0) return;
  yield_to_urgent_work();
  update(id);
  for (const Rule& rule : rules_) {
    const ValueId first_new = program_.size();
    const ValueId result = rule(*this, id);
    if (result == absent) {
      program_.nodes.truncate(first_new);
      continue;
    }
    const ValueId end = program_.size();
    adopt_new_nodes();
    uses_[result] += std::exchange(uses_[id], 0);
    replacement_[id] = result;
    drop(id);
    for (ValueId added = end - 1; added >= first_new; --added) {
      if (uses_[added] == 0) drop(added);
    }
    for (ValueId added = first_new; added < end; ++added) visit(added);
    return;
  }
}

void Rewriter::drop(ValueId id) {
  dropping_ = {id};
  while (!dropping_.empty()) {
    ir::Node& node = program_[dropping_.back()];
    dropping_.pop_back();
    for (const ValueId operand : node.operands) {
      if (operand != absent && --uses_[current(operand)] == 0)
        dropping_.push_back(current(operand));
    }
    node.operands.clear();
    node.op = ir::Input{};
  }
}

}  // namespace headrace::compiler
