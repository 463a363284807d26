#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string>
#include <string_view>

#include "headrace/error.hpp"

namespace headrace::test {

/// What calling the function throws, or ok.
template <class Function>
Status outcome_of(Function&& function) {
  try {
    function();
    return {};
  } catch (...) {
    return Status(std::current_exception());
  }
}

inline ::testing::AssertionResult mentions(const std::string& text,
                                           std::initializer_list<std::string_view> phrases) {
  for (const std::string_view phrase : phrases) {
    if (text.find(phrase) == std::string::npos) {
      return ::testing::AssertionFailure() << "no \"" << phrase << "\" in: " << text;
    }
  }
  return ::testing::AssertionSuccess() << text;
}

inline ::testing::AssertionResult is_failure(const Status& status, ErrorCode code,
                                             std::initializer_list<std::string_view> phrases = {}) {
  if (status.code() == code) return mentions(status.message(), phrases);
  return ::testing::AssertionFailure() << "expected " << to_string(code) << ", got "
                                       << to_string(status.code()) << ": " << status.message();
}

}  // namespace headrace::test

/// The expression throws an error with this code, whose message has each of the given phrases.
#define EXPECT_FAILS(expression, code, ...)                                                   \
  EXPECT_TRUE(                                                                                \
      ::headrace::test::is_failure(::headrace::test::outcome_of([&] { (void)(expression); }), \
                                   ::headrace::ErrorCode::code, {__VA_ARGS__}))
