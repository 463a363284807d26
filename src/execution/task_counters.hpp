#pragma once

#include <array>

#include "execution/histogram.hpp"
#include "execution/task.hpp"

namespace headrace::detail {

/// How many tasks are in each phase, and the totals so far. It is not thread-safe.
class TaskCounters {
 public:
  using Phase = Task::Phase;

  std::size_t count(Phase phase) const { return counts_[static_cast<std::size_t>(phase)]; }

  void set_phase(Task& task, Phase phase) {
    if (task.phase != Phase::expected) --counts_[static_cast<std::size_t>(task.phase)];
    ++counts_[static_cast<std::size_t>(phase)];
    task.phase = phase;
  }

  void count_failure(ErrorCode code) {
    ++(code == ErrorCode::cancelled ? totals.cancelled
       : code == ErrorCode::timeout ? totals.timed_out
                                    : totals.failed);
  }

  /// Fills in the fields that are about operations.
  ExecutionStatistics report() const {
    ExecutionStatistics statistics = totals;
    statistics.waiting = count(Phase::waiting);
    statistics.queued = count(Phase::queued);
    statistics.running = count(Phase::running);
    statistics.awaiting = count(Phase::awaiting);
    statistics.queue_time = queue_times.percentiles();
    statistics.run_time = run_times.percentiles();
    const std::uint64_t ended =
        totals.succeeded + totals.failed + totals.cancelled + totals.timed_out;
    if (ended > 0) statistics.success_rate = static_cast<double>(totals.succeeded) / ended;
    return statistics;
  }

  ExecutionStatistics totals;
  TimeHistogram queue_times, run_times;

 private:
  std::array<std::size_t, static_cast<std::size_t>(Phase::ended) + 1> counts_ = {};
};

}  // namespace headrace::detail
