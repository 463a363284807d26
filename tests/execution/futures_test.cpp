// Operations that return futures or depend on them, and what stall reports say of operations.

#include "headrace/execution_context.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"

namespace headrace::test {
namespace {

constexpr auto nothing = [](OperationInfo&) {};

class OperationFutures : public ::testing::Test {
 protected:
  const Journal journal;
  const Gate gate;
  const Context context{"cpu"};
  const ExecutionContext execution{context, {.concurrency = 1}};
};

TEST_F(OperationFutures, OneOfItsOwnStreamHoldsNoSlotAndDelaysNoPause) {
  const Signal release;
  const auto parked = execution.execute("parked", [release](OperationInfo& info) {
    info.stream.wait(release, 1);
    return info.stream.record().future();
  });
  EXPECT_TRUE(execution.execute("other", nothing).wait_for(patience));
  EXPECT_TRUE(execution.pause().ready());
  EXPECT_FALSE(parked.ready());
  release.signal(1);
  parked.get();
}

TEST_F(OperationFutures, AShutdownDoesNotWaitForOneWhoseOperationTimedOut) {
  const Promise<void> late;
  execution.track_resource("weights", nullptr, "model", 8, journal.noting(2));
  const auto slow = [&, id = std::string(100, 'x')](OperationInfo& info) -> Future<void> {
    const Future<void> awaited = late.future();
    co_await awaited;
    journal.note(info.stop_token.stop_requested() && id.back() == 'x');
  };
  Status status;
  do {
    const Future<void> result =
        execution.execute("slow", slow, {.timeout = std::chrono::milliseconds(5)});
    result.wait();
    status = result.status();
  } while (mentions(status.message(), {"before it started"}));
  EXPECT_TRUE(is_failure(status, ErrorCode::timeout));
  EXPECT_TRUE(execution.shutdown().wait_for(patience));

  // What the operation may still use lives until it really ends.
  EXPECT_EQ(journal.entries(), std::vector<int>());
  late.set_value();
  EXPECT_TRUE(eventually([&] { return journal.entries() == std::vector{1, 2}; }));
}

TEST_F(OperationFutures, AShutdownStillWaitsForTheStreamOfACancelledOperation) {
  const Promise<void> never;
  const auto result = execution.execute("slow", [&](OperationInfo& info) {
    info.stream.enqueue(gate);
    return never.future();
  });
  gate.await_arrivals();
  result.cancel();
  const Future<void> closed = execution.shutdown();
  execution.check_health().get();
  EXPECT_FALSE(closed.ready());
  gate.open();
  EXPECT_TRUE(closed.wait_for(patience));
}

TEST_F(OperationFutures, ACycleThroughThemIsRefusedWithItsPath) {
  const Promise<void> outside;
  const auto a = execution.execute("a", nothing, {.depends_on = {outside.future()}});
  const auto b = execution.execute("b", nothing, {.depends_on = {a.then([] {})}});
  EXPECT_FAILS(execution.add_dependency("a", "b"), deadlock, "a -> b -> a");
  execution.add_dependency("a", "c");
  EXPECT_FAILS(execution.execute("c", nothing, {.depends_on = {b}}), deadlock, "c -> b -> a -> c");
  a.cancel();
  EXPECT_FAILS(b.get(), dependency_failed);
}

TEST_F(OperationFutures, ReturningThatOfItsOwnDependentIsADeadlock) {
  const auto outer = execution.execute("outer", [&](OperationInfo&) {
    return execution.execute("inner", nothing, {.depends_on = {"outer"}});
  });
  EXPECT_TRUE(outer.wait_for(patience));
  outer.cancel();
  EXPECT_FAILS(outer.get(), deadlock, "outer -> inner -> outer");
}

TEST_F(OperationFutures, WorkThatHostWorkAddsToTheStreamIsPartOfTheOperation) {
  for (int round = 0; round < 2000; ++round) {
    const auto ran = std::make_shared<std::atomic<bool>>(false);
    const auto nest = [ran](OperationInfo& info) {
      info.stream.enqueue([ran, stream = info.stream] { stream.enqueue([ran] { *ran = true; }); });
    };
    execution.execute("nested", nest).get();
    ASSERT_TRUE(*ran) << "round " << round;
  }
}

TEST_F(OperationFutures, TheContextsStallReportListsBlockedOperations) {
  const Signal frame("frame");
  const auto load = execution.execute("load", [&](OperationInfo& info) {
    info.stream.wait(frame, 1);
    gate.open();
  });
  execution.add_dependency("infer", "warm up");
  const auto infer = execution.execute("infer", nothing, {.depends_on = {load}});
  gate.pass();
  EXPECT_TRUE(
      mentions(context.describe_stalls(),
               {R"(operation "load" waits for its stream "stream )", R"(signal "frame")",
                R"("infer" waits for "warm up" (not submitted yet), the future of "load")"}));
  EXPECT_EQ(execution.describe_stalls(), context.describe_stalls());
  execution.execute("warm up", nothing);
  frame.signal(1);
  infer.get();
  EXPECT_EQ(context.describe_stalls(), "");
}

TEST_F(OperationFutures, TheWatchdogLogsAnOperationThatNothingProvidesFor) {
  const Promise<std::string> logged;
  set_logger([logged](LogLevel, std::string_view text) { logged.set_value(std::string(text)); },
             LogLevel::warning);
  const ExecutionContext watched(Context("cpu", {.watchdog = std::chrono::milliseconds(20)}));
  watched.add_dependency("infer", "load");
  watched.execute("infer", nothing);
  const bool was_logged = logged.future().wait_for(patience);
  set_logger({});
  ASSERT_TRUE(was_logged);
  EXPECT_TRUE(mentions(logged.future().get(), {"no progress", R"("infer" waits for "load")"}));
}

}  // namespace
}  // namespace headrace::test
