#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <utility>

#include "headrace/export.hpp"

namespace headrace {

/// A call that is due later. Dropping the handle does not cancel it.
class HEADRACE_INTERNAL Timer {
 public:
  Timer() = default;
  Timer(Timer&& other) noexcept : due_(other.due_), id_(std::exchange(other.id_, 0)) {}
  Timer& operator=(Timer&& other) noexcept {
    due_ = other.due_;
    id_ = std::exchange(other.id_, 0);
    return *this;
  }

  /// Frees the function if it has not come due. It does not wait for a call that has.
  void cancel() noexcept;

 private:
  friend class TimerQueue;

  std::chrono::steady_clock::time_point due_;
  std::uint64_t id_ = 0;
};

/// Otherwise the first timer starts it, and that may be set where no failure can be reported.
void start_timer_thread();

/// Calls `function` on a host thread at `due`, or soon after.
HEADRACE_INTERNAL Timer call_at(std::chrono::steady_clock::time_point due,
                                std::function<void()> function);

/// As `call_at`, but on the timer's own thread: `function` must be brief and must not throw.
Timer call_inline_at(std::chrono::steady_clock::time_point due, std::function<void()> function);

}  // namespace headrace
