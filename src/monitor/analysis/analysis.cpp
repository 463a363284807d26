#include "monitor/analysis/analysis.hpp"

#include <algorithm>

#include "base/locks.hpp"
#include "trace/pool_level.hpp"

namespace headrace {
namespace monitor {
namespace {

constexpr std::size_t max_metric_types = 64;

// The times are copied out, since following the pointers would miss the cache at each comparison.
void sort_by_start(Spans& spans) {
  if (std::ranges::is_sorted(spans, {}, &Span::start)) return;
  std::vector<std::pair<Time, const Span*>> keyed;
  keyed.reserve(spans.size());
  for (const Span* span : spans) keyed.emplace_back(span->start, span);
  std::stable_sort(keyed.begin(), keyed.end());
  std::ranges::transform(keyed, spans.begin(), [](const auto& each) { return each.second; });
}

Spans* list_for(DeviceTimeline& device, Kind kind) {
  if (is_work(kind)) return &device.work;
  switch (kind) {
    case Kind::step:
      return &device.steps;
    case Kind::wait:
      return &device.waits;
    case Kind::memory:
      return &device.levels;
    case Kind::growth:
    case Kind::reclaim:
      return &device.pool_spans;
    default:
      return nullptr;
  }
}

void compare_devices(const Analysis& analysis, PerformanceReport& report) {
  Intervals any_busy;
  Time busy = 0;
  double total = 0, highest = 0;
  for (std::size_t index = 0; index < analysis.devices.size(); ++index) {
    const DeviceTimeline& device = analysis.devices[index];
    any_busy = any_busy | device.busy;
    busy += report.devices[index].busy.count();
    total += report.devices[index].utilization;
    highest = std::max(highest, report.devices[index].utilization);
    const Intervals waits = cover(analysis.waits_on_other_devices,
                                  [&](const Span& span) { return span.device == index; });
    report.waiting_on_each_other +=
        std::chrono::nanoseconds(((waits & device.observed) - device.busy).length());
  }
  if (busy == 0) return;
  const auto count = static_cast<double>(analysis.devices.size());
  report.balance = total / count / highest;
  report.scaling_efficiency = share(busy, any_busy.length()) / count;
}

}  // namespace

std::set<std::string> MetricTypes::admit(const std::vector<DeviceReport>& devices) {
  const std::lock_guard guard(mutex_);
  for (const DeviceReport& device : devices) {
    for (const TypeReport& type : device.types) {
      if (types_.size() < max_metric_types) types_.insert(type.type);
    }
  }
  return types_;
}

PerformanceReport analyze(Recording recording, MetricTypes* metric_types) {
  const auto analysis = std::make_shared<Analysis>(std::move(recording));
  trace_dependencies(*analysis);
  PerformanceReport report;
  report.window = std::chrono::nanoseconds(analysis->recording.end - analysis->recording.begin);
  report.active = std::chrono::nanoseconds(analysis->active.length());
  report.events = analysis->recording.spans.size();
  report.dropped_events = analysis->recording.dropped;
  for (std::size_t index = 0; index < analysis->devices.size(); ++index) {
    report.devices.push_back(summarize_device(*analysis, index));
  }
  report.operators = summarize_operators(*analysis);
  compare_devices(*analysis, report);
  report.critical_path = summarize_critical_path(*analysis);
  summarize_runs(*analysis, report);
  report.findings = diagnose(*analysis, report.missed_deadlines);
  report.verdict = verdict_on(*analysis, report);
  analysis->metric_types = metric_types != nullptr ? metric_types->admit(report.devices)
                                                   : MetricTypes().admit(report.devices);
  Analysis::attach(report, analysis);
  return report;
}

}  // namespace monitor

using namespace monitor;

Analysis::Analysis(Recording source)
    : recording(std::move(source)), devices(recording.devices.size()) {
  Time first_added = recording.end;
  for (const RecordedDevice& device : recording.devices)
    first_added = std::min(first_added, device.added);
  overflowed = recording.complete_since > std::max(recording.begin, first_added);
  // Before the last dropped span, a device would look idle where it was not.
  recording.begin =
      std::min(std::max({recording.begin, first_added, recording.complete_since}), recording.end);
  std::erase_if(recording.spans, [&](const Span& span) {
    const bool before = span.start < recording.begin && span.end <= recording.begin;
    return before || span.start > recording.end;
  });

  std::vector<Interval> pauses;
  Interval extent{recording.end, recording.begin};
  for (const Span& span : recording.spans) {
    if (Spans* const list = list_for(devices[span.device], span.kind)) list->push_back(&span);
    if (span.kind == Kind::outcome && span.end <= recording.end)
      devices[span.device].outcomes.push_back(&span);
    if (span.kind == Kind::pause) pauses.push_back({span.start, span.end});
    if (!is_work(span.kind) && span.kind != Kind::reclaim) continue;
    extent.start =
        std::min({extent.start, span.start, span.submitted != 0 ? span.submitted : span.start});
    extent.end = std::max(extent.end, span.end);
  }
  const Intervals recorded =
      Intervals({{recording.begin, recording.end}}) - Intervals(std::move(pauses));
  active = recorded & Intervals({extent});
  for (std::size_t index = 0; index < devices.size(); ++index) {
    DeviceTimeline& device = devices[index];
    for (Spans* list : {&device.work, &device.steps, &device.waits, &device.levels,
                        &device.pool_spans, &device.outcomes}) {
      sort_by_start(*list);
    }
    device.observed = recorded & Intervals({{recording.devices[index].added, recording.end}});
    device.busy = cover(device.work) & device.observed;
    for (const Span* span : device.work) {
      if (is_stream_work(span->kind)) device.stream_work_starts.push_back(span->start);
    }
    device.peak_bytes_in_use = recording.devices[index].pool.bytes_in_use;
    for (const Span* level : device.levels)
      device.peak_bytes_in_use = std::max(device.peak_bytes_in_use, highest_level(*level));
  }
}

const Analysis& Analysis::of(const PerformanceReport& report) {
  return report.analysis_ ? *report.analysis_ : made_once([] { return Analysis(); });
}

}  // namespace headrace
