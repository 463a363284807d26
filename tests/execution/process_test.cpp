// What a whole process does: its exit, and its standard error.

#include <gmock/gmock.h>

#include <cstdlib>

#include "headrace/context.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"
#include "support/regex.hpp"
#include "support/system.hpp"

namespace headrace::test {
namespace {

TEST(ProcessDeathTest, ExitDoesNotWaitForParkedStreamsOrBlockedHostWork) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto leave_work = [] {
    static const Stream parked = default_context().create_stream();
    static const Stream blocked = default_context().create_stream();
    const Buffer flag = parked.allocate(4);
    parked.fill(flag, 0);
    parked.wait_value(flag, 1);
    const Gate gate;
    blocked.enqueue([gate] {
      gate.open();
      Signal().wait(1);
    });
    gate.pass();
    std::exit(0);
  };
  EXPECT_EXIT(leave_work(), ::testing::ExitedWithCode(0), "");
}

TEST(ProcessDeathTest, ChecksThatWereSwitchedOnWriteToStderrWithNoLogger) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto race_and_stall = [] {
    const Context context("cpu", {.watchdog = std::chrono::milliseconds(4), .check_races = true});
    const Stream a = context.create_stream({.name = "a"}), b = context.create_stream({.name = "b"});
    const Buffer buffer = a.allocate(256);
    const Signal never;
    a.enqueue([] {}, {.writes = {buffer}});
    b.enqueue([] {}, {.writes = {buffer}});
    a.wait(never, 1);
    // Its standard error is a file.
    eventually([] { return mentions(test::read_standard_error(), {"race", "is blocked"}); });
    std::_Exit(0);
  };
  EXPECT_EXIT(race_and_stall(), ::testing::ExitedWithCode(0),
              ::testing::AllOf(test::ContainsRegex("headrace: [^\n]*race"),
                               test::ContainsRegex("headrace: [^\n]*no progress")));
}

}  // namespace
}  // namespace headrace::test
