#pragma once

// What every call that blocks the application's thread has in common.

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "base/adaptive_spin.hpp"
#include "base/worker_pool.hpp"
#include "headrace/timeout.hpp"

namespace headrace {

/// Throws `deadlock` on a compute worker, where the awaited work might need that very worker.
void refuse_to_block_a_worker();

AdaptiveSpin& spin_of_waiting_thread() noexcept;

/// The short poll before a sleep. It catches host work that is about to finish, and is cut to
/// almost nothing while tiles are running, since they need the core.
template <class Predicate>
bool poll_before_sleeping(Timeout limit, Predicate done) {
  const Clock::duration budget = std::chrono::microseconds(compute_is_busy() ? 3 : 30);
  return spin_of_waiting_thread().until(std::min(budget, limit.duration()), done);
}

/// Puts one thread to sleep. It belongs to that one wait, so no forked child ever waits on it.
class Sleeper {
 public:
  /// Call it after making the sleeper's condition true.
  void wake() {
    {
      const std::lock_guard guard(mutex_);
    }
    woken_.notify_one();
  }

  /// False if the deadline comes first. `Clock::time_point::max()` is none.
  template <class Predicate>
  bool sleep(Clock::time_point deadline, Predicate done) {
    std::unique_lock lock(mutex_);
    if (deadline != Clock::time_point::max()) return woken_.wait_until(lock, deadline, done);
    woken_.wait(lock, done);
    return true;
  }

 private:
  Mutex mutex_;  // Orders the wake-up after the sleeper's last look at its condition.
  std::condition_variable_any woken_;
};

}  // namespace headrace
