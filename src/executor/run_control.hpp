#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "base/locks.hpp"
#include "base/timer.hpp"
#include "headrace/run.hpp"
#include "runtime/job.hpp"

namespace headrace::detail {

/// A run as its user sees it: the future, the handlers, and the ways to stop it.
class RunControl : public std::enable_shared_from_this<RunControl> {
 public:
  RunControl(std::string label, Results results, const RunDescriptor& descriptor, int priority);

  /// Called once the job is queued. It may stop the run at once, so hold no lock.
  Run attach(JobTicket ticket);

  /// For the job. `begin` comes before its first tile, and again if it starts again. All three
  /// throw the reason for a stop. `throw_if_stopped` reads only a flag, so a tile can afford it.
  void begin();
  void throw_if_due_to_stop();
  void throw_if_stopped();
  /// Relaxed: a tile that misses the flag is only work wasted, and the phase's end orders the rest.
  bool stopping() const { return stopping_.load(std::memory_order_relaxed); }

 private:
  Status cancellation() const;
  Status lateness() const;
  void check_stops();
  void stop(const Status& reason);
  void complete(const Status& status);
  void run_handlers();

  const std::string label_;
  const Results results_;
  const RunDescriptor::Handler on_scheduled_, on_completed_;
  const std::optional<std::chrono::steady_clock::time_point> deadline_;
  const std::stop_token stop_token_;
  const int priority_;
  const Promise<Results> promise_;
  std::atomic<bool> stopping_ = false;
  std::optional<std::stop_callback<std::function<void()>>> stop_callback_;

  // Only the one task that runs the handlers at a time uses these two.
  bool scheduled_reported_ = false;
  Status handler_failure_;

  Mutex mutex_;  // Guards the members below.
  decltype(JobTicket::abandon) abandon_;
  Timer timer_;
  Status stop_reason_;
  std::optional<Status> outcome_;
  bool started_ = false;
  bool handlers_posted_ = false;
};

}  // namespace headrace::detail
