#pragma once

// Placeholders that have a default. While nobody feeds one it is a constant, which folds and packs
// like any other, so each set of them that is fed needs a compilation of its own.

#include <functional>
#include <list>
#include <mutex>

#include "base/locks.hpp"
#include "executor/compiled_graph.hpp"

namespace headrace::detail {

class Overrides {
 public:
  /// Places among the graph's placeholders, in order.
  using Fed = std::vector<std::size_t>;

  /// Whether any input of the graph has a default.
  static bool are_possible(const CompiledGraph& graph);

  /// `graph` has no plan cache. It describes `program`, where every placeholder is still an input.
  Overrides(CompiledGraph graph, ir::Program program, const CompileOptions& options,
            std::size_t threads);

  /// The graph's placeholders that have a default.
  const Fed& candidates() const { return candidates_; }
  /// For runs that feed no candidate. It has no plan cache if the defaults do not fit the graph,
  /// which is an error only for a run that relies on them.
  std::shared_ptr<CompiledGraph> compile_with_defaults() const;
  /// With every candidate but these replaced by its default, from a small cache. Any thread may
  /// call it.
  std::shared_ptr<const CompiledGraph> find(const Fed& fed);

 private:
  using Entry = std::pair<Fed, std::shared_ptr<const CompiledGraph>>;

  bool stays(const CompiledGraph::Input& input, const Fed& fed) const;
  CompiledGraph describe(const Fed& fed) const;
  std::shared_ptr<CompiledGraph> compile(const Fed& fed) const;

  const CompiledGraph graph_;
  const ir::Program program_;
  const CompileOptions options_;
  const std::size_t threads_;
  Fed candidates_;

  Mutex mutex_;  // Guards `newest_first_`. Compiling happens outside it.
  std::list<Entry> newest_first_;
};

/// The form of `graph` for a run that feeds those placeholders. As a rule that is `graph` itself.
std::shared_ptr<const CompiledGraph> with_overrides(
    std::shared_ptr<const CompiledGraph> graph,
    const std::function<bool(std::size_t placeholder)>& is_fed);

}  // namespace headrace::detail
