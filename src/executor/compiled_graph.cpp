#include "executor/compiled_graph.hpp"

#include <unordered_set>

#include "base/fail.hpp"
#include "base/worker_pool.hpp"
#include "compiler/passes/pipeline.hpp"
#include "driver/cpu/cpu_device.hpp"
#include "executor/gpu/gpu_resources.hpp"
#include "executor/overrides.hpp"
#include "runtime/access.hpp"

namespace headrace::detail {

std::shared_ptr<const compiler::Target> target_of(const Context& context, Precision precision) {
  if (!is_gpu(context)) return compiler::cpu_target(worker_count(context), precision);
  return compiler::gpu_target(kernels::gpu::target_of(*device_of(context), precision),
                              driver::cpu_device()->workers()->size());
}

Compilation::Compilation(const GraphState& graph, const std::vector<NamedOutput>& targets,
                         const std::vector<ir::ValueId>& assignments) {
  std::vector<ir::ValueId> roots;
  NameIndex target_names, placeholder_names;
  std::unordered_set<ir::ValueId> seen;
  for (const auto& [name, id] : targets) {
    if (seen.insert(id).second) target_names.emplace(name, roots.size());
    roots.push_back(id);
    compiled_.target_keys.push_back(graph.key(id, name));
    compiled_.targets.push_back(graph.info(id, name));
    compiled_.declared_targets.push_back(graph.declared_info(id, name));
  }
  compiled_.target_names = std::make_shared<NameIndex>(std::move(target_names));
  std::unordered_set<const Variable*> assigned;
  for (const ir::ValueId id : assignments) {
    const std::shared_ptr<Variable>& variable = graph.variable(graph.program[id].operands[1]);
    if (!assigned.insert(variable.get()).second) {
      reject("two of the operations assign the variable \"{}\"", variable->name);
    }
    roots.push_back(id);
    compiled_.assigned.push_back(variable);
  }
  program_ = graph.program.extract(roots);

  // Inputs keep the order in which they were added to the graph.
  std::map<ir::ValueId, ir::Node*> inputs;
  for (ir::Node& node : program_.nodes) {
    if (const auto* input = node.as<ir::Input>()) inputs.emplace(input->index, &node);
    if (node.is<ir::Parameter>())
      reject("a value of the body of {} is used outside it", node.origin->describe());
  }
  compiled_.placeholders = graph.placeholders();
  const std::vector<Placeholder>& placeholders = *compiled_.placeholders;
  for (std::size_t index = 0; index < placeholders.size(); ++index)
    placeholder_names.emplace(placeholders[index].key.name(), index);
  compiled_.placeholder_names = std::make_shared<NameIndex>(std::move(placeholder_names));
  std::size_t placeholder = 0;
  for (const auto& [id, node] : inputs) {
    node->op = ir::Input{static_cast<int>(compiled_.inputs.size())};
    if (graph.is_entropy(id)) {
      compiled_.inputs.push_back({.entropy = true});
      continue;
    }
    if (graph.variables.contains(id)) {
      compiled_.inputs.push_back({.variable = graph.variable(id)});
      continue;
    }
    while (graph.find(placeholders[placeholder].key) != id) ++placeholder;
    compiled_.inputs.push_back({placeholder});
  }
}

std::shared_ptr<const CompiledGraph> Compilation::finish(const Context& context,
                                                         const CompileOptions& options) && {
  compiled_.target = target_of(context, options.precision);
  const std::size_t threads = worker_count(context);
  if (!Overrides::are_possible(compiled_))
    return prepare_graph(std::move(compiled_), std::move(program_), options, threads);
  const auto overrides =
      std::make_shared<Overrides>(std::move(compiled_), std::move(program_), options, threads);
  const std::shared_ptr<CompiledGraph> with_defaults = overrides->compile_with_defaults();
  with_defaults->overrides = overrides;
  return with_defaults;
}

std::shared_ptr<CompiledGraph> prepare_graph(CompiledGraph graph, ir::Program program,
                                             const CompileOptions& options,
                                             std::size_t threads) try {
  compiler::prepare_program(program, options, *graph.target, threads);
  graph.plans = std::make_shared<PlanCache>(std::move(program), options);
  return std::make_shared<CompiledGraph>(std::move(graph));
} catch (const std::bad_alloc&) {
  fail(ErrorCode::out_of_memory, "there is too little memory to compile the graph");
}

PlanTarget plan_target(const CompiledGraph& graph, const Context& context) {
  const std::string_view family = graph.target->traits().family;
  if (family != compiler::family_of(context.properties().kind)) {
    reject("the executable was compiled for {}, but the stream is on {}; compile it for that",
           family, context.device());
  }
  if (!is_gpu(context)) return {.workers = worker_count(context)};
  return {driver::cpu_device()->workers()->size(), GpuResources::of(context)};
}

}  // namespace headrace::detail
