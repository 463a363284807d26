#include "driver/cuda/cuda_driver.hpp"

#include "base/locks.hpp"
#include "platform/library.hpp"
#include "platform/process.hpp"
#include "platform/vendor_files.hpp"

bool headrace::driver::has_nvidia_driver() {
  return static_cast<bool>(platform::Library::open(platform::cuda_driver_file));
}

#ifdef HEADRACE_WITH_CUDA

#include <atomic>
#include <mutex>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "driver/cuda/cuda_device.hpp"
#include "driver/cuda/nvrtc.hpp"
#include "driver/graph_needs.hpp"
#include "driver/refusals.hpp"

namespace headrace::driver {
namespace {

using cuda::CudaDevice;

class CudaDriver final : public Driver {
 public:
  DriverStatus status() override {
    if (!api_.problem.empty()) return {DeviceKind::cuda, false, api_.problem};
    if (generation_ != process_generation())
      return status_in_forked_child(DeviceKind::cuda, "CUDA");
    return {DeviceKind::cuda, true,
            fmt::format("driver for CUDA {}, {}, {}", api_.version_text(),
                        counted(api_.device_count, "device"),
                        cuda::describe_compiler(api_.version / 1000, cuda::architecture_of(0)))};
  }

  std::size_t device_count() override {
    return api_.problem.empty() && generation_ == process_generation() ? api_.device_count : 0;
  }

  // Only compiling shows that NVRTC is whole. A failure is not remembered, since it can be mended.
  std::string objection_to_graphs(std::size_t index) override try {
    const int ordinal = static_cast<int>(index);
    if (!compiles_[index]) {
      cuda::compile({.name = "probe",
                     .source = R"(extern "C" __global__ void probe(int* x) { *x = 1; })",
                     .architecture = cuda::architecture_of(ordinal),
                     .driver_major = api_.version / 1000});
      compiles_[index] = true;
    }
    return unmet_graph_needs(cuda::query_properties(ordinal));
  } catch (const Error& error) {
    return error.what();
  }

  // Free memory and the priority range can be read only from a context. One is borrowed, since
  // keeping it would take hundreds of megabytes on every GPU.
  DeviceProperties describe(std::size_t index) override {
    const int ordinal = static_cast<int>(index);
    const cuda::BesideCaptures beside(api_);
    DeviceProperties properties = cuda::query_properties(ordinal);
    CUcontext context = nullptr;
    if (api_.cuDevicePrimaryCtxRetain(&context, handle_of(ordinal)) != CUDA_SUCCESS) {
      return properties;
    }
    if (api_.cuCtxPushCurrent(context) == CUDA_SUCCESS) {
      std::size_t free = 0;
      std::size_t total = 0;
      if (api_.cuMemGetInfo(&free, &total) == CUDA_SUCCESS) properties.free_memory = free;
      PriorityRange& range = properties.priority_range;
      api_.cuCtxGetStreamPriorityRange(&range.least_urgent, &range.most_urgent);
      api_.cuCtxPopCurrent(&context);
    }
    api_.cuDevicePrimaryCtxRelease(handle_of(ordinal));
    return properties;
  }

  // The primary context is the one that the CUDA runtime, and so PyTorch, works in. It is kept for
  // the life of the process.
  std::shared_ptr<Device> open(std::size_t index) override {
    const std::lock_guard guard(mutex_);
    std::shared_ptr<CudaDevice>& device = primaries_[index];
    if (device) return device;
    const cuda::BesideCaptures beside(api_);
    const int ordinal = static_cast<int>(index);
    CUcontext context = nullptr;
    const CUresult result = api_.cuDevicePrimaryCtxRetain(&context, handle_of(ordinal));
    if (result != CUDA_SUCCESS) {
      fail(ErrorCode::unavailable, "cuda:{} could not be opened: {}", index, api_.describe(result));
    }
    auto opened = std::make_shared<CudaDevice>(ordinal, context, false);
    for (const std::shared_ptr<CudaDevice>& peer : primaries_) {
      if (!peer) continue;
      opened->reach(*peer);
      peer->reach(*opened);
    }
    device = std::move(opened);
    return device;
  }

  std::shared_ptr<Device> adopt(NativeHandle handle) override {
    auto* const context = static_cast<CUcontext>(handle);
    CUdevice device = 0;
    CUresult result = api_.cuCtxPushCurrent(context);
    if (result == CUDA_SUCCESS) {
      result = api_.cuCtxGetDevice(&device);
      CUcontext popped = nullptr;
      api_.cuCtxPopCurrent(&popped);
    }
    if (result != CUDA_SUCCESS) reject("Context::adopt: {}", api_.describe(result));
    int ordinal = 0;
    while (ordinal + 1 < api_.device_count && handle_of(ordinal) != device) ++ordinal;

    unsigned flags = 0;
    int primary_is_active = 0;
    api_.cuDevicePrimaryCtxGetState(device, &flags, &primary_is_active);
    if (primary_is_active != 0) {
      std::shared_ptr<Device> primary = open(ordinal);
      if (primary->native_handle() == context) return primary;
    }
    return std::make_shared<CudaDevice>(ordinal, context, true);
  }

 private:
  CUdevice handle_of(int ordinal) const {
    CUdevice device = 0;
    api_.cuDeviceGet(&device, ordinal);
    return device;
  }

  const cuda::Api& api_ = cuda::api();
  const std::uint32_t generation_ = process_generation();
  std::vector<std::atomic<bool>> compiles_ = std::vector<std::atomic<bool>>(api_.device_count);
  Mutex mutex_;  // Guards `primaries_`.
  std::vector<std::shared_ptr<CudaDevice>> primaries_{static_cast<std::size_t>(api_.device_count)};
};

}  // namespace

Driver& cuda_driver() {
  return made_once([] { return CudaDriver(); });
}

bool cuda_seems_usable() {
  // CUDA stops at the first entry that names no GPU.
  const std::optional<std::string> visible = platform::environment_variable("CUDA_VISIBLE_DEVICES");
  if (visible && (visible->empty() || visible->starts_with('-'))) return false;
  const cuda::Api unstarted = cuda::open_api(platform::cuda_driver_file);
  return unstarted.problem.empty() && cuda::has_compiler(unstarted.version / 1000);
}

}  // namespace headrace::driver

#else

bool headrace::driver::cuda_seems_usable() { return false; }

headrace::driver::Driver& headrace::driver::cuda_driver() {
  return made_once([] {
    return UnbuiltDriver(DeviceKind::cuda,
                         "this build has no CUDA driver; build Headrace where the headers of CUDA "
                         "12 or later are installed, with CUDA_HOME naming their folder");
  });
}

#endif
