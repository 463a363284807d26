#include "base/running_job.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t end_unit = std::uint64_t{1} << 32;

std::uint64_t begin_of(std::uint64_t range) { return range % end_unit; }
std::uint64_t end_of(std::uint64_t range) { return range / end_unit; }
bool is_empty(std::uint64_t range) { return begin_of(range) == end_of(range); }

}  // namespace

std::size_t RunningJob::take_lane(std::size_t preferred) {
  std::size_t lane = preferred % lanes_.size();
  while (lanes_[lane].taken) lane = (lane + 1) % lanes_.size();
  lanes_[lane].taken = true;
  ++active_workers_;
  return lane;
}

void RunningJob::leave_lane(std::size_t lane) {
  lanes_[lane].taken = false;
  --active_workers_;
}

bool RunningJob::has_work() const {
  return unstarted_ || std::any_of(lanes_.begin(), lanes_.end(),
                                   [](const Lane& lane) { return !is_empty(lane.range); });
}

std::optional<std::size_t> RunningJob::claim_tile(std::size_t lane) {
  std::size_t index = lane;
  do {
    Lane& from = lanes_[index];
    std::uint64_t range = from.range;
    while (!is_empty(range)) {
      // A worker that is present keeps the front of its range, which it has been prefetching.
      if (index == lane || !from.taken) {
        if (from.range.compare_exchange_weak(range, range + 1)) return begin_of(range);
      } else if (from.range.compare_exchange_weak(range, range - end_unit)) {
        return end_of(range) - 1;
      }
    }
    index = index + 1 == lanes_.size() ? 0 : index + 1;
  } while (index != lane);
  return std::nullopt;
}

std::size_t RunningJob::claim_all_tiles() {
  std::size_t count = 0;
  for (Lane& lane : lanes_) {
    const std::uint64_t range = lane.range.exchange(0);
    count += end_of(range) - begin_of(range);
  }
  return count;
}

void RunningJob::run_tile(std::size_t tile) noexcept {
  if (failed_) return;
  try {
    job_.run_tile(tile);
  } catch (...) {
    record_failure();
  }
}

std::size_t RunningJob::next_phase() noexcept {
  if (failed_) return 0;
  try {
    const std::size_t tiles = job_.next_phase();
    if (tiles >= end_unit) fail(ErrorCode::internal, "a phase of {} tiles is too large", tiles);
    return tiles;
  } catch (...) {
    record_failure();
    return 0;
  }
}

void RunningJob::publish_phase(std::size_t tiles) {
  // Relaxed and release: a worker reaches the count and the phase's data only through a range.
  unfinished_tiles_.store(tiles, std::memory_order_relaxed);
  const std::uint64_t lanes = lanes_.size();
  std::uint64_t begin = 0;
  for (std::uint64_t lane = 0; begin < tiles; ++lane) {
    const std::uint64_t end = (tiles * (lane + 1) + lanes - 1) / lanes;
    if (end > begin) lanes_[lane].range.store(end * end_unit + begin, std::memory_order_release);
    begin = end;
  }
  ++announcements_;
}

void RunningJob::publish_end() {
  ended_ = true;
  ++announcements_;
}

void RunningJob::record_failure() noexcept {
  if (!failed_.exchange(true)) status_ = Status(std::current_exception());
}

}  // namespace headrace
