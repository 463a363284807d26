#pragma once

// Loading, compiling and planning run outside the compute workers, where the system would share the
// cores evenly between them and an urgent job. So they stand back by themselves.

#include <chrono>
#include <cstddef>

#include "base/tile_job.hpp"
#include "headrace/export.hpp"

namespace headrace {

/// The thread that waits for an urgent job wakes when it ends. One that went on at that moment
/// could take its core until the system's next tick, which is up to 10 ms away.
inline constexpr auto time_to_take_results = std::chrono::microseconds(400);

/// Sleeps while more urgent jobs need the cores, for about 10 ms in every 10.5 at most. Long work
/// outside the workers calls it about as often as a tile ends.
HEADRACE_INTERNAL void yield_to_urgent_work() noexcept;

/// Runs the job on the calling thread, and yields between its tiles.
HEADRACE_INTERNAL void run_yielding(TileJob& job);

/// As `std::memcpy`, but it yields.
HEADRACE_INTERNAL void copy_yielding(std::byte* to, const std::byte* from,
                                     std::size_t bytes) noexcept;

/// While it lives, the thread works for a stream of this priority, and not of the default one.
class HEADRACE_INTERNAL WorkPriority {
 public:
  explicit WorkPriority(int priority) noexcept;
  WorkPriority(const WorkPriority&) = delete;
  WorkPriority& operator=(const WorkPriority&) = delete;
  ~WorkPriority();

  static int current() noexcept;

 private:
  const int previous_;
};

/// For the worker pools: a job that can use so many workers has come, or if negative has gone.
void count_urgent_workers(int priority, std::ptrdiff_t workers) noexcept;

}  // namespace headrace
