#ifdef HEADRACE_WITH_CUDA

#include "driver/cuda/capture.hpp"

#include <exception>
#include <mutex>

namespace headrace::driver::cuda {
namespace {

class CudaReplay final : public Replay {
 public:
  CudaReplay(std::shared_ptr<CudaDevice> device, CUgraph graph) : device_(std::move(device)) {
    device_->check(device_->api.cuGraphInstantiateWithFlags(&executable_, graph, 0),
                   "instantiate a CUDA graph");
  }
  ~CudaReplay() override {
    device_->quietly([this] { device_->api.cuGraphExecDestroy(executable_); });
  }

  void launch(CUstream stream) const {
    const CudaDevice::Scope scope(*device_);
    const std::lock_guard lock(mutex_);
    device_->check(device_->api.cuGraphLaunch(executable_, stream), "launch a CUDA graph");
  }

 private:
  const std::shared_ptr<CudaDevice> device_;
  mutable std::mutex mutex_;  // Guards `executable_`: the driver does not.
  CUgraphExec executable_ = nullptr;
};

}  // namespace

// On a stream of its own, which no other thread can query, and which the legacy stream ignores.
std::unique_ptr<Replay> CudaDevice::capture(const std::function<void(Queue&)>& work) {
  const Scope scope(*this);
  const std::unique_ptr<Queue> queue = create_queue({.non_blocking = true, .name = "capture"});
  auto* const stream = static_cast<CUstream>(queue->native_handle());
  check(api.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "begin a capture");
  std::exception_ptr failure;
  try {
    work(*queue);
  } catch (...) {
    failure = std::current_exception();  // The capture must be ended all the same.
  }
  CUgraph captured = nullptr;
  const CUresult ended = api.cuStreamEndCapture(stream, &captured);
  const std::unique_ptr<CUgraph_st, PFN_cuGraphDestroy_v10000> graph(captured, api.cuGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check(ended, "end a capture");
  return std::make_unique<CudaReplay>(std::static_pointer_cast<CudaDevice>(shared_from_this()),
                                      captured);
}

void replay(CUstream stream, const Replay& replay) {
  static_cast<const CudaReplay&>(replay).launch(stream);
}

}  // namespace headrace::driver::cuda

#endif
