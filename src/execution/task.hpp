#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/spin.hpp"
#include "base/timer.hpp"
#include "headrace/detail/operation_body.hpp"

namespace headrace::detail {

struct Task;
using TaskPtr = std::shared_ptr<Task>;
using StopCallback = std::stop_callback<std::function<void()>>;

/// One submission of an operation, or the place kept for one that an edge has named in advance.
/// The scheduler's lock guards all of it, except that a running attempt owns the body's function.
struct Task {
  /// Where it is in its life. That it has an outcome is separate: running work can be cancelled.
  enum class Phase : unsigned char { expected, waiting, queued, running, awaiting, ended };

  explicit Task(std::string id) : id(std::move(id)) {}

  bool started() const { return attempts > 0; }

  const std::string id;
  Phase phase = Phase::expected;
  bool settled = false;
  /// Once settled: null for success, and else the first failure along the dependencies, in words.
  std::shared_ptr<const std::string> root_cause;

  std::vector<TaskPtr> needs;       ///< Both are emptied when it settles.
  std::vector<TaskPtr> dependents;  ///< It may still list some that have settled.
  std::size_t edges_in = 0;         ///< While expected: its dependents that have not settled.
  std::size_t unmet = 0;            ///< Tasks and futures that it still waits for.

  std::uint64_t serial = 0;
  int priority = 0;
  int attempts = 0;
  int retries_used = 0;
  int retries = 0;
  bool on_fallback = false;
  Clock::time_point submitted_at;
  std::list<TaskPtr>::iterator place;  ///< Among the tasks that have not ended.
  std::unique_ptr<OperationBody> body;
  std::stop_token caller_stop;
  std::unique_ptr<StopCallback> caller_stop_watch;
  std::optional<ErrorCode> stop_reason;     ///< Set while a running attempt is being told to stop.
  std::stop_source stop{std::nostopstate};  ///< Made at the first attempt.
  Timer deadline;
  Timer retry;
};

}  // namespace headrace::detail
