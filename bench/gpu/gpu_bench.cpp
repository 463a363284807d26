// Headrace's streams and pool beside the raw CUDA driver, on the first GPU.

#ifdef HEADRACE_WITH_CUDA

#include <array>
#include <cstdio>
#include <stdexcept>
#include <thread>

#include "driver/cuda/api.hpp"
#include "driver/cuda/nvrtc.hpp"
#include "headrace/context.hpp"
#include "streams/allocation_pattern.hpp"
#include "streams/rounds.hpp"

namespace {

using hr::bench::AllocationPattern;
using hr::bench::compare;
using hr::driver::cuda::api;

constexpr const char* source = R"(
  extern "C" __global__ void add(const float* x, float* y, unsigned count) {
    if (threadIdx.x < count) y[threadIdx.x] += x[threadIdx.x];
  })";
constexpr unsigned count = 32;

void check(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error(api().describe(result));
}

template <class Function>
Function find(const char* name) {
  return reinterpret_cast<Function>(api().find(name));
}

/// The same kernel and buffers, reached both ways.
class Bench {
 public:
  Bench() {
    // As in any program that also uses CUDA directly.
    check(api().cuCtxPushCurrent(static_cast<CUcontext>(context_.native_handle())));
    for (CUstream& raw : raw_) {
      check(api().cuStreamCreateWithPriority(&raw, CU_STREAM_NON_BLOCKING, 0));
    }
    const int architecture =
        static_cast<int>(std::lround(10 * std::stod(*context_.properties().compute_capability)));
    const std::string image =
        hr::driver::cuda::compile({"add", source, {}, architecture, api().version / 1000}).image;
    CUmodule module = nullptr;
    check(api().cuModuleLoadData(&module, image.data()));
    check(api().cuModuleGetFunction(&function_, module, "add"));
    kernel_.build(context_).get();
    streams_[0].fill(x_, 1.0F);
    streams_[0].fill(y_, 0.0F);
    streams_[0].synchronize();
    std::printf("%s, driver for CUDA %s\n", context_.properties().name.c_str(),
                api().version_text().c_str());
  }

  void launches() {
    constexpr std::size_t launches = 20'000;
    const auto ours = [&] {
      for (std::size_t index = 0; index < launches; ++index) launch(0);
      streams_[0].synchronize();
    };
    const auto raw = [&] {
      for (std::size_t index = 0; index < launches; ++index) launch_raw(0);
      check(api().cuStreamSynchronize(raw_[0]));
    };
    compare("Launch 20,000 small kernels, then wait", launches,
            {{"cuLaunchKernel", raw},
             {"Headrace", ours},
             {"Headrace, on a thread with no current context", [&] { std::jthread{ours}; }}});
  }

  void round_trips() {
    constexpr std::size_t trips = 2000;
    const auto ours = [&] {
      for (std::size_t index = 0; index < trips; ++index) {
        launch(0);
        streams_[0].synchronize();
      }
    };
    const auto raw = [&] {
      for (std::size_t index = 0; index < trips; ++index) {
        launch_raw(0);
        check(api().cuStreamSynchronize(raw_[0]));
      }
    };
    compare("Launch one and wait", trips, {{"cuStreamSynchronize", raw}, {"Headrace", ours}});
  }

  void hand_overs() {
    constexpr std::size_t turns = 2000;
    CUevent event = nullptr;
    check(api().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    const auto raw = [&] {
      for (std::size_t turn = 0; turn < turns; ++turn) {
        launch_raw(turn % 2);
        check(api().cuEventRecord(event, raw_[turn % 2]));
        check(api().cuStreamWaitEvent(raw_[1 - turn % 2], event, 0));
      }
      for (CUstream stream : raw_) check(api().cuStreamSynchronize(stream));
    };
    const auto by_event = [&] {
      for (std::size_t turn = 0; turn < turns; ++turn) {
        launch(turn % 2);
        streams_[1 - turn % 2].wait(streams_[turn % 2].record({.timing = false}));
      }
      context_.synchronize();
    };
    const hr::Buffer flag = streams_[0].allocate(8);
    std::uint64_t tick = 0;
    flag.store_value(tick);
    const auto by_value = [&] {
      for (std::size_t turn = 0; turn < turns; ++turn) {
        launch(turn % 2);
        streams_[turn % 2].write_value(flag, ++tick);
        streams_[1 - turn % 2].wait_value(flag, tick);
      }
      context_.synchronize();
    };
    compare("Launch, then hand over to another stream", turns,
            {{"cuEventRecord and cuStreamWaitEvent", raw},
             {"Headrace, by event", by_event},
             {"Headrace, by write_value and wait_value", by_value}});
  }

  void allocations() {
    const auto allocate = find<PFN_cuMemAllocAsync_v11020>("cuMemAllocAsync");
    const auto free = find<PFN_cuMemFreeAsync_v11020>("cuMemFreeAsync");
    CUmemoryPool pool = nullptr;
    cuuint64_t keep_everything = ~cuuint64_t{0};
    check(find<PFN_cuDeviceGetDefaultMemPool_v11020>("cuDeviceGetDefaultMemPool")(&pool, 0));
    check(find<PFN_cuMemPoolSetAttribute_v11020>("cuMemPoolSetAttribute")(
        pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_everything));

    const AllocationPattern pattern(50'000);
    std::array<CUdeviceptr, AllocationPattern::slots> addresses = {};
    std::array<hr::Buffer, AllocationPattern::slots> buffers;
    const auto raw = [&] {
      for (const auto& [slot, bytes] : pattern.steps) {
        if (addresses[slot] != 0) check(free(addresses[slot], raw_[0]));
        check(allocate(&addresses[slot], bytes, raw_[0]));
      }
      check(api().cuStreamSynchronize(raw_[0]));
    };
    const auto ours = [&] {
      for (const auto& [slot, bytes] : pattern.steps) {
        buffers[slot] = {};
        buffers[slot] = streams_[0].allocate(bytes);
      }
    };
    compare("Allocate and free, 4 KiB to 4 MiB", pattern.steps.size(),
            {{"cuMemAllocAsync", raw}, {"Headrace", ours}});
  }

 private:
  void launch(std::size_t lane) {
    streams_[lane].launch(kernel_, {.block = {count}}, {hr::in(x_), hr::in_out(y_), count});
  }
  void launch_raw(std::size_t lane) {
    check(api().cuLaunchKernel(function_, 1, 1, 1, count, 1, 1, 0, raw_[lane],
                               raw_arguments_.data(), nullptr));
  }

  const hr::Context context_{"cuda:0"};
  const std::array<hr::Stream, 2> streams_ = {context_.create_stream({.non_blocking = true}),
                                              context_.create_stream({.non_blocking = true})};
  const hr::Kernel kernel_{"add", {.cuda = source}};
  const hr::Buffer x_ = streams_[0].allocate(count * sizeof(float));
  const hr::Buffer y_ = streams_[0].allocate(count * sizeof(float));

  std::array<CUstream, 2> raw_ = {};
  CUfunction function_ = nullptr;
  void* raw_x_ = x_.native_handle();
  void* raw_y_ = y_.native_handle();
  unsigned raw_count_ = count;
  std::array<void*, 3> raw_arguments_ = {&raw_x_, &raw_y_, &raw_count_};
};

}  // namespace

int main() try {
  Bench bench;
  bench.launches();
  bench.round_trips();
  bench.hand_overs();
  bench.allocations();
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpu_bench: %s\n", error.what());
  return 1;
}

#endif
