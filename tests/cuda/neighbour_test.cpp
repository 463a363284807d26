// Headrace beside another library, such as PyTorch, in one CUDA context.

#ifdef HEADRACE_WITH_CUDA

#include <thread>

#include "cuda/fixture.hpp"
#include "driver/registry.hpp"
#include "support/gate.hpp"

namespace headrace::test {
namespace {

TEST_F(Cuda, TheApplicationMaySynchronizeTheDeviceWhileAReplayIsMade) {
  const std::shared_ptr<driver::Device> device = driver::open_device("cuda:0");
  const auto function = device->build(
      "twice",
      {.cuda =
           R"(extern "C" __global__ void twice(unsigned* x, unsigned add) { *x = 2 * *x + add; })"});
  const auto memory = device->allocate(16, driver::MemoryKind::device);
  const auto replay = device->make_replay([&](driver::Launcher& launcher) {
    const auto twice = [&](std::uint8_t add) {
      const std::array<detail::BoundArgument, 2> arguments = {
          {{.region = {memory.get(), 0, 4}}, {.scalar_size = 4, .scalar = {std::byte{add}}}}};
      launcher.launch(*function, {}, arguments);
    };
    launcher.fill({memory.get(), 0, 8}, 0xFF01, 1);
    twice(1);
    std::thread([&] {
      const Current current(context->native_handle());
      EXPECT_EQ(DRIVER(cuCtxSynchronize, 2000)(), CUDA_SUCCESS);
    }).join();
    twice(2);
    launcher.fill({memory.get(), 8, 8}, 0x5'0000'0007, 8);  // No graph can hold this one.
    twice(3);
  });
  EXPECT_EQ(replay->entries(), 3);
  const auto queue = device->create_queue({.non_blocking = true});
  queue->replay(*replay);
  queue->synchronize();
  Words words(4);
  device->read({memory.get(), 0, 16}, words.data());
  EXPECT_EQ(words, (Words{8 * 0x01010101 + 11, 0x01010101, 7, 5}));
}

TEST_F(Cuda, WorkGoesOnDuringTheApplicationsCaptureAndDoesNotRuinIt) {
  const Current current(context->native_handle());
  CUstream theirs = nullptr;
  api().cuStreamCreateWithPriority(&theirs, CU_STREAM_NON_BLOCKING, 0);
  DRIVER(cuStreamBeginCapture, 10010)(theirs, CU_STREAM_CAPTURE_MODE_GLOBAL);
  {
    const Buffer word = stream->allocate(4);
    stream->fill(word, 1);
    const DeviceGate gate(*stream);
    stream->launch(increment(), {}, {in_out(word)});
    // Only the thread that watches the device can get the stream this far.
    const Promise<Status> noticed;
    stream->callback([noticed](const Status& status) { noticed.set_value(status); });
    EXPECT_FALSE(stream->finished());
    gate.open();
    EXPECT_TRUE(noticed.future().get().ok());
    EXPECT_EQ(stream->download<std::uint32_t>(word).get(), Words{2});
  }
  context->memory_pool().trim();
  CUgraph graph = nullptr;
  ASSERT_EQ(DRIVER(cuStreamEndCapture, 10000)(theirs, &graph), CUDA_SUCCESS);
  api().cuGraphDestroy(graph);
  api().cuStreamDestroy(theirs);

  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  api().cuThreadExchangeStreamCaptureMode(&mode);
  EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL) << "the thread's own mode was changed";
}

TEST_F(CudaOnStandIn, ManagedMemoryOfAnotherGpuCanBeWrapped) {
  const stand_in::Switch managed("managed");
  const auto memory = driver::open_device("cuda:1")->allocate(4, driver::MemoryKind::device);
  const Buffer word = context->wrap_memory(memory->handle, 4);
  stream->fill(word, 4);
  stream->launch(increment(), {}, {in_out(word)});
  EXPECT_EQ(stream->download<std::uint32_t>(word).get(), Words{5});
}

}  // namespace
}  // namespace headrace::test

#endif
