#pragma once

// Replays are CUDA graphs, built node by node. Stream capture is never used: in any mode, it makes
// the application's `cudaDeviceSynchronize` fail for as long as it lasts. A cuBLASLt GEMM can
// enter a graph only by capture, so each is queued by itself, between two graphs.

#include <functional>
#include <memory>
#include <mutex>
#include <variant>
#include <vector>

#include "base/locks.hpp"
#include "driver/cuda/cuda_device.hpp"

namespace headrace::driver::cuda {

class ExecutableGraph {
 public:
  ExecutableGraph(std::shared_ptr<CudaDevice> device, CUgraph graph);
  ExecutableGraph(const ExecutableGraph&) = delete;
  ExecutableGraph& operator=(const ExecutableGraph&) = delete;
  ~ExecutableGraph();

  void launch(CUstream stream) const;

 private:
  const std::shared_ptr<CudaDevice> device_;
  mutable Mutex mutex_;  // Guards `executable_`: the driver does not.
  CUgraphExec executable_ = nullptr;
};

struct CudaReplay final : Replay {
  using SingleCall = std::function<void(Launcher&)>;

  std::size_t entries() const override { return pieces.size(); }

  std::vector<std::variant<SingleCall, std::unique_ptr<ExecutableGraph>>> pieces;
};

}  // namespace headrace::driver::cuda
