#pragma once

#include <memory>
#include <vector>

#include "executor/feeds.hpp"
#include "executor/plan_cache.hpp"
#include "graph/graph_state.hpp"

namespace headrace::detail {

class Overrides;

/// The part of a graph that some targets need, compiled. It refers to no context, and to no weight
/// that it has packed unless a run could feed that weight.
struct CompiledGraph {
  /// A placeholder, by its place among the graph's, or a variable, or a number new to each run.
  struct Input {
    std::size_t placeholder = 0;
    std::shared_ptr<Variable> variable;
    bool entropy = false;

    bool is_placeholder() const { return !variable && !entropy; }
  };

  std::shared_ptr<const std::vector<Placeholder>> placeholders;
  std::vector<Input> inputs;
  /// The program's outputs are the targets, and then a value for each assigned variable.
  std::vector<ValueKey> target_keys;
  std::vector<ValueInfo> targets;           ///< With the shapes that have been inferred.
  std::vector<ValueInfo> declared_targets;  ///< As users are told of them.
  std::vector<std::shared_ptr<Variable>> assigned;
  std::shared_ptr<const NameIndex> placeholder_names, target_names;
  std::shared_ptr<const compiler::Target> target;  ///< The one that its weights are packed for.
  std::shared_ptr<PlanCache> plans;                ///< Never null after `with_overrides`.
  /// Set if placeholders have been replaced by their defaults, and so are not among `inputs`.
  std::shared_ptr<Overrides> overrides;
  /// Whether every run is given a small host tensor for its first target, which nobody reads before
  /// the run has ended. A GPU can then read it back with the record of failures.
  bool reports_first_target = false;
};

/// Does the work that no input shape changes, and gives `graph` a plan cache for the result.
std::shared_ptr<CompiledGraph> prepare_graph(CompiledGraph graph, ir::Program program,
                                             const CompileOptions& options, std::size_t threads);

/// A graph's part that is cut out under the graph's lock, and then compiled without it.
class Compilation {
 public:
  Compilation(const GraphState& graph, const std::vector<NamedOutput>& targets,
              const std::vector<ir::ValueId>& assignments);

  std::shared_ptr<const CompiledGraph> finish(const Context& context,
                                              const CompileOptions& options) &&;

 private:
  CompiledGraph compiled_;
  ir::Program program_;
};

inline bool is_gpu(const Context& context) { return context.properties().kind != DeviceKind::cpu; }

std::shared_ptr<const compiler::Target> target_of(const Context& context, Precision precision);

/// Throws if the graph was compiled for the other sort of device.
PlanTarget plan_target(const CompiledGraph& graph, const Context& context);

}  // namespace headrace::detail
