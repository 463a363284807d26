// How the driver uses command buffers, as the stand-in counts it.

#include "headrace/graph.hpp"
#include "headrace/ops.hpp"
#include "metal/application.hpp"
#include "support/new_process.hpp"

namespace headrace::test {
namespace {

TEST_F(MetalOnStandIn, LaunchesShareCommandBuffersAndTheLastStartUnasked) {
  const Buffer word = make_word();
  const Signal gate;
  const std::uint64_t commits = count("commits");
  stream->wait(gate, 1);
  for (int launch = 0; launch < 60; ++launch) append(*stream, word, 0);
  append(*stream, word, 7);
  gate.signal(1);
  EXPECT_TRUE(eventually([&] { return word.load_value<std::uint32_t>() == 7; }));
  EXPECT_LT(count("commits") - commits, 30);
}

TEST_F(MetalOnStandIn, AQueueIsNeverAskedForMoreCommandBuffersThanItAllows) {
  const metal::Owned queue = Application().make_queue();
  for (const Stream& fed : {*stream, context->adopt_stream(queue.get())}) {
    const Buffer word = make_word();
    const std::uint64_t blocked = count("blocked");
    {
      const auto stopped = turn("hold");
      for (int launch = 0; launch < 3000; ++launch) {
        append(fed, word, 1);
        fed.record();
      }
    }
    fed.synchronize();
    EXPECT_EQ(count("blocked"), blocked);
  }
}

// The system would end a long wait, and with it the device.
TEST_F(MetalOnStandIn, OneStreamWaitsForAnotherOnTheHost) {
  const Buffer word = make_word();
  const Stream other = make_stream();
  const std::uint64_t waits = count("waits");
  {
    const auto stopped = turn("hold");
    append(*stream, word, 4);
    other.wait(stream->record());
    append(other, word, 5);
  }
  other.synchronize();
  EXPECT_EQ(word.load_value<std::uint32_t>(), 45);
  EXPECT_EQ(count("waits"), waits);
}

TEST_F(MetalOnStandIn, EveryObjectIsReleased) {
  const auto work = [] {
    const Context own("metal:0");
    Graph graph;
    const Value y = softmax(graph.placeholder("x", DType::f32, {2}));
    graph.run(own.create_stream(), {{"x", Tensor::from(std::vector{1.0F, 2.0F})}}, {y});
    Signal::adopt(DeviceKind::metal, metal::Owned(Application().make_event()).get());
  };
  std::map<const char*, std::uint64_t> before;
  for (const char* type :
       {"MTLBuffer", "MTLCommandQueue", "MTLCommandBuffer", "MTLFence", "MTLComputeCommandEncoder",
        "MTLSharedEvent", "MTLLibrary", "MTLFunction", "MTLComputePipelineState",
        "MTLCompileOptions", "MTLBinding", "NSString"}) {
    before[type] = count(type);
  }
  work();
  for (const auto& live : before) {
    EXPECT_TRUE(eventually([&] { return count(live.first) <= live.second; })) << live.first;
  }
}

using MetalOnStandInDeathTest = MetalOnStandIn;

TEST_F(MetalOnStandInDeathTest, AFaultLosesTheDeviceAndFailsTheStreamsThatWaitForIt) {
  const auto check = [&] {
    const Buffer word = make_word();
    const Stream other = make_stream();
    const auto fault = turn("fault=1");
    {
      const auto stopped = turn("hold");
      append(*stream, word, 1);
      other.wait(stream->record());
      append(other, word, 2);
      other.record();
    }
    EXPECT_FAILS(other.synchronize(), device_lost, "metal:0", "Address Fault");
    EXPECT_FAILS(stream->synchronize(), device_lost, "metal:0");
    EXPECT_FAILS(make_stream(), device_lost, "metal:0");
    EXPECT_TRUE(eventually([] { return count("running") == 0; }));
  };
  EXPECT_IN_NEW_PROCESS(check);
}

TEST_F(MetalOnStandInDeathTest, AFaultIsSeenThoughLaterCommandBuffersComplete) {
  const auto check = [&] {
    const Buffer word = make_word();
    const auto fault = turn("fault=1");
    Event last;
    {
      const auto stopped = turn("hold");
      append(*stream, word, 1);
      stream->record();
      append(*stream, word, 2);
      last = stream->record();
    }
    EXPECT_FAILS(last.synchronize(), device_lost, "Address Fault");
  };
  EXPECT_IN_NEW_PROCESS(check);
}

}  // namespace
}  // namespace headrace::test
