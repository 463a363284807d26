#pragma once

#include <chrono>
#include <cstddef>

namespace headrace {

/// Work for the compute workers: a sequence of phases, each a set of independent tiles. Between two
/// tiles a worker may turn to a more urgent job, so a tile should take about 100 microseconds or
/// less, and never blocks.
class TileJob {
 public:
  virtual ~TileJob() = default;

  /// Starts the next phase and gives its number of tiles, or 0 when the job is done. It is called
  /// on one thread at a time, and sees the writes of all earlier tiles. Throwing fails the job.
  virtual std::size_t next_phase() = 0;

  /// Runs one tile of the current phase, beside others. Throwing fails the job: tiles that have not
  /// started are skipped, and no further phase begins.
  virtual void run_tile(std::size_t tile) = 0;

  /// Whether a thread that waits for the job may as well run it: it is too short to gain from the
  /// workers or to hold up urgent work, and none of it is the user's code.
  virtual bool can_run_inline() const { return false; }

  /// Roughly how long one worker would take over all of it, or 0 if that is not known.
  virtual std::chrono::nanoseconds expected_time() const { return {}; }
};

/// Runs the job on the calling thread.
inline void run_all_tiles(TileJob& job) {
  while (const std::size_t tiles = job.next_phase()) {
    for (std::size_t tile = 0; tile < tiles; ++tile) job.run_tile(tile);
  }
}

}  // namespace headrace
