// Stopping and ending at awkward moments.

#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <optional>

#include "headrace/execution_context.hpp"

namespace headrace {
namespace {

TEST(Teardown, NoStreamWorkStartsOnceTheFutureHasReportedATimeout) {
  std::atomic<int> late = 0;
  {
    const ExecutionContext execution(default_context());
    for (int round = 0; round < 200; ++round) {
      const Signal gate;
      const auto park = [&late, gate](OperationInfo& info) {
        info.stream.wait(gate, 1);
        info.stream.enqueue([&late] { ++late; });
      };
      const Future<void> result =
          execution.execute("parked", park, {.timeout = std::chrono::milliseconds(1)});
      result.wait();
      gate.signal(1);
      EXPECT_EQ(result.status().code(), ErrorCode::timeout);
    }
  }
  EXPECT_EQ(late, 0);
}

TEST(Teardown, AClassifierThatThrowsStillLeavesAnOutcome) {
  const auto classify = [](const Status&) -> std::optional<ErrorClass> {
    throw std::logic_error("classify");
  };
  const ExecutionContext execution(default_context(), {.recovery = {.classify = classify}});
  const Future<void> result =
      execution.execute("failing", [](OperationInfo&) { throw std::out_of_range("work"); });
  EXPECT_THROW(result.get(), std::out_of_range);
}

TEST(Teardown, ACancelledOperationMayHoldTheLastHandle) {
  const Promise<void> never;
  Future<void> result;
  Future<void> closed;
  {
    const ExecutionContext execution(default_context());
    result = execution.execute("holder", [execution](OperationInfo&) {},
                               {.depends_on = {never.future()}});
    closed = execution.shutdown();
  }
  result.cancel();
  EXPECT_TRUE(closed.wait_for(std::chrono::seconds(60)));
}

TEST(Teardown, TheProcessExitsWithAStaticContextThatCannotDrain) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto park_and_exit = [] {
    static const ExecutionContext execution(default_context());
    execution.execute("parked", [](OperationInfo& info) { info.stream.wait(Signal(), 1); });
    std::exit(0);
  };
  EXPECT_EXIT(park_and_exit(), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace headrace
