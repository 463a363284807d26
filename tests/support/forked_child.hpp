#pragma once

// Windows has no fork.
#ifndef _WIN32

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

namespace headrace::test {

/// Whether the function ends in a forked child, with its expectations met.
template <class Function>
bool passes_in_child(Function function) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    EXPECT_NO_THROW(function());
    std::fflush(stdout);
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

}  // namespace headrace::test

#endif
