#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "base/timeline.hpp"
#include "headrace/detail/fwd.hpp"
#include "headrace/timeout.hpp"

namespace headrace::detail {

struct ClockLog;

/// How far a stream has come, counted in operations from 1. It outlives the stream for those who
/// hold a point in it.
struct Progress {
  std::uint64_t id = 0;  ///< Unique in the process.
  std::string name;
  std::weak_ptr<StreamState> stream;
  bool has_queue = false;                       ///< Whether the device has queues of its own.
  std::atomic<std::uint64_t> error_clears = 0;  ///< How often an error has been cleared.
  std::shared_ptr<ClockLog> clocks;             ///< The race checker's, under its lock.

  alignas(cache_line) Timeline completed;
  Timeline issued;  ///< Given to the device's queue. Unused without one.
};

/// The moment when a stream has finished the operation with this number, and all before it.
struct ProgressPoint {
  std::shared_ptr<Progress> progress;
  std::uint64_t sequence = 0;

  bool passed() const noexcept { return !progress || progress->completed.reached(sequence); }
  /// As `passed`, after asking the device.
  bool poll() const;
  /// Blocks; false if the time runs out first.
  bool wait(Timeout limit) const;
  /// Throws `deadlock` if the calling thread is what keeps the stream from getting there.
  void refuse_self_wait() const;
  /// Calls `function` when the point has passed, which may be here. It must be brief and not throw.
  void when_passed(const std::function<void()>& function) const;
  /// Asks that the passing be noticed promptly, which on a GPU takes a marker and polling.
  void hurry() const;
};

}  // namespace headrace::detail
