// What is recorded, on the device under test.

#include <gmock/gmock.h>

#include "headrace/headrace.hpp"
#include "monitor/trace_events.hpp"
#include "stand_in/stand_in.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"
#include "support/test_device.hpp"

namespace headrace::test {
namespace {

class Recording : public ::testing::Test {
 protected:
  Recording() { monitor.add_device(context); }

  void launch(const Stream& on, const Buffer& buffer) const {
    on.launch(kernel, {.grid = {4}, .block = {2}, .flops = 8}, {out(buffer)});
  }
  static Graph layer() {
    Graph graph;
    const Value x = graph.placeholder("x", DType::f32, {8, 16});
    graph.output("y", softmax(matmul(x, graph.constant(Tensor::zeros(DType::f32, {16, 32}))), -1));
    return graph;
  }
  const Feeds feeds{{"x", Tensor::zeros(DType::f32, {8, 16})}};

  const Context context{test::test_device()};
  const Stream stream = context.create_stream({.non_blocking = true, .name = "main"});
  const Monitor monitor{{.calibrate = false}};
  const Kernel kernel{
      "mark",
      {.cpu = [](const KernelBlock& block) { block.buffer<int>(0)[block.index.x] = 1; },
       .cuda =
           R"(extern "C" __global__ void mark(int* out) { if (threadIdx.x == 0) out[blockIdx.x] = 1; })",
       .opencl = "__kernel void mark(__global int* out) { if (get_local_id(0) == 0) "
                 "out[get_group_id(0)] = 1; }",
       .metal = "kernel void mark(device int* out [[buffer(0)]], "
                "unsigned group [[threadgroup_position_in_grid]]) { out[group] = 1; }"}};
};

TEST_F(Recording, HasEachKindOfStreamWorkInOrderOnItsStreamsTrack) {
  const Buffer a = stream.allocate(1024), b = stream.allocate(1024);
  stream.fill(a, 0);
  stream.upload(a, std::vector<int>(64));
  launch(stream, a);
  stream.copy(b, a);
  stream.enqueue([] {}, {.name = "decode"});
  stream.download<int>(b).get();
  stream.synchronize();

  const PerformanceReport report = monitor.analyze();
  const TraceEvents trace(report);
  double end = 0;
  for (const char* name : {"fill", "upload", "mark", "copy", "decode", "download"}) {
    const Json event = trace.only("name", name);
    EXPECT_EQ(event["ph"], "X");
    EXPECT_EQ(trace.track_of(event), "main");
    EXPECT_GE(start_of(event), end) << name;
    end = end_of(event);
  }
  EXPECT_EQ(trace.only("name", "copy")["args"]["bytes"], 2 * 1024);
  const Json arguments = trace.only("name", "mark")["args"];
  EXPECT_EQ(arguments["flops"], 8);
  EXPECT_EQ(arguments["bytes"], 1024);
  EXPECT_EQ(arguments["blocks"], 4);
  EXPECT_EQ(report.devices.at(0).device, context.device());
  EXPECT_EQ(report.devices.at(0).operations, 6);
  EXPECT_EQ(report.critical_path.operations, 6);
}

TEST_F(Recording, HasTheKernelsOfARunWithinItWithTheirArithmetic) {
  const Executable model = layer().compile(context);
  model.run(stream, feeds);
  stream.synchronize();
  const TraceEvents trace(monitor.analyze());
  const Json run = trace.only("cat", "run"), product = trace.only("cat", "matmul");
  EXPECT_EQ(product["args"]["flops"], 2 * 8 * 16 * 32);
  EXPECT_GE(product["args"]["bytes"], 4 * (8 * 16 + 16 * 32 + 8 * 32));
  EXPECT_EQ(product["tid"], run["tid"]);
  EXPECT_GE(start_of(product), start_of(run));
  EXPECT_LE(end_of(product), start_of(trace.only("cat", "softmax")));
  EXPECT_LE(end_of(trace.only("cat", "softmax")), end_of(run) + 1e-4);
}

TEST_F(Recording, CountsTheArithmeticOfRunsThatAreReplayedToo) {
  const Executable model = layer().compile(context);
  for (int run = 0; run < 8; ++run) model.run(stream, feeds);
  stream.synchronize();
  double flops = 0;
  for (const OperatorReport& each : monitor.analyze().operators) flops += each.flops;
  EXPECT_GE(flops, 8 * 2 * 8 * 16 * 32);
  EXPECT_LT(flops, 2 * 8 * 2 * 8 * 16 * 32);
}

TEST_F(Recording, HasAWaitWhileItLastsAndAnArrowFromWhatEndedIt) {
  const Stream other = context.create_stream({.non_blocking = true, .name = "other"});
  const Gate gate;
  other.enqueue(gate, {.name = "producer"});
  stream.wait(other.record());
  stream.enqueue([] {}, {.name = "consumer"});
  gate.await_arrivals();
  EXPECT_TRUE(
      eventually([&] { return !TraceEvents(monitor.analyze()).with("cat", "wait").empty(); }));
  EXPECT_EQ(monitor.analyze().devices[0].running, 1);
  gate.open();
  context.synchronize();

  const PerformanceReport report = monitor.analyze();
  const TraceEvents trace(report);
  EXPECT_EQ(report.devices[0].running, 0);
  EXPECT_EQ(trace.track_of(trace.with("cat", "wait").at(0)), "main");
  EXPECT_EQ(trace.track_of(trace.only("ph", "s")), "other");
  EXPECT_EQ(start_of(trace.only("ph", "f")), start_of(trace.only("name", "consumer")));
  EXPECT_EQ(report.critical_path.operations, 2);
}

TEST_F(Recording, HasArrowsForSignalsAndValues) {
  const Stream other = context.create_stream({.non_blocking = true});
  const Buffer word = stream.allocate(4);
  stream.fill(word, 0);
  stream.synchronize();
  const Signal signal;
  stream.wait(signal, 1);
  stream.enqueue([] {});
  stream.write_value(word, 1);
  other.enqueue([] {});
  other.signal(signal, 1);
  other.wait_value(word, 1);
  other.enqueue([] {});
  context.synchronize();
  EXPECT_EQ(TraceEvents(monitor.analyze()).with("ph", "s").size(), 2);
}

TEST_F(Recording, HasAnArrowForAValueThatWasWrittenBeforeAnyoneWaited) {
  const Stream other = context.create_stream({.non_blocking = true, .name = "other"});
  const Buffer word = stream.allocate(4);
  stream.enqueue([] {}, {.name = "producer"});
  stream.write_value(word, 1);
  stream.synchronize();
  other.wait_value(word, 1);
  other.enqueue([] {}, {.name = "consumer"});
  other.synchronize();
  const TraceEvents trace(monitor.analyze());
  EXPECT_EQ(trace.track_of(trace.only("ph", "s")), "main");
  EXPECT_EQ(start_of(trace.only("ph", "f")), start_of(trace.only("name", "consumer")));
}

TEST_F(Recording, HasThePoolsLevels) {
  stream.allocate(1 << 20);
  stream.synchronize();
  const PerformanceReport report = monitor.analyze();
  const std::vector<Json> levels = TraceEvents(report).with("ph", "C");
  ASSERT_EQ(levels.size(), 2);
  EXPECT_EQ(levels[0]["args"]["in use"], 1 << 20);
  EXPECT_EQ(levels[1]["args"]["in use"], 0);
  EXPECT_EQ(report.devices[0].peak_bytes_in_use, 1 << 20);
}

TEST_F(Recording, HasAPeakOfMemoryThatWasReachedBeforeItBegan) {
  const Monitor late({.calibrate = false});
  {
    const Buffer held = stream.allocate(1 << 20);
    late.add_device(context);
  }
  stream.synchronize();
  const DeviceReport device = late.analyze().devices.at(0);
  EXPECT_EQ(device.pool.bytes_in_use, 0);
  EXPECT_EQ(device.peak_bytes_in_use, 1 << 20);
}

TEST_F(Recording, HasAnAllocationThatFailedAsMemoryPressure) {
  const Context small(test::test_device(), {.memory_limit = 4 << 20});
  monitor.add_device(small);
  const Stream own = small.create_stream();
  const Buffer held = own.allocate(3 << 20);
  own.fill(held, 0);
  own.synchronize();
  EXPECT_FAILS(own.allocate(3 << 20), out_of_memory);
  const std::vector<Finding> findings = monitor.analyze().findings;
  const auto found = std::ranges::find(findings, FindingKind::memory_pressure, &Finding::kind);
  ASSERT_NE(found, findings.end());
  EXPECT_EQ(found->severity, Severity::critical);
}

TEST_F(Recording, HasTheHostsWaitAsAStepOfTheCriticalPath) {
  const Stream other = context.create_stream({.non_blocking = true});
  const Gate gate;
  stream.enqueue(gate);
  EXPECT_FALSE(stream.synchronize_for(std::chrono::milliseconds(1)));
  gate.open();
  stream.synchronize();
  other.enqueue([] {});
  other.synchronize();
  EXPECT_EQ(monitor.analyze().critical_path.operations, 2);
}

TEST_F(Recording, HasOperationsWithTheirDependenciesAndFailures) {
  const ExecutionContext execution(context);
  execution.execute("load", [](OperationInfo&) {});
  EXPECT_ANY_THROW(execution
                       .execute("parse", [](OperationInfo&) { throw std::runtime_error("bad"); },
                                {.depends_on = {"load"}})
                       .get());
  execution.shutdown().get();
  const PerformanceReport report = monitor.analyze();
  const TraceEvents trace(report);
  EXPECT_EQ(trace.only("name", "parse")["args"]["failed"], true);
  EXPECT_EQ(start_of(trace.only("ph", "f")), start_of(trace.only("name", "parse")));
  EXPECT_EQ(report.devices[0].failed, 1);
  EXPECT_THAT(report.verdict, ::testing::HasSubstr(R"(1 operation failed, starting with "parse")"));
}

TEST_F(Recording, ASpanRunsUntilItsLastHandleGoes) {
  OperationHandle span = monitor.start_operation("frame 7", context,
                                                 {.type = "decode",
                                                  .memory_bytes = 512,
                                                  .workgroup_size = Dim3{8, 8},
                                                  .buffer_sizes = {100, 20},
                                                  .metadata = {{"codec", "av1"}}});
  OperationHandle copy = span;
  span = {};
  EXPECT_EQ(monitor.analyze().devices[0].running, 1);
  EXPECT_EQ(monitor.analyze(std::chrono::nanoseconds(100)).devices[0].utilization, 1);
  copy = {};
  const PerformanceReport report = monitor.analyze();
  EXPECT_EQ(report.devices[0].running, 0);
  EXPECT_EQ(report.devices[0].types.at(0).type, "decode");
  const Json arguments = TraceEvents(report).only("name", "frame 7")["args"];
  EXPECT_EQ(arguments["bytes"], 120);
  EXPECT_EQ(arguments["threads"], 64);
  EXPECT_EQ(arguments["details"]["codec"], "av1");
  EXPECT_EQ(arguments["details"]["memory bytes"], "512");
}

TEST_F(Recording, ASpanOnAStreamIsTimedByTheStream) {
  const Gate gate;
  const Buffer buffer = stream.allocate(16);
  stream.enqueue(gate, {.name = "before"});
  {
    const OperationHandle span = monitor.start_operation("frame", context, {.stream = stream});
    launch(stream, buffer);
  }
  EXPECT_THAT(TraceEvents(monitor.analyze()).with("name", "frame"), ::testing::IsEmpty());
  gate.open();
  stream.synchronize();
  const TraceEvents trace(monitor.analyze());
  EXPECT_GT(end_of(trace.only("name", "frame")), end_of(trace.only("name", "before")));
}

TEST_F(Recording, LeavesOutWhatStartsWhileItIsOffButAnotherMonitorDoesNot) {
  const Monitor second({.calibrate = false});
  second.add_device(context);
  for (const bool enabled : {true, false, true}) {
    monitor.set_enabled(enabled);
    EXPECT_EQ(monitor.enabled(), enabled);
    stream.enqueue([] {});
    stream.synchronize();
  }
  const PerformanceReport report = monitor.analyze();
  EXPECT_EQ(report.devices[0].operations, 2);
  EXPECT_LT(report.devices[0].observed, report.window);
  EXPECT_EQ(second.analyze().devices[0].operations, 3);
}

TEST_F(Recording, CanBeReadSwitchedAndDroppedWhileWorkRuns) {
  const Executable model = layer().compile(context);
  std::atomic<int> rounds = 0;
  const auto work = [&](const std::stop_token& stop) {
    const Stream own = context.create_stream({.non_blocking = true});
    for (; !stop.stop_requested(); ++rounds) {
      const OperationHandle span = monitor.start_operation("round", context, {.stream = own});
      model.run_async(own, feeds);
      own.wait(stream.record());
      launch(own, own.allocate(16));
      own.synchronize();
    }
  };
  const std::jthread first(work), second(work);
  for (int turn = 0; turn < 40 || rounds < 40; ++turn) {
    const Monitor brief({.max_events = 16, .calibrate = false});
    brief.add_device(context);
    monitor.set_enabled(turn % 3 != 0);
    for (const Monitor* each : {&monitor, &brief}) {
      const DeviceReport device = each->analyze(std::chrono::milliseconds(5)).devices.at(0);
      ASSERT_LE(device.busy, device.observed);
      ASSERT_EQ(device.failed, 0);
    }
  }
}

TEST(Sensors, AreThoseThatTheDeviceHas) {
  if (!stand_in::present()) GTEST_SKIP() << "only the stand-in's readings are known";
  const Monitor monitor({.calibrate = false});
  const std::vector contexts{Context("cuda:0"), Context("cuda:1"), Context("cpu")};
  for (const Context& context : contexts) monitor.add_device(context);
  const std::vector<DeviceReport> devices = monitor.analyze().devices;
  EXPECT_EQ(devices[0].temperature_celsius, 40);
  EXPECT_EQ(devices[0].power_watts, 75.5);
  EXPECT_EQ(devices[1].temperature_celsius, 41);
  EXPECT_EQ(devices[1].power_watts, std::nullopt);
  EXPECT_EQ(devices[2].temperature_celsius, std::nullopt);
}

}  // namespace
}  // namespace headrace::test
