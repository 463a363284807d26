#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <utility>

#include "base/spin.hpp"
#include "headrace/timeout.hpp"

namespace headrace {

/// A rising counter that can be waited for without a thread. Advancing takes no lock unless it
/// releases somebody.
class Timeline {
 public:
  using Ticket = std::pair<std::uint64_t, std::uint64_t>;  // The value, and a serial number.

  std::uint64_t value() const noexcept { return value_; }
  bool reached(std::uint64_t value) const noexcept { return value_ >= value; }

  /// Raises the counter and calls those whom that releases. Hold no lock, and keep the timeline
  /// alive through the call. Callers that may overlap use `publish` under their own lock instead.
  void advance(std::uint64_t value) noexcept {
    publish(value);
    notify();
  }
  /// The two halves of `advance`. Calls to `publish` must not overlap.
  void publish(std::uint64_t value) noexcept { value_ = value; }
  void notify() noexcept {
    if (value_ >= least_wanted_) call_released();
  }

  /// Has `function`, which must be brief and not throw, called on the advancing thread when `value`
  /// is reached. If it already is, this returns false and drops the function.
  bool subscribe(std::uint64_t value, std::function<void()> function, Ticket* ticket = nullptr);
  /// The function may still be running, or about to run, when this returns.
  void unsubscribe(const Ticket& ticket) noexcept;

  /// Blocks the calling thread; false if the time runs out first.
  bool wait(std::uint64_t value, Timeout limit);

 private:
  using Subscribers = std::map<Ticket, std::function<void()>>;
  static constexpr std::uint64_t nobody = std::numeric_limits<std::uint64_t>::max();

  void call_released() noexcept;
  void update_least_wanted() noexcept;

  // A subscriber writes `least_wanted_` and then reads `value_`; an advance does the reverse. So
  // one of them always sees the other.
  std::atomic<std::uint64_t> value_ = 0;
  std::atomic<std::uint64_t> least_wanted_ = nobody;

  SpinLock lock_;  // Guards the members below, and writes to `least_wanted_`.
  Subscribers subscribers_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace headrace
