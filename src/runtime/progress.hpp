#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "base/timeline.hpp"
#include "headrace/detail/fwd.hpp"
#include "headrace/export.hpp"
#include "headrace/timeout.hpp"
#include "trace/tap.hpp"

namespace headrace::detail {

struct ClockLog;

/// How far a stream has come, counted in operations from 1. It outlives the stream for those who
/// hold a point in it.
struct Progress {
  std::uint64_t id = 0;  ///< Unique in the process.
  std::string name;
  std::weak_ptr<StreamState> stream;
  std::shared_ptr<trace::Tap> tap;
  bool has_queue = false;                       ///< Whether the device has queues of its own.
  std::atomic<std::uint64_t> error_clears = 0;  ///< How often an error has been cleared.
  std::shared_ptr<ClockLog> clocks;             ///< The race checker's, under its lock.
  std::atomic<std::uint32_t> generation = 0;    ///< Of the process that last submitted to it.

  alignas(cache_line) Timeline completed;
  /// The latest operation that has begun to tell its waiters. `completed` follows within moments.
  std::atomic<std::uint64_t> announced = 0;
  Timeline issued;  ///< Given to the device's queue. Unused without one.
};

/// The moment when a stream has finished the operation with this number, and all before it.
struct HEADRACE_INTERNAL ProgressPoint {
  std::shared_ptr<Progress> progress;
  std::uint64_t sequence = 0;

  bool passed() const noexcept { return !progress || progress->completed.reached(sequence); }
  /// Whether it is behind CPU work that was pending at a fork, and so never passes in this child.
  /// The calls that wait for such a point throw `unavailable`.
  bool orphaned() const noexcept {
    return progress && progress->generation != process_generation() && !progress->has_queue &&
           !passed();
  }
  trace::Point traced() const noexcept { return {progress ? progress->id : 0, sequence}; }
  /// Tells the monitor that the calling thread is about to wait for it.
  void note_host_wait() const noexcept;
  /// As `passed`, after asking the device.
  bool poll() const;
  /// As `poll`, again and again for a short part of `limit`, unless `enough` is set meanwhile.
  bool poll_briefly(Timeout limit, const std::atomic<bool>& enough) const;
  /// Blocks; false if the time runs out first.
  bool wait(Timeout limit) const;
  /// Throws `deadlock` if the calling thread is what keeps the stream from getting there.
  void refuse_self_wait() const;
  /// Throws `unavailable` if it is orphaned.
  void refuse_orphan() const;
  /// If the operation has told its waiters, lets the stream pass it, so that they find it finished.
  void catch_up() const noexcept;
  /// Calls `function` when the point has passed, which may be here. It must be brief and not throw.
  void when_passed(const std::function<void()>& function) const;
  /// Asks that the passing be noticed promptly, which on a GPU takes a marker and polling.
  void hurry() const;
};

/// Marks the time from when an operation starts to tell its waiters until the stream has passed it.
class Announcement {
 public:
  Announcement(Progress& progress, std::uint64_t sequence) noexcept;
  Announcement(const Announcement&) = delete;
  Announcement& operator=(const Announcement&) = delete;
  ~Announcement();
};

}  // namespace headrace::detail
