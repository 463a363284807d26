// Retries, the breaker, resources, health and statistics, on an injected clock.

#include <atomic>

#include "headrace/execution_context.hpp"
#include "support/gate.hpp"
#include "support/manual_device.hpp"
#include "support/outcome.hpp"

namespace headrace::test {
namespace {

using namespace std::chrono_literals;

class Recovery : public ::testing::Test {
 protected:
  ExecutionOptions options() {
    return {.recovery = {.backoff = 10us, .breaker_threshold = 2, .clock = [this] {
                           return std::chrono::steady_clock::time_point(std::chrono::seconds(time));
                         }}};
  }
  /// Fails its first attempts with the code, then gives the number of the attempt.
  static auto failing(int attempts, ErrorCode code) {
    return [=](OperationInfo& info) {
      if (info.attempt <= attempts) throw Error(code, "injected");
      return info.attempt;
    };
  }

  std::atomic<int> time = 0;
  const Context context{"cpu", {.memory_limit = 1 << 20}};
};

TEST_F(Recovery, RetriesAreOptInAndOnlyForTransientAndMemoryErrors) {
  const ExecutionContext execution(context, options());
  const auto run = [&](int failures, ErrorCode code, int retries) {
    return execution.execute("job", failing(failures, code), {.retries = retries}).get();
  };
  EXPECT_FAILS(run(1, ErrorCode::unavailable, 0), unavailable);
  EXPECT_EQ(run(2, ErrorCode::unavailable, 2), 3);
  EXPECT_FAILS(run(2, ErrorCode::timeout, 1), timeout);
  EXPECT_FAILS(run(1, ErrorCode::invalid_argument, 5), invalid_argument);
  EXPECT_FAILS(run(1, ErrorCode::device_lost, 5), device_lost);
  context.create_stream().allocate(1000);
  EXPECT_EQ(run(1, ErrorCode::out_of_memory, 1), 2);
  EXPECT_EQ(context.memory_pool().statistics().bytes_reserved, 0);
  EXPECT_EQ(execution.statistics().retries, 4);
  EXPECT_EQ(execution.statistics().errors.by_code[ErrorCode::unavailable], 3);
}

TEST_F(Recovery, BackoffDoublesUpToItsLimitWithJitter) {
  const ErrorHandler steady({.backoff = 10ms, .max_backoff = 50ms, .jitter = 0});
  EXPECT_EQ(steady.retry_delay(1), 10ms);
  EXPECT_EQ(steady.retry_delay(3), 40ms);
  EXPECT_EQ(steady.retry_delay(1000), 50ms);
  const ErrorHandler jittery({.backoff = 1s, .jitter = 0.5});
  const auto delay = jittery.retry_delay(1);
  EXPECT_TRUE(delay >= 500ms && delay <= 1s);
  EXPECT_NE(delay, jittery.retry_delay(1));
}

TEST_F(Recovery, TheBreakerOpensOnDeviceErrorsAndClosesAfterOneGoodTrial) {
  const ExecutionContext execution(context, options());
  const ErrorHandler handler = execution.error_handler();
  const auto run = [&](int failures, ErrorCode code = ErrorCode::device_lost) {
    return execution.execute("job", failing(failures, code)).get();
  };
  for (int round = 0; round < 3; ++round) EXPECT_FAILS(run(1, ErrorCode::io_error), io_error);
  EXPECT_FAILS(run(1), device_lost);
  EXPECT_EQ(handler.breaker_state(), BreakerState::closed);
  EXPECT_FAILS(run(1), device_lost);
  EXPECT_FAILS(run(0), unavailable, "breaker");
  EXPECT_FALSE(execution.check_health().get().components.at("breaker").healthy);
  time = 10;
  EXPECT_EQ(handler.breaker_state(), BreakerState::half_open);
  EXPECT_FAILS(run(1), device_lost);
  EXPECT_EQ(handler.breaker_state(), BreakerState::open);

  time = 20;
  const Gate gate;
  const auto trial = execution.execute("trial", [gate](OperationInfo&) { gate.pass(); });
  gate.await_arrivals();
  EXPECT_FAILS(run(0), unavailable, "breaker");
  gate.open();
  trial.get();
  EXPECT_EQ(run(0), 1);
}

TEST_F(Recovery, TheFallbackContextRerunsAnOperationAndServesWhileTheBreakerIsOpen) {
  ExecutionOptions with_fallback = options();
  with_fallback.recovery.fallback = Context("cpu");
  const ExecutionContext execution(context, with_fallback);
  for (const int attempts : {2, 2, 1}) {
    const auto result = execution.execute("job", [&](OperationInfo& info) {
      if (info.stream.context() == context) throw Error(ErrorCode::device_lost, "injected");
      return info.attempt;
    });
    EXPECT_EQ(result.get(), attempts);
  }
  EXPECT_EQ(execution.statistics().fallbacks, 3);
}

TEST_F(Recovery, ResourcesAreReleasedOnceAndLeftoversAreLogged) {
  std::string logged;
  int releases = 0;
  const auto count = [](void* counter) { ++*static_cast<int*>(counter); };
  {
    const ExecutionContext execution(context,
                                     {.logger = [&](LogLevel, auto text) { logged += text; }});
    for (const char* id : {"released", "kept", "forgotten"}) {
      execution.track_resource(id, &releases, "texture", 10, count);
    }
    EXPECT_FAILS(execution.track_resource("kept", nullptr, "", 0), invalid_argument, "kept");
    EXPECT_EQ(execution.statistics().resources["texture"].bytes, 30);
    execution.untrack_resource("released").get();
    execution.untrack_resource("kept", false).get();
    EXPECT_FAILS(execution.untrack_resource("released"), not_found);
    EXPECT_EQ(releases, 1);
    EXPECT_EQ(execution.statistics().resources["texture"].count, 1);
  }
  EXPECT_EQ(releases, 2);
  EXPECT_TRUE(mentions(logged, {"\"forgotten\" (texture, 10 bytes) leaked"}));
}

TEST_F(Recovery, TheHealthCheckPutsEachProblemInWords) {
  const ExecutionContext execution(context, options());
  EXPECT_EQ(execution.check_health().get().issues, std::vector<std::string>());
  EXPECT_EQ(execution.statistics().submitted, 0);

  const Stream stream = context.create_stream({.name = "knot"});
  const Buffer hoard = stream.allocate(1'000'000);
  const Signal signal;
  stream.wait(signal, 1);
  stream.signal(signal, 1);
  execution.track_resource("cache", nullptr, "table", 1);
  execution.add_dependency("infer", "load");
  execution.execute("infer", [](OperationInfo&) {});
  time = 1000;
  const HealthReport report = execution.check_health().get();
  const auto issue = [&](const char* name) { return report.components.at(name).issues.at(0); };
  EXPECT_FALSE(report.healthy);
  EXPECT_TRUE(report.components.at("device").healthy);
  EXPECT_TRUE(mentions(issue("operations"), {"\"infer\" is stuck", "\"load\""}));
  EXPECT_TRUE(mentions(issue("streams"), {"deadlock", "knot"}));
  EXPECT_TRUE(mentions(issue("memory"), {"pressure"}));
  EXPECT_TRUE(mentions(issue("resources"), {"cache", "unused"}));
  signal.signal(1);
}

TEST_F(Recovery, TheHealthCheckGivesUpOnADeviceThatDoesNotAnswer) {
  const Context single("cpu", {.threads = 1});
  const Gate gate;
  single.create_stream().launch(Kernel("hog", {.cpu = [gate](auto&) { gate.pass(); }}), {});
  gate.await_arrivals();
  const HealthReport report =
      ExecutionContext(single, {.health_timeout = 5ms}).check_health().get();
  EXPECT_TRUE(mentions(report.components.at("device").issues.at(0), {"no answer"}));
  std::stop_source source;
  const auto stopped = ExecutionContext(single).check_health(source.get_token());
  source.request_stop();
  EXPECT_FAILS(stopped.get(), cancelled);
  gate.open();
  single.synchronize();
}

TEST_F(Recovery, StatisticsGivePercentilesOfRunTime) {
  const ExecutionContext execution(context, options());
  for (int seconds = 1; seconds <= 100; ++seconds) {
    execution.execute("job", [&](OperationInfo&) { time += seconds; }).get();
  }
  const ExecutionStatistics statistics = execution.statistics();
  EXPECT_NEAR(statistics.run_time.p50 / 1.0s, 50, 2);
  EXPECT_NEAR(statistics.run_time.p99 / 1.0s, 99, 4);
  EXPECT_EQ(statistics.run_time.max, 100s);
  EXPECT_EQ(statistics.uptime, 5050s);
}

TEST_F(Recovery, StatisticsGiveQueueTimesStreamsAndLifetimeTotals) {
  const ExecutionContext execution(context, options());
  execution.add_dependency("late", "first");
  const Future<void> late = execution.execute("late", [](OperationInfo&) {});
  time = 7;
  execution.execute("first", [](OperationInfo&) {});
  late.get();
  execution.track_resource("gone", nullptr, "table", 5);
  execution.untrack_resource("gone").get();
  const ExecutionStatistics statistics = execution.statistics();
  EXPECT_EQ(statistics.queue_time.max, 7s);
  EXPECT_EQ(statistics.streams.created + statistics.streams.reused, 2);
  EXPECT_EQ(statistics.resources_ever.bytes, 5);
}

TEST_F(Recovery, TheEventManagerListsAndTimesEvents) {
  const EventManager events = ExecutionContext(context).event_manager();
  const Stream stream = context.create_stream();
  const Signal release;
  const auto elapsed = events.time(stream, [&] { stream.wait(release, 1); });
  const Event named = events.create(stream, "frame");
  EXPECT_EQ(events.list().back().name, "frame");
  release.signal(1);
  named.synchronize();
  EXPECT_GT(elapsed.get().count(), 0);
  EXPECT_EQ(events.statistics().total_time, elapsed.get());
  EXPECT_EQ(events.statistics().pending, 0);
}

TEST_F(Recovery, AppleSiliconIsToldByTheDevicesName) {
  const auto is_apple = [](const char* name) {
    return ExecutionContext(std::make_shared<ManualDevice>(name)->make_context())
        .is_apple_silicon();
  };
  EXPECT_TRUE(is_apple("Apple M2 Pro"));
#if !defined(__APPLE__)
  EXPECT_FALSE(is_apple("NVIDIA H100"));
#endif
}

TEST_F(Recovery, TheHealthCheckNoticesADeviceThatLosesData) {
  const auto device = std::make_shared<ManualDevice>();
  device->run();
  device->drops_copies = true;
  const HealthReport report = ExecutionContext(device->make_context()).check_health().get();
  EXPECT_TRUE(mentions(report.components.at("device").issues.at(0), {"other data"}));
}

TEST_F(Recovery, OperationsAndTheHealthCheckDoNotWaitForTheLegacyStream) {
  const Signal release;
  context.legacy_stream().wait(release, 1);
  const ExecutionContext execution(context);
  const auto done =
      execution.execute("job", [](OperationInfo& info) { info.stream.enqueue([] {}); });
  EXPECT_TRUE(done.wait_for(patience));
  EXPECT_TRUE(execution.check_health().get().components.at("device").healthy);
  release.signal(1);
}

TEST_F(Recovery, ARetryWaitsOutItsBackoffWhileOtherOperationsRun) {
  const ExecutionContext execution(context, {.recovery = {.backoff = 1h, .max_backoff = 1h}});
  const auto job = execution.execute("job", failing(1, ErrorCode::unavailable), {.retries = 1});
  ASSERT_TRUE(eventually([&] { return execution.statistics().retries == 1; }));
  execution.execute("other", [](OperationInfo&) {}).get();
  EXPECT_FALSE(job.ready());
  job.cancel();
  EXPECT_FAILS(job.get(), cancelled);
}

TEST_F(Recovery, TheHealthCheckReportsALostDevice) {
  const auto device = std::make_shared<ManualDevice>();
  const ExecutionContext execution(device->make_context());
  device->run();
  EXPECT_TRUE(execution.check_health().get().healthy);
  device->lose();
  const HealthReport report = execution.check_health().get();
  EXPECT_FALSE(report.healthy);
  EXPECT_TRUE(mentions(report.components.at("device").issues.at(0), {"faulted"}));
  EXPECT_EQ(execution.statistics().submitted, 0);
}

}  // namespace
}  // namespace headrace::test
