// What must hold at scale.

#include "headrace/execution_context.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"
#include "support/system.hpp"

namespace headrace::test {
namespace {

#ifdef HEADRACE_SANITIZED
constexpr bool sanitized = true;
#else
constexpr bool sanitized = false;
#endif
constexpr int million = sanitized ? 20'000 : 1'000'000;

constexpr auto no_work = [](OperationInfo&) {};

using test::thread_count;

// Windows counts processor time in ticks of 16 ms.
void expect_idle_for_half_a_second() {
  const auto before = test::processor_time();
  EXPECT_FALSE(Signal().wait_for(1, std::chrono::milliseconds(500)));
  EXPECT_LT((test::processor_time() - before).count(), test::on_windows ? 0.02 : 0.005)
      << "over 1% of a core";
}

TEST(Scale, TenThousandParkedStreamsUseNoThreadAndNoCpu) {
  const Context context("cpu");
  const Stream writer = context.create_stream();
  const Buffer flags = writer.allocate(40'000);
  writer.fill(flags, 0);
  writer.enqueue([] {});
  writer.synchronize();
  const std::ptrdiff_t threads = thread_count();
  for (int index = 0; index < 10'000; ++index) {
    context.create_stream().wait_value(flags.slice(4 * index, 4), 1);
  }
  EXPECT_LE(thread_count(), threads + 2);
  expect_idle_for_half_a_second();
  EXPECT_EQ(context.streams().size(), 10'001);
  writer.fill(flags, 1);
  EXPECT_TRUE(context.synchronize_for(patience));
}

TEST(Scale, AContextThatHasWorkedUsesNoCpuWhileIdle) {
  const ExecutionContext execution(Context("cpu", {.watchdog = std::chrono::seconds(1)}));
  const auto work = [](OperationInfo& info) { info.stream.fill(info.stream.allocate(1 << 20), 1); };
  execution.execute("work", work, {.timeout = patience}).get();
  expect_idle_for_half_a_second();
}

TEST(Scale, AMillionWaitsBetweenStreamsKeepTheStackFlat) {
  const Context context("cpu");
  const Signal start;
  std::vector<Stream> ring;
  ring.reserve(10'000);
  for (int index = 0; index < 10'000; ++index) ring.push_back(context.create_stream());
  for (int link = 0; link < million; ++link) {
    ring[link % ring.size()].wait(start, link + 1);
    ring[link % ring.size()].signal(start, link + 2);
  }
  start.signal(1);
  start.wait(million + 1);
}

// Quadratic time would run into the test's time limit.
Future<void> run_chain(const ExecutionContext& execution, bool fails) {
  Future<void> last;
  for (int link = 1; link < million; ++link) {
    execution.add_dependency(std::to_string(link), std::to_string(link - 1));
    last = execution.execute(std::to_string(link), [](OperationInfo&) {});
  }
  execution.execute("0", [fails](OperationInfo&) {
    if (fails) throw std::runtime_error("the root");
  });
  return last;
}

TEST(Scale, AChainOfAMillionOperationsRuns) {
  const ExecutionContext execution(Context("cpu"));
  run_chain(execution, false).get();
  EXPECT_EQ(execution.statistics().succeeded, million);
}

TEST(Scale, AChainOfAMillionOperationsFails) {
  const ExecutionContext execution(Context("cpu"));
  EXPECT_FAILS(run_chain(execution, true).get(), dependency_failed, "the root");
  EXPECT_EQ(execution.statistics().failed, million);
}

/// By how many bytes the heap grows over the rounds that follow the first tenth.
template <class Round>
std::ptrdiff_t growth_over(int rounds, Round round) {
  const auto heap = [] { return test::heap_bytes().value(); };
  std::ptrdiff_t warm = 0;
  for (int index = 0; index < rounds; ++index) {
    if (index == rounds / 10) warm = heap();
    round(index);
  }
  return heap() - warm;
}

// A million of them are named operations, so a leak of even 3 bytes in each would show.
TEST(Scale, MemoryIsFlatOverTenMillionOperations) {
  if (sanitized) GTEST_SKIP() << "a sanitizer replaces the allocator that is measured";
  if (!test::heap_bytes()) GTEST_SKIP() << "this system does not tell the size of its heap";
  const Context context("cpu");
  const Stream stream = context.create_stream();
  const ExecutionContext execution(context, {.history = 100});
  const Signal signal;
  int serial = 0;
  const auto round = [&](int) {
    for (int index = 0; index < 180; ++index) {
      stream.fill(stream.allocate(256), index);
      stream.wait(stream.record());
      stream.signal(signal, ++serial);
      stream.enqueue([] {});
    }
    Future<void> last = execution.execute(std::to_string(serial), no_work);
    for (int index = 1; index < 100; ++index) {
      const std::string id = std::to_string(++serial);
      if (index % 10 == 0) {
        last = execution.execute(id, no_work, {.depends_on = {last}});
      } else {
        execution.add_dependency(id, std::to_string(serial - 1));
        last = execution.execute(id, no_work);
      }
    }
    last.get();
    stream.synchronize();
  };
  EXPECT_LT(growth_over(10'000, round), 2 << 20);
  EXPECT_EQ(execution.statistics().succeeded, 1'000'000);
}

TEST(Scale, CancelledOperationsLeaveNothingWithTheFutureThatTheyDependedOn) {
  if (sanitized) GTEST_SKIP() << "a sanitizer replaces the allocator that is measured";
  if (!test::heap_bytes()) GTEST_SKIP() << "this system does not tell the size of its heap";
  const ExecutionContext execution(Context("cpu"), {.history = 100});
  const Promise<void> never;
  EXPECT_LT(
      growth_over(20'000,
                  [&](int) {
                    execution.execute("job", no_work, {.depends_on = {never.future()}}).cancel();
                  }),
      256 << 10);
}

TEST(Scale, CancelledOperationsDoNotGrowTheQueueOrTheirDependency) {
  if (sanitized) GTEST_SKIP() << "a sanitizer replaces the allocator that is measured";
  if (!test::heap_bytes()) GTEST_SKIP() << "this system does not tell the size of its heap";
  const Gate gate;
  const ExecutionContext execution(Context("cpu"), {.concurrency = 1, .history = 100});
  execution.execute("running", [gate](OperationInfo&) { gate.pass(); });
  gate.await_arrivals();
  execution.execute("queued", no_work);
  EXPECT_LT(growth_over(10'000,
                        [&](int round) {
                          execution.execute("a", no_work).cancel();
                          execution.execute("b", no_work, {.depends_on = {"running"}}).cancel();
                          execution.add_dependency("c", std::to_string(round));
                          execution.execute("c", no_work).cancel();
                        }),
            256 << 10);
  gate.open();
}

}  // namespace
}  // namespace headrace::test
