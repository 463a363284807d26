#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "base/locks.hpp"
#include "headrace/detail/fwd.hpp"

namespace headrace::detail {

/// The line in which a context's jobs wait for memory, by priority and then by age.
///
/// A job that finds the pool full gives back all that it took, so no job ever waits while it holds
/// memory that another waits for. The first in line tries again whenever a job stops running, and a
/// job fails only if it did not fit while no other ran.
class MemoryQueue {
 public:
  class Turn;

  /// Whether any job has been submitted and has not ended.
  bool has_jobs() const { return jobs_ != 0; }

 private:
  using Place = std::pair<int, std::uint64_t>;  // The priority, and the number of the job.

  std::unique_lock<SpinLock> lock();
  void wake_first(std::unique_lock<SpinLock> lock);

  std::atomic<std::size_t> jobs_ = 0;

  SpinLock lock_;  // Guards the members below, and those of the turns.
  std::map<Place, Turn*> line_;
  std::size_t running_ = 0;
  std::uint64_t arrivals_ = 0;
  std::uint64_t stops_ = 0;  // How often a job has stopped running.
  std::uint32_t generation_ = 0;
};

/// One job's part in the queue. One thread at a time calls it, and holds no lock.
class MemoryQueue::Turn {
 public:
  Turn(MemoryQueue& queue, StreamState& stream);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { end(); }

  /// Whether the job may run now. If not, its stream is woken when it should ask again.
  bool begin(bool jumps_the_line);
  /// The job has what it needs to start, so the next in line may try.
  void took_memory();
  /// The job found the pool full, and has given everything back. False if no other job has run
  /// since it began, so that waiting for one cannot help. Otherwise it is in line.
  bool wait_for_others();
  /// Its memory is back in the pool. Later calls do nothing.
  void end() noexcept;

 private:
  friend class MemoryQueue;

  bool may_run() const;
  void leave_line();
  void stop_running();

  MemoryQueue* queue_;
  StreamState& stream_;
  Place place_;
  bool in_line_ = false, running_ = false, has_memory_ = false;
  std::uint64_t stops_seen_ = 0;  // The queue's `stops_`, less those that it has not tried since.
  bool has_failed_ = false;
  int restarts_ = 0;  // How often it ran out of memory part of the way through.
};

}  // namespace headrace::detail
