#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdint>

#include "headrace/execution_reports.hpp"

namespace headrace::detail {

/// Percentiles of any number of times in fixed memory: 16 bins to each power of two.
class TimeHistogram {
 public:
  void add(std::chrono::nanoseconds time) {
    const std::uint64_t value = std::max<std::int64_t>(time.count(), 0);
    const unsigned shift = std::bit_width(value / (2 * columns));
    ++bins_[shift * columns + (value >> shift)];
    ++count_;
    max_ = std::max(max_, value);
  }

  TimePercentiles percentiles() const {
    return {percentile(50), percentile(95), percentile(99), std::chrono::nanoseconds(max_)};
  }

 private:
  static constexpr std::size_t columns = 16;

  /// The middle of the bin that holds it.
  std::chrono::nanoseconds percentile(std::uint64_t percent) const {
    const std::uint64_t rank = (count_ * percent + 99) / 100;
    std::size_t bin = 0;
    for (std::uint64_t seen = bins_[0]; seen < rank;) seen += bins_[++bin];
    const std::size_t shift = std::max<std::size_t>(bin / columns, 1) - 1;
    const std::uint64_t middle = ((2 * (bin - shift * columns) + 1) << shift) / 2;
    return std::chrono::nanoseconds(std::min(middle, max_));
  }

  std::array<std::uint64_t, 60 * columns> bins_ = {};
  std::uint64_t count_ = 0;
  std::uint64_t max_ = 0;
};

}  // namespace headrace::detail
