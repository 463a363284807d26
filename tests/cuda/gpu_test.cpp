// What only CUDA has: native handles, foreign objects, faults. These need a GPU, or the stand-in.

#ifdef HEADRACE_WITH_CUDA

#include "cuda/fixture.hpp"
#include "support/forked_child.hpp"
#include "support/gate.hpp"
#include "support/new_process.hpp"

namespace headrace::test {
namespace {

TEST_F(Cuda, PropertiesComeFromTheDevice) {
  const DeviceProperties listed = devices().at(1);
  EXPECT_EQ(listed.id, "cuda:0");
  EXPECT_EQ(listed.name, context->properties().name);
  EXPECT_EQ(listed.vendor, "NVIDIA");
  EXPECT_GE(std::stod(listed.compute_capability.value()), 5);
  // The stand-in tells of no cache and no bus, and so neither may be guessed.
  EXPECT_EQ(listed.l2_cache_size.has_value(), !stand_in::present());
  EXPECT_EQ(listed.memory_bus_bits.has_value(), !stand_in::present());
  EXPECT_EQ(listed.clock_mhz.has_value(), !stand_in::present());
  EXPECT_EQ(listed.memory_clock_mhz.has_value(), !stand_in::present());
  EXPECT_TRUE(listed.unified_memory.has_value());
  EXPECT_FALSE(listed.instruction_set.has_value());
  EXPECT_NE(listed.driver_version.value(), "");
  EXPECT_EQ(listed.max_block_size.value()[2], 64);
  EXPECT_EQ(listed.warp_size, 32);
  EXPECT_EQ(listed.max_grid_size.value()[1], 65535);
  EXPECT_LT(listed.priority_range.most_urgent, 0);
  EXPECT_GT(listed.free_memory.value(), 0);
  EXPECT_EQ(Context("auto").device(), "cuda:0");
  EXPECT_FAILS(Context("cuda:99"), not_found, "cuda:0");
}

TEST_F(Cuda, NativeStreamsHaveTheirPriorityAndFlagsAndNoContextIsLeftCurrent) {
  const Stream urgent = context->create_stream({.priority = -2, .non_blocking = true});
  urgent.fill(urgent.allocate(4), 1);
  urgent.synchronize();
  CUcontext current = nullptr;
  api().cuCtxGetCurrent(&current);
  EXPECT_EQ(current, nullptr);

  int priority = 0;
  unsigned flags = 0;
  api().cuStreamGetPriority(static_cast<CUstream>(urgent.native_handle()), &priority);
  api().cuStreamGetFlags(static_cast<CUstream>(urgent.native_handle()), &flags);
  EXPECT_EQ(priority, -2);
  EXPECT_EQ(flags, CU_STREAM_NON_BLOCKING);
  EXPECT_EQ(context->legacy_stream().native_handle(), CU_STREAM_LEGACY);
  EXPECT_EQ(context->adopt_stream(CU_STREAM_LEGACY), context->legacy_stream());
}

TEST_F(Cuda, WorkIsIssuedInsideTheCallEvenBehindAnotherStreamsEvent) {
  const Stream other = context->create_stream({.non_blocking = true});
  const Buffer word = stream->allocate(4);
  const DeviceGate gate(*stream);
  stream->fill(word, 1);
  other.wait(stream->record());
  other.launch(increment(), {}, {in_out(word)});
  bool issued = false;
  other.enqueue_native([&](NativeHandle) { issued = true; });
  EXPECT_TRUE(issued);
  EXPECT_FALSE(other.synchronize_for(std::chrono::milliseconds(5)));
  gate.open();
  EXPECT_EQ(other.download<std::uint32_t>(word).get(), Words{2});
}

TEST_F(Cuda, SubmittingDoesNotBlockOnAFullDeviceQueue) {
  const Buffer word = stream->allocate(4);
  stream->fill(word, 0);
  const DeviceGate gate(*stream);
  for (int round = 0; round < 5000; ++round) {
    stream->launch(increment(), {}, {in_out(word)});
    if (round % 2 == 0) stream->signal(Signal(), 1);
  }
  EXPECT_GT(stream->pending(), 7500);
  gate.open();
  EXPECT_EQ(stream->download<std::uint32_t>(word).get(), Words{5000});
}

TEST_F(Cuda, SubmittingDoesNotBlockWhenOneOperationQueuesManyEntries) {
  const Buffer words = stream->allocate(16);
  const DeviceGate gate(*stream);
  // Each is two fills for the driver, and then a marker.
  for (std::uint64_t round = 1; round <= 2000; ++round) {
    stream->fill(words, round);
    stream->signal(Signal(), 1);
  }
  gate.open();
  EXPECT_EQ(stream->download<std::uint64_t>(words).get().back(), 2000);
}

TEST_F(Cuda, GivingBackMemoryAndKernelsDoesNotWaitForARunningKernel) {
  std::optional<Context> earlier("cuda:0");
  std::optional<Kernel> kernel = cuda_kernel("nothing", "() {}");
  kernel->build(*earlier).get();
  earlier->create_stream().allocate(64 << 20);
  earlier->memory_pool().allocate_pinned(4);
  const Buffer word = stream->allocate(4);
  const DeviceGate gate(*stream);
  EXPECT_GE(earlier->memory_pool().trim(), 64 << 20);
  earlier.reset();
  kernel.reset();
  stream->fill(word, 0);
  for (int round = 0; round < 100; ++round) stream->launch(increment(), {}, {in_out(word)});
  gate.open();
  EXPECT_EQ(stream->download<std::uint32_t>(word).get(), Words{100});
}

TEST_F(Cuda, ForeignStreamsAndMemoryJoinInStreamOrder) {
  const Current current(context->native_handle());
  CUstream foreign = nullptr;
  CUdeviceptr address = 0;
  ASSERT_EQ(api().cuStreamCreateWithPriority(&foreign, CU_STREAM_NON_BLOCKING, -1), CUDA_SUCCESS);
  ASSERT_EQ(api().cuMemAlloc(&address, 8), CUDA_SUCCESS);
  api().cuMemsetD32Async(address, 5, 2, foreign);
  {
    const Context adopted = Context::adopt(DeviceKind::cuda, context->native_handle());
    const Stream joined = adopted.adopt_stream(foreign);
    EXPECT_EQ(joined.priority(), -1);
    EXPECT_TRUE(joined.non_blocking());
    const Buffer words = adopted.wrap_memory(reinterpret_cast<void*>(address), 8);
    joined.launch(increment(), {}, {in_out(words)});
    joined.enqueue_native(
        [&](NativeHandle handle) {
          api().cuMemsetD32Async(address + 4, 9, 1, static_cast<CUstream>(handle));
        },
        {.writes = {words}});
    EXPECT_EQ(joined.download<std::uint32_t>(words).get(), (Words{6, 9}));
    joined.synchronize();
  }
  EXPECT_EQ(api().cuStreamDestroy(foreign), CUDA_SUCCESS);
  EXPECT_EQ(api().cuMemFree(address), CUDA_SUCCESS);
}

TEST_F(Cuda, AContextOtherThanThePrimaryOneCanBeAdopted) {
  const auto create = reinterpret_cast<PFN_cuCtxCreate_v3020>(api().find("cuCtxCreate", 3020));
  CUcontext foreign = nullptr;
  CUdevice device = 0;
  api().cuDeviceGet(&device, 0);
  ASSERT_EQ(create(&foreign, 0, device), CUDA_SUCCESS);
  api().cuCtxPopCurrent(&foreign);
  const Context adopted = Context::adopt(DeviceKind::cuda, foreign);
  EXPECT_EQ(adopted.native_handle(), foreign);
  EXPECT_FAILS(adopted.adopt_stream(stream->native_handle()), invalid_argument,
               "another CUDA context");

  const Stream there = adopted.create_stream();
  const Buffer theirs = there.allocate(4);
  const Buffer ours = stream->allocate(4);
  there.fill(theirs, 41);
  there.launch(increment(), {}, {in_out(theirs)});
  stream->wait(there.record());
  stream->copy(ours, theirs);
  EXPECT_EQ(stream->download<std::uint32_t>(ours).get(), Words{42});
}

TEST_F(Cuda, MemoryOfTheWrongKindIsRefusedAtTheCall) {
  int plain = 0;
  const Stream host = default_context().create_stream();
  EXPECT_FAILS(context->wrap_memory(&plain, 4), invalid_argument, "not CUDA memory");
  EXPECT_FAILS(stream->fill(host.allocate(4), 1), invalid_argument, "cuda:0", "cpu");
  EXPECT_FAILS(host.fill(stream->allocate(4), 1), invalid_argument, "cuda:0", "cpu");
  EXPECT_FAILS(stream->allocate(4).host_span<int>(), invalid_argument, "download");
  EXPECT_FAILS(stream->launch(increment(), {.grid = {1, 70'000}}), invalid_argument, "65535");
}

TEST_F(Cuda, ABuildErrorFailsOnlyItsStreamAndCarriesTheLog) {
  const Kernel broken = cuda_kernel("broken", "() { undeclared(); }");
  stream->launch(broken, {});
  EXPECT_FAILS(stream->synchronize(), build_failed, "broken.cu(1)", "undeclared");
  EXPECT_FAILS(Kernel("absent", {.cuda = "__global__ void other() {}"}).build(*context).get(),
               build_failed, "extern \"C\"");
  stream->clear_error();
  stream->launch(increment(), {});
  EXPECT_FAILS(stream->synchronize(), invalid_argument, "takes 1 arguments, got 0");
}

TEST_F(Cuda, AKernelMayUseAllOfTheSharedMemory) {
  const Kernel kernel = cuda_kernel("use_shared", R"((unsigned* out, unsigned last) {
      extern __shared__ volatile unsigned shared[];
      shared[last] = 7;
      *out = shared[last];
    })");
  const std::size_t bytes = context->properties().shared_memory_per_block.value();
  const Buffer word = stream->allocate(4);
  stream->launch(kernel, {.shared_bytes = bytes},
                 {out(word), static_cast<unsigned>(bytes / 4 - 1)});
  EXPECT_EQ(stream->download<std::uint32_t>(word).get(), Words{7});
}

using CudaDeathTest = Cuda;

TEST_F(CudaDeathTest, AFaultFailsEverythingPendingOnTheDeviceAndNothingElse) {
  const auto fault = [&] {
    const Stream parked = Context("cuda:0").create_stream({.non_blocking = true});
    const Stream host = default_context().create_stream();
    const Signal after;
    parked.wait(Signal(), 1);
    stream->launch(cuda_kernel("fault", "() { __trap(); }"), {});
    stream->signal(after, 1);
    host.wait(stream->record());
    EXPECT_FAILS(after.wait(1), device_lost, "cuda:0");
    EXPECT_FAILS(parked.synchronize(), device_lost);
    EXPECT_FAILS(host.synchronize(), device_lost);
    stream->clear_error();
    EXPECT_FAILS(stream->synchronize(), device_lost);
    EXPECT_FAILS(context->create_stream(), device_lost);
    host.clear_error();
    host.fill(host.allocate(4), 1);
    host.synchronize();
  };
  EXPECT_IN_NEW_PROCESS(fault);
}

TEST_F(CudaDeathTest, ExitDoesNotWaitForQueuedWork) {
  const auto leave_work = [&] {
    const Buffer word = stream->allocate(4);
    stream->fill(word, 0);
    for (int round = 0; round < 20'000; ++round) stream->launch(increment(), {}, {in_out(word)});
    stream->wait_value(word, -1, WaitCondition::equal);
  };
  EXPECT_IN_NEW_PROCESS(leave_work);
}

#ifndef _WIN32
TEST_F(Cuda, AForkedChildGetsAClearErrorAndAWorkingCpu) {
#ifdef HEADRACE_SANITIZED
  GTEST_SKIP() << "the sanitizers do not survive a fork of several threads";
#endif
  const Buffer word = stream->allocate(4);
  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_FAILS(stream->fill(word, 1), unavailable, "forked");
    EXPECT_FAILS(Context("cuda:0"), not_found, "forked");
    const Stream host = Context("auto").create_stream();
    const Buffer large = host.allocate(1 << 20);
    host.fill(large, 3);
    EXPECT_EQ(host.download<int>(large).get().back(), 3);
  }));
}
#endif

}  // namespace
}  // namespace headrace::test

#endif
