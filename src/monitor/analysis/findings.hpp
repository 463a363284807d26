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

/// With no severity or gain yet.
using Suspicion = std::optional<Finding>;

Suspicion find_starved_device(const Activity& activity);
Suspicion find_launch_bound(const Activity& activity);
Suspicion find_transfer_bound(const Activity& activity);
Suspicion find_low_bandwidth(const Activity& activity);
Suspicion find_poor_workgroups(const Activity& activity);
Suspicion find_memory_pressure(const Activity& activity);

}  // namespace headrace::monitor
