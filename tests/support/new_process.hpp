#pragma once

#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>

namespace headrace::test {

/// A death test's process reports nothing but its standard error, so its failures go there.
[[noreturn]] inline void exit_with_test_result() {
  const ::testing::TestResult& result =
      *::testing::UnitTest::GetInstance()->current_test_info()->result();
  for (int index = 0; index < result.total_part_count(); ++index) {
    const ::testing::TestPartResult& part = result.GetTestPartResult(index);
    if (part.failed()) std::fprintf(stderr, "line %d: %s\n", part.line_number(), part.message());
  }
  std::exit(::testing::Test::HasFailure() ? 1 : 0);
}

}  // namespace headrace::test

/// Runs the test again up to here in a new process, which then calls the function and exits through
/// the usual handlers.
#define EXPECT_IN_NEW_PROCESS(function)                                \
  GTEST_FLAG_SET(death_test_style, "threadsafe");                      \
  EXPECT_EXIT((function(), ::headrace::test::exit_with_test_result()), \
              ::testing::ExitedWithCode(0), "")
