#ifdef HEADRACE_WITH_CUDA

#include "driver/cuda/replay.hpp"

#include <utility>

#include "driver/cuda/cuda_function.hpp"

namespace headrace::driver::cuda {
namespace {

/// Gathers neighbouring launches and fills into graphs that are plain chains.
class ReplayBuilder final : public Launcher {
 public:
  explicit ReplayBuilder(std::shared_ptr<CudaDevice> device) : device_(std::move(device)) {}

  void fill(const Region& region, std::uint64_t pattern, std::size_t width) override {
    if (region.size == 0) return;
    SingleCall single = [=](Launcher& queue) { queue.fill(region, pattern, width); };
    // A node's elements have at most 4 bytes.
    if (width > 4) return add_alone(std::move(single));
    const CUDA_MEMSET_NODE_PARAMS_v1 node = {
        .dst = address_of(region),
        .pitch = region.size,
        .value = static_cast<unsigned>(pattern & ((std::uint64_t{1} << 8 * width) - 1)),
        .elementSize = static_cast<unsigned>(width),
        .width = region.size / width,
        .height = 1};
    add_node(std::move(single), [&](CUgraphNode* added, std::span<const CUgraphNode> after) {
      device_->check(
          device_->api.cuGraphAddMemsetNode(added, graph_.get(), after.data(), after.size(), &node,
                                            static_cast<CUcontext>(device_->native_handle())),
          "add a fill to a CUDA graph");
    });
  }

  void launch(const Function& function, const LaunchShape& shape,
              std::span<const detail::BoundArgument> arguments) override {
    add_node([&function, shape, kept = std::vector(arguments.begin(), arguments.end())](
                 Launcher& queue) { queue.launch(function, shape, kept); },
             [&](CUgraphNode* added, std::span<const CUgraphNode> after) {
               *added = static_cast<const CudaFunction&>(function).add_to(graph_.get(), after,
                                                                          shape, arguments);
             });
  }

  void multiply(const LibraryKernel& kernel, const LibraryOperands& operands) override {
    add_alone([&kernel, operands](Launcher& queue) { queue.multiply(kernel, operands); });
  }

  std::unique_ptr<Replay> finish() {
    end_graph();
    return std::move(replay_);
  }

 private:
  using SingleCall = CudaReplay::SingleCall;

  template <class Add>
  void add_node(SingleCall single, const Add& add) {
    const bool first = !graph_;
    if (first) {
      CUgraph made = nullptr;
      device_->check(device_->api.cuGraphCreate(&made, 0), "create a CUDA graph");
      graph_.reset(made);
    }
    CUgraphNode added = nullptr;
    add(&added, first ? std::span<const CUgraphNode>() : std::span<const CUgraphNode>(&last_, 1));
    last_ = added;
    only_node_ = first ? std::move(single) : nullptr;
  }

  void add_alone(SingleCall single) {
    end_graph();
    replay_->pieces.emplace_back(std::move(single));
  }

  // A graph of one node would save no call.
  void end_graph() {
    if (only_node_) {
      replay_->pieces.emplace_back(std::exchange(only_node_, nullptr));
    } else if (graph_) {
      replay_->pieces.emplace_back(std::make_unique<ExecutableGraph>(device_, graph_.get()));
    }
    graph_.reset();
  }

  const std::shared_ptr<CudaDevice> device_;
  std::unique_ptr<CudaReplay> replay_ = std::make_unique<CudaReplay>();
  std::unique_ptr<CUgraph_st, PFN_cuGraphDestroy_v10000> graph_{nullptr,
                                                                device_->api.cuGraphDestroy};
  CUgraphNode last_ = nullptr;
  SingleCall only_node_;  // Empty unless `graph_` has exactly one.
};

}  // namespace

ExecutableGraph::ExecutableGraph(std::shared_ptr<CudaDevice> device, CUgraph graph)
    : device_(std::move(device)) {
  device_->check(device_->api.cuGraphInstantiateWithFlags(&executable_, graph, 0),
                 "instantiate a CUDA graph");
}

ExecutableGraph::~ExecutableGraph() {
  device_->quietly([this] { device_->api.cuGraphExecDestroy(executable_); });
}

void ExecutableGraph::launch(CUstream stream) const {
  const CudaDevice::Scope scope(*device_);
  const std::lock_guard lock(mutex_);
  device_->check(device_->api.cuGraphLaunch(executable_, stream), "launch a CUDA graph");
}

std::unique_ptr<Replay> CudaDevice::make_replay(const std::function<void(Launcher&)>& work) {
  const Scope scope(*this);
  ReplayBuilder builder(std::static_pointer_cast<CudaDevice>(shared_from_this()));
  work(builder);
  return builder.finish();
}

}  // namespace headrace::driver::cuda

#endif
