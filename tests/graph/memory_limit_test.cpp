// Runs that share a context's memory limit.

#include <thread>

#include "graph/graph_fixture.hpp"
#include "headrace/control_flow.hpp"
#include "headrace/custom_operator.hpp"
#include "headrace/monitor.hpp"
#include "support/gate.hpp"

namespace headrace::test {
namespace {

class MemoryTurns : public ::testing::Test {
 protected:
  static constexpr std::int64_t length = 1 << 16;
  static constexpr std::size_t line_bytes = length * sizeof(float);

  /// With x = 1 it is `length`, and takes an arena of two lines to find out.
  Value through_an_arena(const Value& number) const {
    return max(cumulative_sum(expand(number, {length}), 0));
  }
  Feeds one() const { return {{x, floats({1})}}; }
  static Stream stream_of(const Context& context, int priority = 0) {
    return context.create_stream({.priority = priority, .non_blocking = true});
  }

  /// A run that keeps between a quarter and a whole line of memory until it is cancelled.
  hr::Run hold_memory(const Context& context) {
    const LoopResults endless =
        loop(unlimited_steps, {expand(x, {length / 4})},
             [](const Value&, const std::vector<Value>& states) { return LoopStep{{-states[0]}}; });
    const test::Gate started;
    started.open();
    hr::Run run = graph.run_async(stream_of(context), one(), {sum(endless.states[0])}, {},
                                  {.on_scheduled = [started](auto&&...) { started.pass(); }});
    started.await_arrivals();
    return run;
  }
  std::vector<hr::Run> start_eight_together(const Context& context, const Value& target) {
    const Executable model = graph.compile(context, {target});
    const Signal gate;
    std::vector<hr::Run> runs;
    runs.reserve(8);
    for (int count = 0; count < 8; ++count)
      runs.push_back(model.run_async(stream_of(context), one(), RunDescriptor().wait_for(gate, 1)));
    gate.signal(1);
    return runs;
  }

  static bool have_to_wait(const Context& context, std::size_t runs) {
    return test::eventually([&] {
      const std::string stalls = context.describe_stalls();
      std::size_t count = 0;
      for (std::size_t at = 0; (at = stalls.find("waits for memory", at)) != stalls.npos; ++at)
        ++count;
      return count == runs;
    });
  }

  Graph graph;
  Value x = graph.placeholder("x", DType::f32, {1});
  Value y = through_an_arena(x);
};

class CpuMemoryTurns : public MemoryTurns {
 protected:
  void SetUp() override {
    if (!on_cpu()) GTEST_SKIP() << "its sizes are those of the CPU's plans";
  }
  static ContextOptions room_for_one() { return {.memory_limit = 2 * line_bytes + line_bytes / 8}; }
};

TEST_F(MemoryTurns, LetEightRunsThroughRoomForThree) {
  const std::size_t arena = graph.compile(Context(test_device()), {y}).prepare().arena_bytes;
  const Context context(test_device(), {.memory_limit = 3 * arena + arena / 2});
  for (const hr::Run& run : start_eight_together(context, y))
    EXPECT_TRUE(holds(run.get().at(y), {}, {length}));
}

TEST_F(CpuMemoryTurns, AreReportedAsWaitsAndNotAsFailedAllocations) {
  const Context context("cpu", room_for_one());
  const Executable model = graph.compile(context, {y});
  model.prepare();
  const hr::Run holder = hold_memory(context);
  const Monitor monitor({.calibrate = false});
  monitor.add_device(context);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  EXPECT_FAILS(model.run(stream_of(context, -1), one(), {.deadline = deadline}), timeout);
  ASSERT_TRUE(have_to_wait(context, 0));
  const hr::Run patient = model.run_async(stream_of(context), one());
  ASSERT_TRUE(have_to_wait(context, 1));
  holder.cancel();
  patient.get();

  const PerformanceReport report = monitor.analyze();
  EXPECT_EQ(to_string(report.missed_deadlines.at(0).cause), "memory");
  const auto found =
      std::ranges::find(report.findings, FindingKind::memory_pressure, &Finding::kind);
  ASSERT_NE(found, report.findings.end());
  EXPECT_NE(found->message.find("2 runs had to wait"), std::string::npos) << found->message;
  EXPECT_EQ(found->message.find("failed"), std::string::npos) << found->message;
}

TEST_F(CpuMemoryTurns, GoByPriorityAndHoldNoWorker) {
  ContextOptions options = room_for_one();
  options.threads = 1;
  const Context context("cpu", options);
  const test::Journal journal;
  const auto noting = [&](int entry) {
    const auto compute = [=](const CustomTile& tile) {
      journal.note(entry);
      tile.output<float>()[0] = tile.input<float>(0)[0];
    };
    return custom(
        {.name = "note", .shape = [](const auto& in) { return in[0]; }, .compute = compute}, {y});
  };
  const hr::Run holder = hold_memory(context);
  const hr::Run bulk = graph.run_async(stream_of(context), one(), {noting(0)});
  ASSERT_TRUE(have_to_wait(context, 1));
  const hr::Run urgent = graph.run_async(stream_of(context, -1), one(), {noting(-1)});
  ASSERT_TRUE(have_to_wait(context, 2));

  const Value small = x + 1;
  EXPECT_TRUE(holds(graph.run(stream_of(context, -2), one(), {small}).at(small), {1}, {2}));
  holder.cancel();
  bulk.get();
  urgent.get();
  EXPECT_EQ(journal.entries(), (std::vector{-1, 0}));
}

TEST_F(CpuMemoryTurns, EndAtACancelADeadlineOrAShutdown) {
  const Context context("cpu", room_for_one());
  const hr::Run holder = hold_memory(context);
  const Stream stream = stream_of(context);
  const hr::Run cancelled = graph.run_async(stream, one(), {y});
  ASSERT_TRUE(have_to_wait(context, 1));
  cancelled.cancel();
  stream.synchronize();
  EXPECT_EQ(cancelled.status().code(), ErrorCode::cancelled);

  const RunDescriptor soon{.deadline =
                               std::chrono::steady_clock::now() + std::chrono::milliseconds(5)};
  EXPECT_TRUE(
      fails(ErrorCode::timeout, "deadline", [&] { graph.run(stream, one(), {y}, {}, soon); }));

  const hr::Run last = graph.run_async(stream, one(), {y});
  ASSERT_TRUE(have_to_wait(context, 1));
  context.shutdown(ShutdownMode::cancel).get();
  EXPECT_TRUE(fails(ErrorCode::cancelled, "shut down", [&] { last.get(); }));
}

TEST_F(CpuMemoryTurns, LastNoLongerThanTheAllocationWait) {
  ContextOptions options = room_for_one();
  options.allocation_wait = std::chrono::milliseconds(2);
  const Context context("cpu", options);
  const hr::Run holder = hold_memory(context);
  EXPECT_TRUE(fails(ErrorCode::out_of_memory, "requested",
                    [&] { graph.run(stream_of(context), one(), {y}); }));
  holder.cancel();
}

TEST_F(CpuMemoryTurns, AreNotWaitedForByRunsThatCouldNotFitAlone) {
  const Context context("cpu", room_for_one());
  const Buffer kept = stream_of(context).allocate(line_bytes);
  const hr::Run first = graph.run_async(stream_of(context), one(), {y});
  const hr::Run second = graph.run_async(stream_of(context), one(), {y});
  for (const hr::Run& run : {first, second})
    EXPECT_TRUE(fails(ErrorCode::out_of_memory, "requested", [&] { run.get(); }));
}

// Each holds a line from its first stage while it asks for the arena of its second.
TEST_F(CpuMemoryTurns, LetRunsThatGrowPartOfTheWayThroughStartAgain) {
  const Value line = cumulative_sum(expand(x, {length}), 0);
  const Value later = cast(non_zero(greater(x, 0)), DType::f32);
  const Value total =
      through_an_arena(reshape(later, {-1}) + 1) + max(line * reshape(later + 1, {-1}));
  const Context context("cpu", {.memory_limit = 4 * line_bytes + line_bytes / 2});
  for (const hr::Run& run : start_eight_together(context, total))
    EXPECT_TRUE(holds(run.get().at(total), {}, {2 * length}));
}

TEST_F(CpuMemoryTurns, WaitForTheResultsOfRunsThatHaveJustEnded) {
  const Context context("cpu", room_for_one());
  const Value large = expand(x, {2 * length});
  const Executable model = graph.compile(context, {large});
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (int count = 0; count < 4; ++count) {
    callers.emplace_back([&] {
      for (int round = 0; round < 5; ++round) EXPECT_NO_THROW(model.run(stream_of(context), one()));
    });
  }
}

TEST_F(CpuMemoryTurns, GoToARunThatStartsBeforeTheFirstThatWasSubmitted) {
  const Context context("cpu", room_for_one());
  const Executable model = graph.compile(context, {expand(x, {2 * length})});
  const Signal gate;
  const hr::Run held = model.run_async(stream_of(context), one(), {.waits = {{gate, 1}}});
  EXPECT_NO_THROW(model.run(stream_of(context), one()));
  gate.signal(1);
  EXPECT_NO_THROW(held.get());
}

TEST_F(CpuMemoryTurns, AreNotTakenByTheResultsOfQueuedRuns) {
  const Context context("cpu", {.memory_limit = 3 * line_bytes + line_bytes / 2});
  const Value line = expand(x, {length});
  const Stream held = stream_of(context);
  const Signal gate;
  held.wait(gate, 1);
  for (int count = 0; count < 8; ++count) graph.run_async(held, one(), {line});
  EXPECT_TRUE(holds(graph.run(stream_of(context, -1), one(), {y}).at(y), {}, {length}));
  gate.signal(1);
  held.synchronize();
}

TEST_F(CpuMemoryTurns, StillHandOutAResultsShapeAndMemoryBeforeItsRun) {
  const Context context("cpu", room_for_one());
  const Value index = graph.placeholder("index", DType::i64, {1});
  const Value picked = gather(x, index);
  const Stream stream = stream_of(context), other = stream_of(context);
  const Signal gate;
  stream.wait(gate, 1);
  const auto pick = [&](std::int64_t place) {
    const Feeds given{{x, floats({7})}, {index, Tensor::from(std::vector{place}, {1})}};
    return graph.run_async(stream, given, {picked}).results().at(picked);
  };
  pick(0);
  const Tensor good = pick(0), fed = pick(0), bad = pick(5);
  EXPECT_EQ(good.shape(), Shape{1});
  const hr::Run chained = graph.run_async(other, {{x, fed}}, {y});
  const auto read = stream.download<float>(good.buffer());
  const auto poisoned = stream.download<float>(bad.buffer());
  gate.signal(1);
  EXPECT_EQ(read.get(), std::vector{7.0F});
  EXPECT_TRUE(holds(chained.get().at(y), {}, {7 * length}));
  EXPECT_TRUE(rejects("out of range", [&] { poisoned.get(); }));
}

TEST_F(CpuMemoryTurns, AlsoCoverResultsThatDoNotFitWhenTheRunIsSubmitted) {
  const Context context("cpu", room_for_one());
  const hr::Run holder = hold_memory(context);
  const Value large = expand(x, {2 * length});
  const hr::Run run = graph.run_async(stream_of(context), one(), {large});
  ASSERT_TRUE(have_to_wait(context, 1));
  holder.cancel();
  EXPECT_EQ(run.get().at(large).to_vector<float>(), std::vector<float>(2 * length, 1));
}

}  // namespace
}  // namespace headrace::test
