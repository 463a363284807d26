#include "base/running_job.hpp"

#include <algorithm>
#include <limits>

#include "base/fail.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t end_unit = std::uint64_t{1} << 32;

std::uint64_t begin_of(std::uint64_t range) { return range % end_unit; }
std::uint64_t end_of(std::uint64_t range) { return range / end_unit; }
bool is_empty(std::uint64_t range) { return begin_of(range) == end_of(range); }

}  // namespace

std::size_t RunningJob::take_seat(std::size_t preferred) {
  std::size_t seat = preferred % seats_.size();
  while (seats_[seat].taken) seat = (seat + 1) % seats_.size();
  seats_[seat].taken = true;
  ++attendance_;
  return seat;
}

void RunningJob::leave_seat(std::size_t seat) {
  seats_[seat].taken = false;
  --attendance_;
}

bool RunningJob::has_work() const {
  return unstarted_ || std::any_of(seats_.begin(), seats_.end(),
                                   [](const Seat& seat) { return !is_empty(seat.range); });
}

std::optional<std::size_t> RunningJob::claim_tile(std::size_t seat) {
  std::size_t index = seat;
  do {
    Seat& from = seats_[index];
    std::uint64_t range = from.range;
    while (!is_empty(range)) {
      // A worker that is present keeps the front of its range, which it has been prefetching.
      if (index == seat || !from.taken) {
        if (from.range.compare_exchange_weak(range, range + 1)) return begin_of(range);
      } else if (from.range.compare_exchange_weak(range, range - end_unit)) {
        return end_of(range) - 1;
      }
    }
    index = index + 1 == seats_.size() ? 0 : index + 1;
  } while (index != seat);
  return std::nullopt;
}

std::size_t RunningJob::claim_all_tiles() {
  std::size_t count = 0;
  for (Seat& seat : seats_) {
    const std::uint64_t range = seat.range.exchange(0);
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
  const std::uint64_t seats = seats_.size();
  std::uint64_t begin = 0;
  for (std::uint64_t seat = 0; begin < tiles; ++seat) {
    const std::uint64_t end = (tiles * (seat + 1) + seats - 1) / seats;
    if (end > begin) seats_[seat].range.store(end * end_unit + begin, std::memory_order_release);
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
