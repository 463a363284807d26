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

/// `wait_until` that takes `Clock::time_point::max()` as no limit.
template <class Predicate>
bool sleep_until(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
                 Clock::time_point deadline, Predicate done) {
  if (deadline != Clock::time_point::max()) return changed.wait_until(lock, deadline, done);
  changed.wait(lock, done);
  return true;
}

}  // namespace headrace
