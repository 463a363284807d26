#pragma once

// The rules behind findings. Each gives the most that mending its fault could save, so where the
// record leaves a doubt, the time counts as saved.

#include <optional>

#include "monitor/analysis/analysis.hpp"

namespace headrace::monitor {

/// One device during the report's active time.
struct Activity {
  Activity(const Analysis& analysis, std::size_t index);

  const RecordedDevice& device;
  const DeviceTimeline& timeline;
  /// Without the spans and operations that only wrap stream work, which would hide its gaps.
  Spans work;
  Intervals period;  ///< The active time in which it was observed.
  Intervals busy;
  Time period_time = 0, busy_time = 0;
  /// How many pieces of work shared the device, on average, while it was busy.
  double concurrency = 1;

  // The gaps between its work, by what came before them.
  Intervals stream_waits;  ///< A stream was waiting.
  Intervals round_trips;   ///< The host waited for a result before it submitted more.
  Intervals short_gaps, long_gaps;

  Time idle_time() const { return period_time - busy_time; }
};

/// Starting a piece of work costs a few microseconds, which matters in one that is shorter than
/// this.
constexpr Time longest_short_work = 50'000;

/// Whether `find_low_bandwidth` judges the kernel, if it is bound by memory. `find_under_roofline`
/// judges the others: those whose data may all be in a cache, and a run's kernels that compute on
/// each byte so often that the order of their reads is not why they are slow.
inline bool streams_memory(const Span& span) {
  const bool reuses_data =
      span.kind == Kind::step && span.work.flops >= 4 * static_cast<double>(span.work.bytes);
  return span.work.bytes >= 1 << 20 && !reuses_data;
}

/// The kernels that did all their work, whether a run's or the application's.
template <class Visit>
void for_each_kernel(const Activity& activity, Visit visit) {
  for (const Spans* list : {&activity.work, &activity.timeline.steps}) {
    for (const Span* span : *list) {
      const bool is_kernel =
          span->kind == Kind::kernel || span->kind == Kind::step || span->kind == Kind::user;
      if (is_kernel && !span->running && !span->failed) visit(*span);
    }
  }
}
template <class Visit>
void for_each_long_kernel(const Activity& activity, Visit visit) {
  for_each_kernel(activity, [&](const Span& span) {
    if (span.duration() > longest_short_work) visit(span);
  });
}

/// The share of the device that a launch of this shape can keep busy.
double occupancy_of(const trace::Work& work, const RecordedDevice& device);

/// With no gain yet, and only the severity that it has whatever its gain.
using Suspicion = std::optional<Finding>;

Suspicion find_starved_device(const Activity& activity);
Suspicion find_launch_bound(const Activity& activity);
Suspicion find_transfer_bound(const Activity& activity);
Suspicion find_low_bandwidth(const Activity& activity);
Suspicion find_poor_workgroups(const Activity& activity);
Suspicion find_memory_pressure(const Activity& activity);
Suspicion find_under_roofline(const Analysis& analysis, const Activity& activity);
Suspicion find_fallback(const Activity& activity);
Suspicion find_missed_deadlines(const Activity& activity,
                                const std::vector<MissedDeadline>& misses);
Suspicion find_failures(const Activity& activity);

}  // namespace headrace::monitor
