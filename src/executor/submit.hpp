#pragma once

#include "executor/compiled_graph.hpp"

namespace headrace::detail {

struct RunRequest {
  const Stream& stream;
  /// The graph's placeholders now, of which those known to the compiled graph are the first.
  std::span<const Placeholder> placeholders;
  const Feeds& feeds;
  const Results& destinations;  ///< The caller's tensors, for any of the targets.
  const RunDescriptor& descriptor;
  bool streamless = false;    ///< Whether `stream` is the default, for want of one.
  bool caller_waits = false;  ///< Set by the blocking calls, whatever the descriptor says.
};

/// Checks a run, orders it after the runs that it depends on, and queues it.
Run submit_run(const std::shared_ptr<const CompiledGraph>& graph, const RunRequest& request);

}  // namespace headrace::detail
