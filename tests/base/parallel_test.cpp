#include "base/parallel.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <stdexcept>
#include <vector>

namespace headrace {
namespace {

TEST(ShareOut, RunsEachItemOnceAndNoTwoAsTheSameThread) {
  std::vector<int> runs(5000);
  std::array<std::atomic<bool>, most_loading_threads> busy{};
  parallel_for(runs.size(), 0, [&](std::size_t item, std::size_t thread) {
    EXPECT_FALSE(busy.at(thread).exchange(true));
    ++runs[item];
    busy.at(thread) = false;
  });
  EXPECT_EQ(std::ranges::count(runs, 1), 5000);
}

TEST(ShareOut, KeepsToTheCallerWhenGivenOneThread) {
  parallel_for(5000, 1, [](std::size_t /*item*/, std::size_t thread) { EXPECT_EQ(thread, 0); });
}

TEST(ShareOut, ThrowsOnlyWhenNoItemIsRunning) {
  std::atomic<int> running = 0;
  const auto work = [&](std::size_t item, std::size_t /*thread*/) {
    if (item == 100) throw std::length_error("item 100");
    ++running;
    std::vector<int> numbers(10'000);
    std::ranges::sort(numbers);
    --running;
  };
  EXPECT_THROW(parallel_for(1'000'000'000, 0, work), std::length_error);
  EXPECT_EQ(running, 0);
}

}  // namespace
}  // namespace headrace
