#pragma once

#include <algorithm>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "base/locks.hpp"
#include "headrace/performance_report.hpp"
#include "monitor/analysis/intervals.hpp"
#include "monitor/recording.hpp"
#include "trace/run_outcome.hpp"

namespace headrace {
namespace monitor {

using Spans = std::vector<const Span*>;

/// One span came after another because of a dependency between streams or operations.
struct Edge {
  const Span* from;
  const Span* to;
};

/// A wait of the host: the work that it was for, and when it was over.
struct HostWait {
  const Span* awaited;
  Time end;
};

/// One device's part of a recording. Lists are in order of start, and sets lie within `observed`.
struct DeviceTimeline {
  Spans work, steps, waits, levels, pool_spans;
  Spans outcomes;  ///< Of the runs that ended in the window.
  Intervals observed, busy;
  std::vector<Time> stream_work_starts;
  std::uint64_t peak_bytes_in_use = 0;

  /// Whether it is a span or an attempt within which stream work starts.
  bool wraps_work(const Span& span) const {
    if (span.kind != Kind::user && span.kind != Kind::operation) return false;
    const auto next = std::ranges::lower_bound(stream_work_starts, span.start);
    return next != stream_work_starts.end() && *next < span.end;
  }
};

/// The types that a monitor's metrics are labelled with. The first to be seen keep their places, so
/// the set has a bound however long the monitor lives.
class MetricTypes {
 public:
  std::set<std::string> admit(const std::vector<DeviceReport>& devices);

 private:
  Mutex mutex_;  // Guards `types_`.
  std::set<std::string> types_;
};

PerformanceReport analyze(Recording recording, MetricTypes* metric_types = nullptr);

}  // namespace monitor

/// A recording that has been put in order, for a report and its exports. It points into itself.
struct detail::Analysis {
  Analysis() = default;
  /// Narrows the window to what is complete, and drops the spans outside it.
  explicit Analysis(monitor::Recording source);
  Analysis(const Analysis&) = delete;
  Analysis& operator=(const Analysis&) = delete;

  static const Analysis& of(const PerformanceReport& report);
  static void attach(PerformanceReport& report, std::shared_ptr<const Analysis> analysis) {
    report.analysis_ = std::move(analysis);
  }

  std::size_t index_of(const trace::Span* span) const { return span - recording.spans.data(); }
  monitor::Interval clipped(const trace::Span& span) const {
    return {std::max(span.start, recording.begin), std::min(span.end, recording.end)};
  }

  monitor::Recording recording;
  std::vector<monitor::DeviceTimeline> devices;
  monitor::Intervals active;
  bool overflowed = false;  ///< Whether dropped events have shortened the window.

  // From `trace_dependencies`.
  std::vector<monitor::Edge> edges;
  std::vector<monitor::HostWait> host_waits;  ///< In order of end.
  monitor::Spans waits_on_other_devices;
  monitor::Spans critical_path;  ///< In order.

  std::set<std::string> metric_types;
};

namespace monitor {

using detail::Analysis;

inline bool waits_for_memory(const Span& wait) {
  const auto& details = wait.work.label->details;
  return !details.empty() && details.front().second == trace::memory_gate;
}

/// Whether any of the runs has a latency. One that failed or was cancelled has none.
inline bool has_latency(const RunCounts& counts) {
  return counts.succeeded + counts.missed_deadline != 0;
}

inline double seconds(Time time) { return static_cast<double>(time) * 1e-9; }
inline double seconds(std::chrono::nanoseconds time) { return seconds(time.count()); }
/// 0 if there is no whole.
template <class Part, class Whole>
double share(Part part, Whole whole) {
  return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
}

/// By nearest rank, so each is a time that occurred. It reorders the times.
TimePercentiles percentiles_of(std::vector<Time>& times);
/// The algorithm of a run's kernel, or empty for other spans.
std::string_view kernel_of(const Span& span);

/// The union of those of the spans, which are in order of start, that `keep` accepts.
template <class Predicate>
Intervals cover(const Spans& spans, Predicate keep) {
  Intervals result;
  for (const Span* span : spans) {
    if (keep(*span)) result.append({span->start, span->end});
  }
  return result;
}
inline Intervals cover(const Spans& spans) {
  return cover(spans, [](const Span&) { return true; });
}

// The stages of `analyze`, in order.
void trace_dependencies(Analysis& analysis);
DeviceReport summarize_device(const Analysis& analysis, std::size_t device);
std::vector<OperatorReport> summarize_operators(const Analysis& analysis);
CriticalPath summarize_critical_path(const Analysis& analysis);
void summarize_runs(const Analysis& analysis, PerformanceReport& report);
std::vector<MissedDeadline> explain_misses(const Analysis& analysis, std::size_t device);
std::vector<Finding> diagnose(const Analysis& analysis, const std::vector<MissedDeadline>& misses);
std::string verdict_on(const Analysis& analysis, const PerformanceReport& report);

}  // namespace monitor
}  // namespace headrace
