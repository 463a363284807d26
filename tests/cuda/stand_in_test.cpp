// The stand-in itself: a test that passes on it means something only if it catches what it claims.

#ifdef HEADRACE_WITH_CUDA

#include <atomic>
#include <cmath>
#include <numeric>
#include <thread>

#include "cuda/fixture.hpp"
#include "driver/registry.hpp"
#include "support/gate.hpp"
#include "support/new_process.hpp"

namespace headrace::test {
namespace {

class StandIn : public CudaOnStandIn {
 protected:
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    CudaOnStandIn::SetUp();
    if (IsSkipped()) return;
    current.emplace(context->native_handle());
    raw = new_stream();
    api().cuMemAlloc(&memory, 1024);
    flag = context->memory_pool().allocate_pinned(4);
    flag.store_value(0);
  }
  static CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUstream made = nullptr;
    api().cuStreamCreateWithPriority(&made, flags, 0);
    return made;
  }
  /// Until `flag` is 1.
  void park(CUstream parked) const {
    DRIVER(cuStreamWaitValue32, 11070)(parked, address_of(flag), 1, CU_STREAM_WAIT_VALUE_GEQ);
  }
  static CUdeviceptr address_of(const Buffer& buffer) {
    return reinterpret_cast<CUdeviceptr>(buffer.native_handle());
  }
  /// Runs a body with `float* x` over 64 values, which start as their own indices.
  std::vector<float> run(const std::string& body) const {
    std::vector<float> values(64);
    std::iota(values.begin(), values.end(), 0.0F);
    const Buffer buffer = stream->allocate(64 * sizeof(float));
    stream->upload(buffer, values);
    stream->launch(cuda_kernel("test", "(float* x) { const int t = threadIdx.x;\n" + body + "}"),
                   {.block = {64}}, {in_out(buffer)});
    return stream->download<float>(buffer).get();
  }

  std::optional<Current> current;
  CUstream raw = nullptr;
  CUdeviceptr memory = 0;
  Buffer flag;
};
using StandInDeathTest = StandIn;

TEST_F(StandIn, ServesOnlyWhatTheVersionHas) {
  EXPECT_EQ(api().find("cuAbsent"), nullptr);
  EXPECT_EQ(api().find("cuFuncGetParamInfo", 12000), nullptr);
  EXPECT_NE(api().find("cuCtxGetDevice", 12000), api().find("cuCtxGetDevice", 13000));
  const stand_in::Switch older("version=12000");
  EXPECT_EQ(api().find("cuFuncGetParamInfo", 12040), nullptr);
}

TEST_F(StandIn, StartsMemoryAsGarbageAndReadsPinnedMemoryLate) {
  float value = 0;
  const auto read = [&] {
    api().cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(&value), memory, 4, raw);
  };
  read();
  EXPECT_TRUE(std::isnan(value));
  const Buffer source = context->memory_pool().allocate_pinned(4);
  park(raw);
  api().cuMemcpyAsync(memory, address_of(source), 4, raw);
  source.host_span<float>()[0] = 5;
  flag.store_value(1);
  read();
  EXPECT_EQ(value, 5);
}

TEST_F(StandIn, OrdersTheLegacyStreamAgainstBlockingStreamsOnly) {
  park(new_stream(CU_STREAM_DEFAULT));
  api().cuMemsetD8Async(memory, 0, 1, CU_STREAM_LEGACY);
  api().cuMemsetD8Async(memory + 1, 0, 1, raw);
  api().cuStreamSynchronize(raw);
  EXPECT_EQ(api().cuStreamQuery(CU_STREAM_LEGACY), CUDA_ERROR_NOT_READY);
  flag.store_value(1);
  EXPECT_EQ(api().cuStreamSynchronize(CU_STREAM_LEGACY), CUDA_SUCCESS);
}

TEST_F(StandIn, ShufflesWithinWarpsAndShowsAMissingBarrier) {
  const std::vector<float> sums =
      run("for (int flip = 16; flip > 0; flip /= 2) x[t] += __shfl_xor_sync(~0u, x[t], flip);");
  EXPECT_EQ(sums.front(), 496);
  EXPECT_EQ(sums.back(), 1520);
  const auto reverse = [&](const std::string& barrier) {
    return run("__shared__ float all[64]; all[t] = x[t];" + barrier + "x[t] = all[63 - t];");
  };
  EXPECT_EQ(reverse("__syncthreads();").front(), 63);
  const std::vector<float> raced = reverse("");
  EXPECT_TRUE(std::isnan(raced.front() + raced.back()));
}

TEST_F(StandIn, RuinsACaptureThatAllocates) {
  CUgraph graph = nullptr;
  CUdeviceptr more = 0;
  DRIVER(cuStreamBeginCapture, 10010)(raw, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  EXPECT_EQ(api().cuMemAlloc(&more, 4), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(DRIVER(cuStreamEndCapture, 10000)(raw, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(StandIn, HoldsOtherThreadsToTheRulesOfACapture) {
  const auto survives = [&](CUstreamCaptureMode mode, CUstreamCaptureMode other, auto call) {
    DRIVER(cuStreamBeginCapture, 10010)(raw, mode);
    CUresult result = CUDA_SUCCESS;
    std::thread([&] {
      const Current theirs(context->native_handle());
      api().cuThreadExchangeStreamCaptureMode(&other);
      result = call();
    }).join();
    CUgraph graph = nullptr;
    EXPECT_EQ(DRIVER(cuStreamEndCapture, 10000)(raw, &graph) == CUDA_SUCCESS,
              result == CUDA_SUCCESS);
    return result == CUDA_SUCCESS;
  };
  const auto query = [idle = new_stream()] { return api().cuStreamQuery(idle); };
  const auto global = CU_STREAM_CAPTURE_MODE_GLOBAL, relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
  EXPECT_FALSE(survives(global, global, query));
  EXPECT_TRUE(survives(global, relaxed, query));
  EXPECT_TRUE(survives(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, global, query));
  EXPECT_FALSE(survives(relaxed, relaxed, DRIVER(cuCtxSynchronize, 2000)));
}

/// [1 2 3; 4 5 6] x [1 0; 0 1; 1 1] + [10 20], in memory of its own.
class SmallProduct {
 public:
  SmallProduct(const Stream& stream, Precision precision = Precision::full)
      : device(driver::open_device("cuda:0")),
        stream_(stream),
        buffer_(stream.allocate(256 + device->library_workspace())),
        memory_(device->wrap(buffer_.native_handle(), buffer_.size())),
        product_(device->prepare_gemm({.m = 2,
                                       .n = 2,
                                       .k = 3,
                                       .a = {false, 3},
                                       .b = {false, 2},
                                       .bias = true,
                                       .precision = precision})) {
    stream.upload(buffer_, std::vector<float>{1 + 0x1p-12F, 2, 3, 4, 5, 6, 0, 0,  //
                                              1, 0, 0, 1, 1, 1, 0, 0, 10, 20});
    stream.synchronize();
  }
  void queue_on(driver::Launcher& queue, std::size_t bias_offset = 64) const {
    const auto at = [&](std::size_t offset) { return driver::Region{memory_.get(), offset, 0}; };
    queue.multiply(*product_, {at(0), at(32), at(bias_offset), {}, at(128), at(256)});
  }
  std::vector<float> result(driver::Queue& queue) const {
    queue.synchronize();
    return stream_.download<float>(buffer_.slice(128, 16)).get();
  }

  const std::shared_ptr<driver::Device> device;
  const std::unique_ptr<driver::Queue> own_queue = device->create_queue({.non_blocking = true});

 private:
  const Stream stream_;
  const Buffer buffer_;
  const std::shared_ptr<driver::Memory> memory_;
  const std::unique_ptr<driver::LibraryKernel> product_;
};

TEST_F(StandIn, MultipliesAtThePrecisionAskedForAndInAReplay) {
  const SmallProduct full(*stream);
  driver::Queue& queue = *full.own_queue;
  const auto replay =
      full.device->make_replay([&](driver::Launcher& launcher) { full.queue_on(launcher); });
  EXPECT_TRUE(std::isnan(full.result(queue).front()));
  queue.replay(*replay);
  EXPECT_EQ(full.result(queue), (std::vector<float>{14 + 0x1p-12F, 25, 20, 31}));

  const SmallProduct rounded(*stream, Precision::tf32);
  const stand_in::Switch wrong("cublas_wrong");
  rounded.queue_on(queue);
  EXPECT_EQ(rounded.result(queue), (std::vector<float>{14, 25, 20, 32}));
  const stand_in::Switch declining("cublas_declines");
  EXPECT_EQ(full.device->prepare_gemm({.m = 1, .n = 1, .k = 1, .a = {false, 1}, .b = {false, 1}}),
            nullptr);
}

TEST_F(StandInDeathTest, HoldsProductsToTheirPromises) {
  const SmallProduct product(*stream);
  EXPECT_DEATH(product.queue_on(*product.own_queue, 68), "not aligned to the 16 bytes");
  const auto share_workspace = [&] {
    park(static_cast<CUstream>(product.own_queue->native_handle()));
    product.queue_on(*product.own_queue);
    product.queue_on(*product.device->create_queue({.non_blocking = true}));
  };
  EXPECT_DEATH(share_workspace(), "one cuBLASLt workspace");
}

TEST_F(StandInDeathTest, CanLackCublas) {
  const auto prepare = [&] {
    const stand_in::Switch missing("no_cublas");
    EXPECT_FAILS(SmallProduct(*stream), unavailable, "libcublasLt");
  };
  EXPECT_IN_NEW_PROCESS(prepare);
}

TEST_F(StandInDeathTest, CatchesBrokenRulesOfTheDriver) {
  EXPECT_DEATH(static_cast<void>(*reinterpret_cast<volatile int*>(memory) == 0), "");
  EXPECT_DEATH((current.reset(), api().cuStreamQuery(raw)), "no current context");
  EXPECT_DEATH((current.emplace(Context("cuda:1").native_handle()), api().cuStreamQuery(raw)),
               "another context");
  EXPECT_DEATH((api().cuStreamDestroy(raw), api().cuStreamQuery(raw)), "not a live stream");
  EXPECT_DEATH(api().cuMemsetD8Async(memory, 0, 1025, raw), "overrun");
  const auto call_in_callback = [&] {
    DRIVER(cuLaunchHostFunc, 10000)(raw, [](void*) { api().cuInit(0); }, nullptr);
    api().cuStreamSynchronize(raw);
  };
  EXPECT_DEATH(call_in_callback(), "from a callback");
  const auto free_early = [&] {
    park(raw);
    api().cuMemsetD8Async(memory, 0, 1, raw);
    api().cuMemFree(memory);
    flag.store_value(1);
    api().cuStreamSynchronize(raw);
  };
  EXPECT_DEATH(free_early(), "after it was freed");
  const auto use_early = [&] {
    park(raw);
    DRIVER(cuMemAllocAsync, 11020)(&memory, 4, raw);
    api().cuMemsetD8Async(memory, 0, 1, CU_STREAM_LEGACY);
    api().cuStreamSynchronize(CU_STREAM_LEGACY);
  };
  EXPECT_DEATH(use_early(), "outside its time in the pool");
}

TEST_F(StandInDeathTest, CatchesBrokenRulesOfKernels) {
  EXPECT_DEATH(run("x[0] = reinterpret_cast<float4*>(x + 1)->y;"), "misaligned access at line 2");
  EXPECT_DEATH(run("__shared__ float few[63]; few[t] = 1; x[t] = few[0];"), "outside its array");
  EXPECT_DEATH(run("if (t < 32) __syncthreads();\nelse __syncthreads();"), "two barriers");
  EXPECT_DEATH(run("if (t < 5) x[t] = __shfl_xor_sync(~0u, x[t], 1); __syncthreads();"), "mask");
}

TEST_F(StandInDeathTest, ReportsTheDeadlocksOfItsHarshestMode) {
  const auto when_parked = [&](const std::function<void()>& call) {
    const stand_in::Switch harsh("harsh");
    const stand_in::Switch impatient("patience=1");
    park(raw);
    call();
  };
  const auto write_from_another_stream = [&] {
    api().cuStreamWriteValue32(CU_STREAM_LEGACY, address_of(flag), 1, 0);
    api().cuStreamSynchronize(raw);
  };
  const auto overfill = [&] {
    for (int entry = 0; entry < 256; ++entry) api().cuMemsetD8Async(memory, 0, 1, raw);
  };
  EXPECT_DEATH(when_parked(write_from_another_stream), "deadlock: cuStreamSynchronize");
  EXPECT_DEATH(when_parked(overfill), "deadlock: .* room");
  EXPECT_DEATH(when_parked([&] { api().cuMemFree(memory); }), "deadlock: cuMemFree");
}

TEST_F(StandInDeathTest, AfterAFaultSkipsHostFunctionsButDeliversCallbacks) {
  const auto fault = [&] {
    static std::atomic<int> seen = 0;
    const stand_in::Switch next_kernel("fault=1");
    const Stream adopted = context->adopt_stream(raw);
    const Buffer word = adopted.allocate(4);
    park(raw);
    adopted.launch(increment(), {}, {in_out(word)});
    DRIVER(cuLaunchHostFunc, 10000)(raw, [](void*) { seen += 1; }, nullptr);
    DRIVER(cuStreamAddCallback, 5000)
    (raw, [](CUstream, CUresult status, void*) { seen += status; }, nullptr, 0);
    flag.store_value(1);
    EXPECT_TRUE(eventually([] { return seen >= CUDA_ERROR_ILLEGAL_ADDRESS; }));
    EXPECT_EQ(seen, CUDA_ERROR_ILLEGAL_ADDRESS);
  };
  EXPECT_IN_NEW_PROCESS(fault);
}

}  // namespace
}  // namespace headrace::test

#endif
