#include "executor/overrides.hpp"

#include <algorithm>

namespace headrace::detail {
namespace {

// Each has its own packed weights, so few are kept.
constexpr std::size_t most_cached_overrides = 4;

bool has_default(const CompiledGraph& graph, const CompiledGraph::Input& input) {
  return input.is_placeholder() && (*graph.placeholders)[input.placeholder].default_data;
}

}  // namespace

bool Overrides::are_possible(const CompiledGraph& graph) {
  return std::ranges::any_of(
      graph.inputs, [&](const CompiledGraph::Input& input) { return has_default(graph, input); });
}

Overrides::Overrides(CompiledGraph graph, ir::Program program, const CompileOptions& options,
                     std::size_t threads)
    : graph_(std::move(graph)), program_(std::move(program)), options_(options), threads_(threads) {
  for (const CompiledGraph::Input& input : graph_.inputs) {
    if (has_default(graph_, input)) candidates_.push_back(input.placeholder);
  }
}

bool Overrides::stays(const CompiledGraph::Input& input, const Fed& fed) const {
  return !has_default(graph_, input) || std::ranges::binary_search(fed, input.placeholder);
}

CompiledGraph Overrides::describe(const Fed& fed) const {
  CompiledGraph graph = graph_;
  std::erase_if(graph.inputs,
                [&](const CompiledGraph::Input& input) { return !stays(input, fed); });
  return graph;
}

std::shared_ptr<CompiledGraph> Overrides::compile_with_defaults() const try {
  return compile({});
} catch (const Error& error) {
  if (error.code() != ErrorCode::invalid_argument) throw;
  return std::make_shared<CompiledGraph>(describe({}));
}

std::shared_ptr<CompiledGraph> Overrides::compile(const Fed& fed) const {
  std::vector<int> new_index;  // Of each input, or -1 if it takes its default.
  new_index.reserve(graph_.inputs.size());
  int count = 0;
  for (const CompiledGraph::Input& input : graph_.inputs)
    new_index.push_back(stays(input, fed) ? count++ : -1);

  ir::Program program = program_;
  // A branch reads a constant with no guard, so that it can fold and pack it.
  const auto unguarded = [&](ir::ValueId id) {
    const bool idle = id != ir::absent && program[id].is<ir::Guard>() &&
                      program[program[id].operands[0]].is<ir::Constant>();
    return idle ? program[id].operands[0] : id;
  };
  for (ir::Node& node : program.nodes) {
    std::ranges::transform(node.operands, node.operands.begin(), unguarded);
    if (!node.is<ir::Input>()) continue;
    const int index = node.as<ir::Input>()->index;
    if (new_index[index] >= 0) {
      node.op = ir::Input{new_index[index]};
    } else {
      const Placeholder& placeholder = (*graph_.placeholders)[graph_.inputs[index].placeholder];
      node.op = ir::Constant{placeholder.default_data};
      node.type = {node.type.dtype, placeholder.default_sizes};
    }
  }
  return prepare_graph(describe(fed), std::move(program).extract(program_.outputs), options_,
                       threads_);
}

std::shared_ptr<const CompiledGraph> Overrides::find(const Fed& fed) {
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find(newest_first_, fed, &Entry::first);
  if (found != newest_first_.end()) {
    newest_first_.splice(newest_first_.begin(), newest_first_, found);
    return found->second;
  }
  lock.unlock();
  std::shared_ptr<const CompiledGraph> compiled = compile(fed);
  lock.lock();
  newest_first_.emplace_front(fed, compiled);
  if (newest_first_.size() > most_cached_overrides) newest_first_.pop_back();
  return compiled;
}

std::shared_ptr<const CompiledGraph> with_overrides(
    std::shared_ptr<const CompiledGraph> graph,
    const std::function<bool(std::size_t placeholder)>& is_fed) {
  if (!graph->overrides) return graph;
  Overrides::Fed fed;
  std::ranges::copy_if(graph->overrides->candidates(), std::back_inserter(fed), is_fed);
  return fed.empty() && graph->plans ? graph : graph->overrides->find(fed);
}

}  // namespace headrace::detail
