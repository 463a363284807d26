#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/spin.hpp"
#include "base/tile_job.hpp"
#include "headrace/error.hpp"

namespace headrace {

/// Distributes the tiles of one job's phases among its workers by work stealing, without a lock.
///
/// Each worker has a lane, and each lane a contiguous range of the phase. The same lane gets the
/// same part of every phase, so its data tends to stay in that core's cache. A worker whose range
/// is empty steals from the others. The one that finishes a phase's last tile begins the next.
class RunningJob {
 public:
  RunningJob(TileJob& job, std::size_t lanes) : job_(job), lanes_(lanes) {}

  /// The scheduler's side. Calls to the first two must not overlap.
  std::size_t take_lane(std::size_t preferred);
  void leave_lane(std::size_t lane);
  std::size_t lanes() const { return lanes_.size(); }
  bool has_free_lane() const { return active_workers_ < lanes_.size(); }
  std::size_t active_workers() const { return active_workers_; }
  /// Whether a worker that came now would find something to do.
  bool has_work() const;

  /// True for exactly one caller, who must begin the first phase.
  bool claim_start() { return unstarted_ && unstarted_.exchange(false); }
  std::optional<std::size_t> claim_tile(std::size_t lane);
  /// If the job has failed, claims every tile that is left, and says how many those were.
  std::size_t claim_skipped_tiles() { return failed_ ? claim_all_tiles() : 0; }
  void run_tile(std::size_t tile) noexcept;
  /// Reports claimed tiles as done. If true, they were the last: the caller begins the next phase.
  bool finish_tiles(std::size_t count) { return (unfinished_tiles_ -= count) == 0; }

  /// The next phase's number of tiles; 0 when the job has ended or failed.
  std::size_t next_phase() noexcept;
  void publish_phase(std::size_t tiles);
  void publish_end();

  /// Changes when a phase or the end is published.
  std::uint64_t announcements() const { return announcements_; }
  bool ended() const { return ended_; }
  /// For the worker that saw the job end.
  Status take_status() { return std::move(status_); }

 private:
  struct alignas(cache_line) Lane {
    // The first unclaimed tile in the low half, and the end of the range in the high half. It needs
    // no phase tag: whatever range an exchange finds there belongs to the current phase.
    std::atomic<std::uint64_t> range = 0;
    std::atomic<bool> taken = false;
  };

  std::size_t claim_all_tiles();
  void record_failure() noexcept;

  TileJob& job_;
  std::vector<Lane> lanes_;
  std::atomic<std::size_t> active_workers_ = 0;
  std::atomic<bool> unstarted_ = true;
  std::atomic<bool> failed_ = false;
  Status status_;  // Written by whoever sets `failed_`, before that worker reports its tiles.

  alignas(cache_line) std::atomic<std::size_t> unfinished_tiles_ = 0;
  alignas(cache_line) std::atomic<std::uint64_t> announcements_ = 0;
  std::atomic<bool> ended_ = false;
};

}  // namespace headrace
