#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "base/spin.hpp"
#include "base/tile_job.hpp"
#include "headrace/error.hpp"

namespace headrace {

/// While jobs compete, each worker chooses again this often.
inline constexpr auto review_interval = std::chrono::microseconds(500);
/// Once in this time, the job that has been passed over longest gets a worker until its next
/// review: 5% of one core.
inline constexpr auto starvation_limit = std::chrono::microseconds(10'000);

/// Caps how many workers run a set of jobs at once.
struct WorkerShare {
  std::size_t limit = 1;
  // The pool's own, under its lock.
  std::size_t busy = 0;
  std::uint32_t generation = 0;  ///< Of the process whose workers `busy` counts.
};

/// The compute workers of one CPU device. They start on first use, and again in a forked child.
/// Between tiles each turns to the most urgent job; equally urgent jobs divide the workers, except
/// that a much shorter one may go first.
class WorkerPool {
 public:
  /// If `cores` is not empty, worker i is pinned to `cores[i]`.
  explicit WorkerPool(std::size_t size, std::vector<int> cores = {});
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  /// Does not wait: the workers end by themselves when no job is left.
  ~WorkerPool();

  std::size_t size() const { return size_; }
  bool is_pinned() const { return !cores_.empty(); }

  /// Runs the job, then calls `done` on a worker; the job must live until then. Lower priorities
  /// are more urgent. `done` must not block or throw.
  void submit(TileJob& job, int priority, std::shared_ptr<WorkerShare> share,
              std::function<void(Status)> done);

 private:
  class TileScheduler;

  const std::size_t size_;
  const std::vector<int> cores_;
  SpinLock lock_;  // Guards the two members below.
  std::shared_ptr<TileScheduler> scheduler_;
  std::uint32_t generation_ = 0;
};

bool on_compute_worker() noexcept;

/// Whether any pool has a job.
HEADRACE_INTERNAL bool compute_is_busy() noexcept;

}  // namespace headrace
