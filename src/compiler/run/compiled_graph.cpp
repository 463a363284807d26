#include "compiler/run/compiled_graph.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "compiler/passes/pipeline.hpp"

namespace headrace::detail {

Compilation::Compilation(const GraphState& graph, const std::vector<NamedOutput>& targets,
                         const std::vector<ir::ValueId>& assignments)
    : compiled_(std::make_shared<CompiledGraph>()) {
  std::vector<ir::ValueId> roots;
  for (const auto& [name, id] : targets) {
    roots.push_back(id);
    compiled_->target_keys.push_back(graph.key(id, name));
    compiled_->targets.push_back(graph.info(id, name));
  }
  for (const ir::ValueId id : assignments) {
    const std::shared_ptr<Variable>& variable = graph.variable(graph.program[id].operands[1]);
    if (std::ranges::count(compiled_->assigned, variable) != 0) {
      reject("two of the operations assign the variable \"{}\"", variable->name);
    }
    roots.push_back(id);
    compiled_->assigned.push_back(variable);
  }
  program_ = graph.program.extract(roots);

  // Inputs keep the order in which they were added to the graph.
  std::map<ir::ValueId, ir::Node*> inputs;
  for (ir::Node& node : program_.nodes) {
    if (const auto* input = node.as<ir::Input>()) inputs.emplace(input->index, &node);
  }
  compiled_->placeholders = graph.placeholders;
  std::size_t placeholder = 0;
  for (const auto& [id, node] : inputs) {
    node->op = ir::Input{static_cast<int>(compiled_->inputs.size())};
    if (graph.variables.contains(id)) {
      compiled_->inputs.push_back({.variable = graph.variable(id)});
      continue;
    }
    while (graph.find((*graph.placeholders)[placeholder].key) != id) ++placeholder;
    compiled_->inputs.push_back({placeholder});
  }
}

std::shared_ptr<const CompiledGraph> Compilation::finish(const CompileOptions& options) && {
  compiler::prepare_program(program_, options.optimize);
  compiled_->planner = std::make_unique<compiler::Planner>(std::move(program_), options.optimize,
                                                           options.plan_cache_size);
  return std::move(compiled_);
}

void require_graph_support(const Context& context) {
  if (context.properties().kind != DeviceKind::cpu) {
    fail(ErrorCode::unsupported, "graphs run only on the CPU, not on {}", context.device());
  }
}

}  // namespace headrace::detail
