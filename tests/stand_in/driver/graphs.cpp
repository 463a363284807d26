// Capture of one stream, and replay.

#include <utility>

#include "stand_in/driver/state.hpp"

namespace stand_in {
namespace {

struct Graph {
  Context* context = nullptr;
  std::vector<Work> nodes;
  Point last_launch = {};
};
auto& graphs() { return forever<Handles<CUgraph, Graph>>("graph"); }
auto& executables() { return forever<Handles<CUgraphExec, Graph>>("executable graph"); }

CUDA_FUNCTION(cuStreamBeginCapture, 10010)(CUstream handle, CUstreamCaptureMode mode) {
  Stream& stream = stream_of(handle);
  require(&stream != stream.context->legacy.get(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE);
  // Either would make the calls of the process's other threads and libraries illegal.
  if (mode != CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) violation("a capture is not thread-local");
  if (stream.flags != CU_STREAM_NON_BLOCKING) violation("a blocking stream is captured");
  if (capturing != nullptr) violation("two captures on one thread are not modelled");
  stream.capture.emplace();
  capturing = &stream;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuStreamEndCapture, 10000)(CUstream handle, CUgraph* graph) {
  *graph = nullptr;
  Stream& stream = *driver().streams.at(handle);
  require(stream.capture.has_value(), CUDA_ERROR_ILLEGAL_STATE);
  require(capturing == &stream, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  capturing = nullptr;
  Capture capture = *std::exchange(stream.capture, std::nullopt);
  require_current(stream.context, "stream");
  require(!capture.invalidated && switches().capture_fails == 0,
          CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  *graph = graphs().add(std::make_shared<Graph>(Graph{stream.context, std::move(capture.nodes)}));
  ++counters().captures;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuGraphInstantiateWithFlags, 11040)
(CUgraphExec* executable, CUgraph handle, unsigned long long flags) {
  require(flags == 0);
  may_drain();
  const Graph& graph = *graphs().at(handle);
  require_current(graph.context, "graph");
  *executable = executables().add(std::make_shared<Graph>(graph));
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuGraphLaunch, 10000)(CUgraphExec handle, CUstream queue) {
  Stream& stream = stream_of(queue);
  const std::shared_ptr<Graph> graph = executables().at(handle);
  require_current(graph->context, "graph");
  const auto run = [graph] {
    for (const Work& node : graph->nodes) {
      if (node.ready) violation("a wait on a value in a graph is not modelled");
      if (graph->context->fault == CUDA_SUCCESS) node.run();
    }
  };
  const auto on_submit = [graph](Stream& target) {
    for (const Work& node : graph->nodes) {
      if (node.on_submit) node.on_submit(target);
    }
  };
  submit(stream, {.run = run,
                  .on_submit = on_submit,
                  .after = {graph->last_launch},
                  .can_be_captured = false});
  graph->last_launch = stream.end();
  ++counters().graph_launches;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuGraphDestroy, 10000)(CUgraph handle) {
  graphs().remove(handle);
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuGraphExecDestroy, 10000)(CUgraphExec handle) {
  executables().remove(handle);
  return CUDA_SUCCESS;
}

}  // namespace
}  // namespace stand_in
