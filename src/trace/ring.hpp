#pragma once

#include <cstddef>
#include <limits>
#include <vector>

#include "base/spin.hpp"
#include "trace/run_tally.hpp"
#include "trace/span.hpp"

namespace headrace::trace {

/// Guards every ring and tap. Most spans go to one ring, which would need a lock anyway, so this
/// spares them a second for the tap.
SpinLock& record_lock() noexcept;

/// The latest spans, in the order in which they were written.
class Ring {
 public:
  static constexpr Time never = std::numeric_limits<Time>::max();

  struct Contents {
    std::vector<Span> spans;
    std::uint64_t dropped = 0;        ///< Ever.
    Time complete_since = 0;          ///< No span that was dropped ends later.
    std::vector<RunTallies> tallies;  ///< Ever, by device. The last devices may be missing.
  };

  explicit Ring(std::size_t capacity) : slots_(capacity) {}

  /// Those that end at `since` or later. It takes the lock in short turns, so writers go on.
  Contents read(Time since) const;

  // The rest needs the lock.
  void write(const Facts& facts, const TrackPointer& track, std::uint32_t device) noexcept;
  /// Spans that start from then on are not for this ring.
  Time off_since = never;

 private:
  void count_run(const Span& outcome);

  std::vector<Span> slots_;
  std::size_t next_ = 0;
  std::uint64_t written_ = 0;
  Time complete_since_ = 0;
  std::vector<RunTallies> tallies_;
};

}  // namespace headrace::trace
