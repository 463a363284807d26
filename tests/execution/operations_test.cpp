// Completion, dependencies, ids, pause, cancellation and shutdown.

#include <algorithm>
#include <atomic>
#include <deque>
#include <optional>
#include <random>

#include "headrace/execution_context.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"

namespace headrace::test {
namespace {

using Entries = std::vector<int>;

class Operations : public ::testing::Test {
 protected:
  Future<void> note(const std::string& id, int entry, const OperationOptions& options = {}) const {
    return execution.execute(
        id, [call = journal.noting(entry)](OperationInfo&) { call(); }, options);
  }
  /// Returns once the operation is running, held at the gate.
  Future<void> block(const std::string& id) const {
    Future<void> result = execution.execute(id, [held = gate](OperationInfo&) { held.pass(); });
    gate.await_arrivals();
    return result;
  }

  const Journal journal;
  const Gate gate;
  const Context context{"cpu"};
  const ExecutionContext execution{context,
                                   {.concurrency = 1, .history = 4, .max_pending_edges = 4}};
};

TEST_F(Operations, AreDoneOnlyWhenTheirStreamHasDrained) {
  const auto answer = execution.execute("answer", [&](OperationInfo& info) {
    info.stream.enqueue(gate);
    return std::make_unique<std::string>(info.id + std::to_string(info.attempt));
  });
  gate.await_arrivals();
  EXPECT_FALSE(answer.ready());
  gate.open();
  EXPECT_EQ(*answer.get(), "answer1");
}

TEST_F(Operations, FailWithTheirStreamAndGiveItBackClean) {
  const auto failed = execution.execute(
      "a", [](OperationInfo& info) { info.stream.enqueue([] { throw std::out_of_range("x"); }); });
  EXPECT_THROW(failed.get(), std::out_of_range);
  note("b", 1).get();
  const StreamPoolStatistics streams = execution.stream_pool().statistics();
  EXPECT_EQ(streams.created, 1);
  EXPECT_EQ(streams.in_use, 0);
}

TEST_F(Operations, AReturnedFutureHoldsNoSlotAndDelaysNoPause) {
  const Promise<int> later;
  const Future<int> outer = execution.execute("outer", [&](OperationInfo& info) -> Future<int> {
    const Future<int> inner = later.future();
    const int value = co_await inner;
    info.stream.enqueue(journal.noting(2));
    co_return value + 1;
  });
  note("other", 1).get();
  execution.pause().get();
  EXPECT_EQ(execution.statistics().awaiting, 1);
  later.set_value(6);
  EXPECT_EQ(outer.get(), 7);
  EXPECT_EQ(journal.entries(), (Entries{1, 2}));
}

TEST_F(Operations, StartByPriorityOnceTheirDependenciesAreMet) {
  const Promise<int> outside;
  block("first");
  note("bulk", 2);
  note("urgent", 1, {.priority = -1});
  const auto last = note("last", 4, {.depends_on = {"bulk", outside.future()}, .priority = -5});
  const auto third = note("third", 3, {.depends_on = {"first", "bulk"}});
  EXPECT_FAILS(note("lost", 9, {.depends_on = {"nobody"}}), not_found, "nobody");
  EXPECT_FAILS(note("bulk", 9), invalid_argument, "still live");
  gate.open();
  third.get();
  outside.set_value(0);
  last.get();
  EXPECT_EQ(journal.entries(), (Entries{1, 2, 3, 4}));
  EXPECT_FAILS(note("late", 9, {.depends_on = {"first"}}), not_found, "last 4");
}

TEST_F(Operations, AFailureReachesAllDependentsWithItsRootCause) {
  execution.add_dependency("b", "a");
  note("b", 9);
  const auto far = note("c", 9, {.depends_on = {"b"}});
  execution.execute("a", [](OperationInfo&) { throw Error(ErrorCode::io_error, "no disk"); });
  EXPECT_FAILS(far.get(), dependency_failed, "\"b\"", "\"a\" (io_error): no disk");
  EXPECT_FAILS(note("d", 9, {.depends_on = {"c"}}).get(), dependency_failed, "no disk");
  EXPECT_FAILS(note("e", 9, {.depends_on = {far}}).get(), dependency_failed, "no disk");
  EXPECT_EQ(journal.entries(), Entries{});
}

TEST_F(Operations, ACycleIsRefusedWithItsPathAndPendingEdgesAreCapped) {
  execution.add_dependency("a", "b");
  execution.add_dependency("b", "c");
  EXPECT_FAILS(execution.add_dependency("c", "a"), deadlock, "c -> a -> b -> c");
  EXPECT_FAILS(execution.add_dependency("a", "a"), deadlock, "a -> a");
  const auto a = note("a", 3);
  EXPECT_FAILS(note("c", 9, {.depends_on = {"a"}}), deadlock, "c -> a -> b -> c");
  EXPECT_TRUE(mentions(execution.describe_stalls(), {R"("a" waits for "b" (not submitted yet))"}));
  execution.add_dependency("x", "y");
  execution.add_dependency("y", "z");
  EXPECT_FAILS(execution.add_dependency("z", "w"), unavailable, "limit of 4");
  note("b", 2);
  note("c", 1);
  a.get();
  execution.add_dependency("z", "w");
  EXPECT_EQ(journal.entries(), (Entries{1, 2, 3}));
}

TEST_F(Operations, AnEdgeNeverTakesTheSameSubmissionTwice) {
  for (int frame = 0; frame < 6; ++frame) {
    const bool load_first = frame % 3 == 2;
    if (load_first) note("load", 2 * frame).get();
    execution.add_dependency("infer", "load");
    const auto infer = note("infer", 2 * frame + 1, {.priority = -1});
    if (!load_first) note("load", 2 * frame);
    infer.get();
  }
  EXPECT_EQ(journal.entries(), (Entries{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
  note("infer", 12).get();
}

TEST_F(Operations, ACancelledDependentStillUsesUpTheSubmissionThatItWaitedFor) {
  execution.add_dependency("infer", "load");
  note("infer", 9).cancel();
  note("load", 1).get();
  execution.add_dependency("infer", "load");
  const auto second = note("infer", 3, {.priority = -1});
  EXPECT_EQ(execution.statistics().waiting, 1);
  note("load", 2);
  second.get();

  // A frame that is dropped whole leaves the next one its own submission.
  execution.add_dependency("infer", "load");
  note("infer", 9).cancel();
  execution.add_dependency("infer", "load");
  const auto fourth = note("infer", 5, {.priority = -1});
  note("load", 4);
  fourth.get();
  EXPECT_EQ(journal.entries(), (Entries{1, 2, 3, 4, 5}));
}

TEST_F(Operations, ASlowDeleterHoldsUpNoOperation) {
  const Gate deleting;
  block("user");
  execution.track_resource("weights", nullptr, "model", 8, deleting);
  const Future<void> released = execution.untrack_resource("weights");
  const auto next = note("next", 1);
  gate.open();
  deleting.await_arrivals();
  EXPECT_TRUE(next.wait_for(patience));
  EXPECT_TRUE(execution.pause().wait_for(patience));
  EXPECT_FALSE(released.ready());
  deleting.open();
  released.get();
}

TEST_F(Operations, AnEdgeHoldsBackOneThatIsAlreadyQueued) {
  block("first");
  const auto queued = note("queued", 2);
  execution.add_dependency("queued", "later");
  note("later", 1);
  gate.open();
  queued.get();
  EXPECT_EQ(journal.entries(), (Entries{1, 2}));
}

TEST_F(Operations, APauseRefusesNewOnesAndKeepsAcceptedOnesQueued) {
  block("running");
  const auto accepted = note("accepted", 1);
  std::stop_source impatient;
  const Future<void> given_up = execution.pause(impatient.get_token());
  const Future<void> paused = execution.pause();
  impatient.request_stop();
  EXPECT_FAILS(given_up.get(), cancelled);
  EXPECT_TRUE(execution.is_paused());
  EXPECT_FALSE(paused.ready());
  EXPECT_FAILS(note("refused", 9), paused, "refused");
  gate.open();
  paused.get();
  EXPECT_TRUE(execution.check_health().get().healthy);
  EXPECT_EQ(execution.statistics().queued, 1);
  execution.resume();
  accepted.get();
}

TEST_F(Operations, ThatAreStoppedBeforeTheyStartNeverStart) {
  block("running");
  std::stop_source source;
  const auto by_future = note("a", 9);
  const auto by_token = note("b", 9, {.stop_token = source.get_token()});
  const auto by_time = note("c", 9, {.timeout = std::chrono::milliseconds(1)});
  const auto dependent = note("d", 9, {.depends_on = {"a"}});
  by_future.cancel();
  source.request_stop();
  EXPECT_FAILS(by_future.get(), cancelled, "before it started");
  EXPECT_FAILS(by_token.get(), cancelled);
  EXPECT_FAILS(by_time.get(), timeout);
  EXPECT_FAILS(dependent.get(), dependency_failed, "cancelled");
  gate.open();
  execution.shutdown().get();
  EXPECT_EQ(journal.entries(), Entries{});
  const ExecutionStatistics statistics = execution.statistics();
  EXPECT_EQ(statistics.cancelled, 2);
  EXPECT_EQ(statistics.timed_out, 1);
  EXPECT_EQ(statistics.failed, 1);
  EXPECT_DOUBLE_EQ(statistics.success_rate, 0.2);
}

TEST_F(Operations, RunningWorkSeesItsStopTokenAndKeepsItsResources) {
  execution.track_resource("weights", nullptr, "model", 8, journal.noting(2));
  const auto running = execution.execute("running", [&](OperationInfo& info) {
    info.stream.wait(Signal(), 1);
    info.stream.enqueue(journal.noting(9));
    gate.pass();
    journal.note(info.stop_token.stop_requested());
  });
  gate.await_arrivals();
  running.cancel();
  EXPECT_FAILS(running.get(), cancelled, "after it started");
  const Future<void> released = execution.untrack_resource("weights");
  EXPECT_FALSE(released.ready());
  gate.open();
  released.get();
  note("running", 3).get();
  EXPECT_EQ(journal.entries(), (Entries{1, 2, 3}));
}

TEST_F(Operations, ShutdownResumesDrainsAndCancelsWhatCanNeverStart) {
  block("running");
  note("accepted", 1);
  execution.add_dependency("orphan", "never");
  const auto orphan = note("orphan", 9);
  execution.pause();
  const Future<void> closed = execution.shutdown();
  EXPECT_FAILS(orphan.get(), cancelled, "never submitted");
  EXPECT_FAILS(note("late", 9), unavailable, "shut down");
  EXPECT_FALSE(closed.ready());
  gate.open();
  closed.get();
  EXPECT_EQ(journal.entries(), Entries{1});
}

TEST_F(Operations, TheDestructorDrainsButNeverWaitsOnItsOwnThread) {
  const Future<int> drained =
      ExecutionContext(context).execute("a", [](OperationInfo&) { return 1; });
  EXPECT_TRUE(drained.ready());
  std::optional<ExecutionContext> own(std::in_place, context);
  const auto inside = own->execute("b", [&](OperationInfo&) {
    gate.pass();
    own.reset();
  });
  gate.open();
  EXPECT_TRUE(inside.wait_for(patience));
}

TEST(OperationGraphs, WithRandomFailuresAndCancellationsEachFutureCompletesOnce) {
  constexpr std::size_t size = 300;
  for (unsigned seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 random(seed);
    std::vector<std::atomic<int>> runs(size);
    std::vector<std::vector<std::size_t>> needs(size);
    std::vector<Future<void>> futures;
    const ExecutionContext execution(Context("cpu"), {.concurrency = 1 + seed % 4});
    for (std::size_t index = 0; index < size; ++index) {
      const std::string id = std::to_string(index);
      OperationOptions options{.priority = -static_cast<int>(random() % 3)};
      for (std::size_t edge = index == 0 ? 0 : random() % 3; edge > 0; --edge) {
        const std::size_t need = needs[index].emplace_back(random() % index);
        const unsigned way = random() % 3;
        if (way == 0) execution.add_dependency(id, std::to_string(need));
        if (way == 1) options.depends_on.emplace_back(std::to_string(need));
        if (way == 2) options.depends_on.emplace_back(futures[need]);
      }
      const bool fails = random() % 20 == 0;
      futures.push_back(execution.execute(
          id,
          [&, index, fails](OperationInfo& info) {
            for (const std::size_t need : needs[index]) EXPECT_EQ(runs[need], 1);
            ++runs[index];
            info.stream.enqueue([fails] {
              if (fails) throw std::runtime_error("injected");
            });
          },
          options));
      if (random() % 15 == 0)
        futures[index - random() % std::min<std::size_t>(index + 1, 8)].cancel();
    }
    ASSERT_TRUE(execution.shutdown().wait_for(patience)) << execution.describe_stalls();
    std::uint64_t succeeded = 0;
    for (std::size_t index = 0; index < size; ++index) {
      ASSERT_TRUE(futures[index].ready());
      const bool ok = futures[index].status().ok();
      succeeded += ok;
      EXPECT_TRUE(runs[index] == 1 || (runs[index] == 0 && !ok));
      for (const std::size_t need : needs[index]) {
        EXPECT_TRUE(futures[need].status().ok() || runs[index] == 0);
      }
    }
    const ExecutionStatistics totals = execution.statistics();
    EXPECT_EQ(totals.succeeded, succeeded);
    EXPECT_EQ(totals.succeeded + totals.failed + totals.cancelled, size);
  }
}

TEST(OperationGraphs, AnIdCanBeDependedOnExactlyWhileItIsInTheHistory) {
  constexpr std::size_t history = 60;
  const ExecutionContext execution(Context("cpu"), {.history = history});
  std::mt19937 random(1);
  std::deque<std::string> finished;
  for (int step = 0; step < 3000; ++step) {
    const std::string id = std::to_string(random() % 150);
    const std::string need = std::to_string(random() % 150);
    const auto run = [&](const OperationOptions& options) {
      execution.execute(id, [](OperationInfo&) {}, options).get();
    };
    const bool remembered = std::ranges::find(finished, need) != finished.end();
    ASSERT_EQ(outcome_of([&] { run({.depends_on = {need}}); }).code(),
              remembered ? ErrorCode::ok : ErrorCode::not_found)
        << "step " << step;
    if (!remembered) run({});
    finished.push_back(id);
    if (finished.size() > history) finished.pop_front();
  }
}

}  // namespace
}  // namespace headrace::test
