#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "base/spin.hpp"
#include "base/timer.hpp"
#include "headrace/detail/fwd.hpp"
#include "runtime/progress.hpp"

namespace headrace::detail {

/// The line in which a context's jobs wait for memory, by priority and then by age.
///
/// A job that finds the pool full gives back all that it took, so no job ever waits while it holds
/// memory that another waits for. The first in line tries again whenever a job stops running or
/// less memory is in use. A job fails only if it did not fit while no other ran, and the callers of
/// the last ones have had time to drop their results.
class MemoryQueue {
 public:
  class Turn;

  /// Whether any job has been submitted and has not ended.
  bool has_jobs() const { return jobs_ != 0; }
  /// A job is about to take memory before its turn. It gets as long to start as the caller of one
  /// that has ended gets to drop its results.
  void expect_memory_back();

 private:
  using Position = std::pair<int, std::uint64_t>;  // The priority, and the number of the job.

  std::unique_lock<SpinLock> lock();
  void wake_first(std::unique_lock<SpinLock> lock);

  std::atomic<std::size_t> jobs_ = 0;

  SpinLock lock_;  // Guards the members below, and those of the turns.
  std::map<Position, Turn*> line_;
  std::size_t running_ = 0;
  std::uint64_t arrivals_ = 0;
  std::uint64_t stops_ = 0;  // How often a job has stopped running.
  Clock::time_point results_dropped_by_;
  std::uint32_t generation_ = 0;
};

/// One job's part in the queue. One thread at a time calls it, and holds no lock.
class MemoryQueue::Turn {
 public:
  /// A job that has its arena already gains nothing by waiting, and would keep that from others. So
  /// its first try jumps the line.
  Turn(StreamState& stream, bool has_arena);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { end(false); }

  bool is_running() const { return running_; }
  /// Whether the job may run now. If not, its stream is woken when it should ask again.
  bool begin();
  /// The job has what it needs to start, so the next in line may try.
  void took_memory();
  /// The job found the pool full, and has given everything back. False if nothing that is under way
  /// could make room. Otherwise it must begin again.
  bool wait_for_room();
  /// Its memory is back in the pool. Later calls do nothing.
  void end(bool left_results) noexcept;

 private:
  friend class MemoryQueue;

  // The context's `allocation_wait` counts from the job's first wait.
  bool is_overdue() const { return gives_up_at_ && Clock::now() >= *gives_up_at_; }
  bool is_first() const;
  bool may_try_again(std::size_t bytes_in_use) const;
  bool wait_for_others();
  void start_patience();
  void ask_again(bool soon);
  void leave_line();
  void stop_running();

  MemoryQueue* queue_;
  StreamState& stream_;
  Position position_;
  bool in_line_ = false, running_ = false, has_memory_ = false;
  bool has_arena_, has_failed_ = false;
  // How things stood at its last try.
  std::uint64_t stops_seen_ = 0;
  std::size_t bytes_seen_ = std::numeric_limits<std::size_t>::max();
  bool awaited_results_ = false;
  ProgressPoint awaited_release_;  // Of work that is no job, and that will free memory.
  std::optional<Clock::time_point> gives_up_at_;
  Timer next_look_;
  int restarts_ = 0;  // How often it ran out of memory part of the way through.
};

}  // namespace headrace::detail
