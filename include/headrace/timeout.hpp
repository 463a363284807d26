#pragma once

#include <chrono>

namespace headrace {

/// A time limit. Any `std::chrono` duration converts to it; one too long to represent is no limit.
class Timeout {
 public:
  using Clock = std::chrono::steady_clock;

  /// No limit.
  constexpr Timeout() = default;

  template <class Rep, class Period>
  constexpr Timeout(std::chrono::duration<Rep, Period> limit) {
    constexpr double century = 100 * 365 * 86400.0;
    const double seconds = std::chrono::duration<double>(limit).count();
    if (seconds <= 0) {
      limit_ = Clock::duration::zero();
    } else if (seconds < century) {
      limit_ = std::chrono::ceil<Clock::duration>(limit);
    }
  }

  constexpr bool limited() const { return limit_ != Clock::duration::max(); }
  constexpr Clock::duration duration() const { return limit_; }
  /// When the limit runs out, if it starts now.
  Clock::time_point deadline() const {
    return limited() ? Clock::now() + limit_ : Clock::time_point::max();
  }

 private:
  Clock::duration limit_ = Clock::duration::max();
};

}  // namespace headrace
