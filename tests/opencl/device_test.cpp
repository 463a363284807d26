// Finding OpenCL devices, sharing them with other code, and losing them.

#ifdef HEADRACE_WITH_OPENCL

#include <algorithm>
#include <filesystem>
#include <random>

#include "opencl/fixture.hpp"
#include "support/forked_child.hpp"
#include "support/gate.hpp"
#include "support/new_process.hpp"
#include "support/system.hpp"

namespace headrace::test {
namespace {

using driver::opencl::load_api;

Owned<cl_context> foreign_context(cl_uint devices) {
  return Owned<cl_context>(
      api().clCreateContext(nullptr, devices, api().devices.data(), nullptr, nullptr, nullptr));
}

Owned<cl_command_queue> foreign_queue(NativeHandle context, cl_command_queue_properties flags = 0) {
  return Owned<cl_command_queue>(api().clCreateCommandQueue(static_cast<cl_context>(context),
                                                            api().devices.front(), flags, nullptr));
}

Owned<cl_mem> foreign_buffer(NativeHandle context, std::size_t bytes) {
  return Owned<cl_mem>(api().clCreateBuffer(static_cast<cl_context>(context), CL_MEM_READ_WRITE,
                                            bytes, nullptr, nullptr));
}

void fill(NativeHandle queue, NativeHandle buffer, std::size_t offset, std::size_t bytes,
          cl_uint value) {
  EXPECT_EQ(
      api().clEnqueueFillBuffer(static_cast<cl_command_queue>(queue), static_cast<cl_mem>(buffer),
                                &value, sizeof(value), offset, bytes, 0, nullptr, nullptr),
      CL_SUCCESS);
}

TEST(OpenclLoading, AMissingOrOldLoaderSaysWhatToInstall) {
  if (!test::on_linux) GTEST_SKIP() << "it names the libraries and the packages of Linux";
  EXPECT_TRUE(mentions(load_api("libabsent.so.1").problem, {"libabsent.so.1", "ocl-icd"}));
  EXPECT_TRUE(mentions(load_api("libm.so.6").problem, {"lacks clGetPlatformIDs", "1.2"}));
}

// Without this, a driver that found nothing would only have every other test skipped.
TEST(OpenclLoading, BothPoclDevicesAreFoundAndAutoTakesNeither) {
  if (!std::filesystem::exists("/etc/OpenCL/vendors/pocl.icd") || !std::getenv("POCL_DEVICES")) {
    GTEST_SKIP() << "it needs PoCL, set up as ctest does";
  }
  std::vector<DeviceProperties> pocl = devices();
  std::erase_if(pocl, [](const auto& device) { return !device.name.starts_with("pthread"); });
  ASSERT_EQ(pocl.size(), 2);
  for (const DeviceProperties& device : pocl) {
    EXPECT_NE(Context("auto").device(), device.id);
    EXPECT_EQ(Context(device.id).properties().name, device.name);
    EXPECT_EQ(device.kind, DeviceKind::opencl);
    EXPECT_EQ(device.max_threads_per_block, 256);
    EXPECT_GE(device.shared_memory_per_block.value(), 32 << 10);
    EXPECT_EQ(std::ranges::count(device.supported_types, DType::f64), 1);
    EXPECT_EQ(std::ranges::count(device.supported_types, DType::bf16), 0);
    EXPECT_FALSE(device.warp_size);
  }
  EXPECT_FAILS(Context("opencl:99"), not_found, "opencl:0, opencl:1");
}

TEST_F(Opencl, WorkStartsThoughNobodyWaitsForIt) {
  const Buffer word = stream->allocate(4);
  stream->fill(word, 0x600D);
  EXPECT_TRUE(eventually([&] { return word.load_value<int>() == 0x600D; }));
}

TEST_F(Opencl, EventsMeasureRealTime) {
  const auto before = std::chrono::steady_clock::now();
  const Event start = stream->record();
  stream->enqueue([] { std::this_thread::sleep_for(std::chrono::milliseconds(5)); });
  const Event end = stream->record();
  end.synchronize();
  const auto outer = std::chrono::steady_clock::now() - before;
  // The margins are for two clocks that are not kept in step.
  EXPECT_GT(end.elapsed_since(start), std::chrono::milliseconds(4));
  EXPECT_LT(end.elapsed_since(start), outer * 5 / 4);
}

TEST_F(Opencl, AForeignContextQueueAndBufferJoinInStreamOrder) {
  Owned<cl_context> foreign = foreign_context(1);
  const Owned<cl_command_queue> queue = foreign_queue(foreign.get());
  const Owned<cl_mem> memory = foreign_buffer(foreign.get(), 8);
  fill(queue.get(), memory.get(), 0, 8, 5);

  const Context adopted = Context::adopt(DeviceKind::opencl, foreign.get());
  EXPECT_EQ(adopted.native_handle(), foreign.get());
  EXPECT_EQ(adopted.device(), "opencl:0");
  foreign.reset();
  const Stream joined = adopted.adopt_stream(queue.get());
  const Buffer words = adopted.wrap_memory(memory.get(), 8);
  const Event start = joined.record();
  joined.launch(increment(), {}, {in_out(words)});
  joined.enqueue_native([&](NativeHandle handle) { fill(handle, memory.get(), 4, 4, 9); },
                        {.writes = {words}});
  const Event end = joined.record();
  const Buffer ours = stream->allocate(8);
  stream->wait(end);
  stream->copy(ours, words);
  EXPECT_EQ(words_of(ours), (Words{6, 9}));
  EXPECT_FAILS(end.elapsed_since(start), unsupported, "CL_QUEUE_PROFILING_ENABLE");
}

TEST_F(Opencl, NativeWorkFindsABufferByHandleAndOffset) {
  const Buffer words = stream->allocate(12);
  const Buffer middle = words.slice(4, 4);
  stream->fill(words, 1);
  stream->enqueue_native(
      [&](NativeHandle queue) {
        fill(queue, middle.native_handle(), middle.native_offset(), 4, 2);
      },
      {.writes = {middle}});
  EXPECT_EQ(words_of(words), (Words{1, 2, 1}));
}

TEST_F(Opencl, AForeignSubBufferCanBeSlicedForAKernel) {
  const Owned<cl_mem> parent = foreign_buffer(context->native_handle(), 3 * 4096);
  const cl_buffer_region region = {4096, 2 * 4096};
  const Owned<cl_mem> part(
      api().clCreateSubBuffer(parent.get(), 0, CL_BUFFER_CREATE_TYPE_REGION, &region, nullptr));
  const Buffer whole = context->wrap_memory(parent.get(), 3 * 4096);
  stream->fill(whole, 1);
  stream->launch(increment(), {},
                 {in_out(context->wrap_memory(part.get(), region.size).slice(4096, 4))});
  EXPECT_EQ(words_of(whole.slice(2 * 4096 - 4, 12)), (Words{1, 2, 1}));
}

TEST_F(Opencl, ForeignObjectsOfTheWrongKindAreRefusedAtTheCall) {
  const Owned<cl_context> foreign = foreign_context(1);
  const NativeHandle own = context->native_handle();
  EXPECT_FAILS(context->adopt_stream(foreign_queue(foreign.get()).get()), invalid_argument,
               "another OpenCL context");
  EXPECT_FAILS(context->wrap_memory(foreign_buffer(foreign.get(), 4).get(), 4), invalid_argument,
               "another OpenCL context");
  EXPECT_FAILS(context->wrap_memory(foreign_buffer(own, 4).get(), 8), invalid_argument, "8 bytes",
               "4 bytes");
  if (const auto unordered = foreign_queue(own, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)) {
    EXPECT_FAILS(context->adopt_stream(unordered.get()), invalid_argument, "out-of-order");
  }
  if (const auto shared = api().devices.size() > 1 ? foreign_context(2) : nullptr) {
    EXPECT_FAILS(Context::adopt(DeviceKind::opencl, shared.get()), invalid_argument, "with 2");
    EXPECT_FAILS(stream->fill(Context("opencl:1").create_stream().allocate(4), 1), invalid_argument,
                 "opencl:0", "opencl:1");
  }
}

#ifndef _WIN32
TEST_F(Opencl, AForkedChildGetsAClearErrorAndAWorkingCpu) {
#ifdef HEADRACE_SANITIZED
  GTEST_SKIP() << "the sanitizers do not survive a fork of several threads";
#endif
  const Buffer word = stream->allocate(4);
  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_FAILS(stream->fill(word, 1), unavailable, "forked");
    EXPECT_FAILS(Context("opencl:0"), not_found, "forked");
    const Stream host = Context("cpu").create_stream();
    const Buffer own = host.allocate(4);
    host.fill(own, 3);
    EXPECT_EQ(host.download<int>(own).get().back(), 3);
  }));
}
#endif

using OpenclDeathTest = Opencl;

// No kernel can fault safely on a processor, so the driver is told that a command did.
TEST_F(OpenclDeathTest, AFailedCommandFailsEverythingPendingOnTheDevice) {
  const auto fault = [&] {
    const Stream parked = context->create_stream({.non_blocking = true});
    const Buffer word = stream->allocate(4);
    const_cast<driver::opencl::Api&>(api()).clGetEventInfo =
        [](cl_event, cl_event_info, std::size_t, void* status, std::size_t*) -> cl_int {
      *static_cast<cl_int*>(status) = CL_OUT_OF_RESOURCES;
      return CL_SUCCESS;
    };
    parked.wait(Signal(), 1);
    stream->fill(word, 1);
    EXPECT_FAILS(stream->synchronize(), device_lost, "opencl:0", "CL_OUT_OF_RESOURCES");
    EXPECT_FAILS(parked.synchronize(), device_lost);
    EXPECT_FAILS(context->create_stream(), device_lost);
  };
  EXPECT_IN_NEW_PROCESS(fault);
}

TEST_F(OpenclDeathTest, ExitIsCleanWithWorkQueuedAndKernelsCompiling) {
  const auto leave_work = [&] {
    // New each time, so that no cache has it.
    const auto fresh_kernel = [] {
      return opencl_kernel("put", "(__global uint* word) { *word = " +
                                      std::to_string(std::random_device()()) + "u; }");
    };
    const Buffer word = stream->allocate(4);
    const Kernel built = fresh_kernel();
    built.build(*context).get();
    for (int round = 0; round < 200; ++round) stream->launch(built, {}, {out(word)});
    for (int round = 0; round < 2; ++round) stream->launch(fresh_kernel(), {}, {out(word)});
    stream->wait_value(word, -1, WaitCondition::equal);
  };
  EXPECT_IN_NEW_PROCESS(leave_work);
}

}  // namespace
}  // namespace headrace::test

#endif
