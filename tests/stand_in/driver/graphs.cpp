// Graphs that are built from nodes or captured from one stream, and their launches.

#include <utility>

#include "stand_in/driver/state.hpp"

namespace stand_in {
namespace {

struct Graph {
  Context* context = nullptr;
  std::vector<Work> nodes;
  Point last_launch = {};
  CUgraphNode last_node = nullptr;
};
auto& graphs() { return forever<Handles<CUgraph, Graph>>("graph"); }
auto& executables() { return forever<Handles<CUgraphExec, Graph>>("executable graph"); }

CUresult add_node(CUgraphNode* node, CUgraph handle, const CUgraphNode* after, std::size_t count,
                  Work work) {
  Graph& graph = *graphs().at(handle);
  require_current(graph.context, "graph");
  if (graph.nodes.empty() ? count != 0 : count != 1 || *after != graph.last_node) {
    violation("a graph that is not one chain is not modelled");
  }
  graph.nodes.push_back(std::move(work));
  static std::uintptr_t last_handle = 0;
  *node = graph.last_node = reinterpret_cast<CUgraphNode>(last_handle += 16);
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuGraphCreate, 10000)(CUgraph* graph, unsigned flags) {
  require(flags == 0);
  *graph = graphs().add(std::make_shared<Graph>(Graph{&current_context()}));
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuGraphAddKernelNode, 12000)
(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, std::size_t count,
 const CUDA_KERNEL_NODE_PARAMS_v2* launch) {
  return add_node(node, graph, after, count, kernel_work(*launch));
}

CUDA_FUNCTION(cuGraphAddMemsetNode, 10000)
(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, std::size_t count,
 const CUDA_MEMSET_NODE_PARAMS_v1* fill, CUcontext context) {
  require_current(driver().contexts.at(context).get(), "context");
  return add_node(node, graph, after, count, fill_work(*fill));
}

CUDA_FUNCTION(cuThreadExchangeStreamCaptureMode, 10010)(CUstreamCaptureMode* mode) {
  require(*mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuStreamBeginCapture, 10010)(CUstream handle, CUstreamCaptureMode mode) {
  Stream& stream = stream_of(handle);
  require(&stream != stream.context->legacy.get(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE);
  if (stream.flags != CU_STREAM_NON_BLOCKING) violation("a blocking capture is not modelled");
  if (capturing != nullptr) violation("two captures on one thread are not modelled");
  stream.capture = Capture{mode};
  ++counters().captures;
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
  require(!capture.invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  *graph = graphs().add(std::make_shared<Graph>(Graph{stream.context, std::move(capture.nodes)}));
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuGraphInstantiateWithFlags, 11040)
(CUgraphExec* executable, CUgraph handle, unsigned long long flags) {
  require(flags == 0);
  require(switches().graphs_fail == 0, CUDA_ERROR_NOT_SUPPORTED);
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
