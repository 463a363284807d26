#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "base/spin.hpp"
#include "base/thread_activity.hpp"
#include "headrace/export.hpp"

namespace headrace {

/// Where continuations and timers stand among the priorities of streams.
inline constexpr int continuation_priority = 0;

/// Runs `task` on a host thread, never inside this call and never on a compute worker. Tasks start
/// in order of priority (lower first), then of arrival. Threads are added quickly while the others
/// are blocked, and slowly while they compute, so no task holds up another for long. What it throws
/// is logged.
HEADRACE_INTERNAL void post_to_host(int priority, std::function<void()> task);

/// Whether posted tasks are waiting for a thread.
bool host_tasks_waiting() noexcept;

/// Marks a wait for a lock that many tasks need, such as Python's GIL. A host thread in such a wait
/// does not count as blocked, since more threads would only join it.
class HEADRACE_INTERNAL WaitInLine {
 public:
  WaitInLine() noexcept;
  WaitInLine(const WaitInLine&) = delete;
  WaitInLine& operator=(const WaitInLine&) = delete;
  ~WaitInLine();
};

/// The threads behind `post_to_host`. A pool that has been used must never be destroyed.
class HostPool {
 public:
  HostPool();
  /// Up to `eager_threads` start as soon as there is work for them; the rest only on a stall.
  HostPool(std::size_t eager_threads, std::size_t max_threads);

  void post(int priority, std::function<void()> function);
  bool has_waiting() const noexcept { return waiting_ != 0; }

 private:
  struct Task {
    int priority;
    std::uint64_t arrival;
    std::function<void()> function;

    bool operator<(const Task& other) const {
      return priority != other.priority ? priority > other.priority : arrival > other.arrival;
    }
  };
  class Awake;
  enum class Help { none, wake, start, watch };

  Help add_searcher();
  Help choose_help();
  void get_help(Help help);
  std::size_t count_active_threads(Clock::time_point now);
  void check_for_stall();
  void serve();
  bool sleep();

  const std::size_t eager_threads_;
  const std::size_t max_threads_;
  std::atomic<std::size_t> waiting_ = 0;  // The size of `tasks_`, for readers without the lock.

  alignas(cache_line) SpinLock lock_;  // Guards the members down to `last_progress_`.
  std::vector<Task> tasks_;            // A heap.
  std::uint64_t arrivals_ = 0;
  std::size_t threads_ = 0;
  std::size_t searching_ = 0;  // Threads that will look at `tasks_` without being told to.
  std::size_t sleeping_ = 0;
  bool watching_ = false;
  std::uint64_t taken_when_watched_ = 0;
  Clock::time_point last_progress_;  // When the watch began, or last found that a task had started.

  Mutex awake_mutex_;  // Guards `awake_`, a list of the threads that are not asleep.
  Awake* awake_ = nullptr;

  Mutex sleep_mutex_;  // Guards `wakeups_`. It is taken before `lock_`.
  std::condition_variable_any woken_;
  std::size_t wakeups_ = 0;
};

}  // namespace headrace
