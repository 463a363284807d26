// Sorts each device's idle time by cause, applies the rules that compare devices, and ranks all.

#include "monitor/analysis/findings.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace headrace {
namespace monitor {
namespace {

using std::chrono::nanoseconds;

constexpr Time longest_short_gap = 200'000;
// Under this, a fault is not worth anybody's attention.
constexpr double least_gain = 0.1;
constexpr double idle_share = 0.05;

bool matters_at_any_gain(FindingKind kind) {
  return kind == FindingKind::memory_pressure || kind == FindingKind::missed_deadline ||
         kind == FindingKind::failure || kind == FindingKind::fallback;
}

// A device that has little to do holds nothing up, however little the others have.
bool is_loaded(const Activity& activity) {
  return share(activity.busy_time, activity.period_time) >= 0.2;
}

// Not waiting hides no more of a gap than the work that was waited for, and the host's waking. So a
// gap far longer than both, as between a service's requests, is not due to the wait.
bool is_round_trip(Time gap, Time work) {
  constexpr Time longest_waking = 1'000'000;
  return gap <= 4 * work + longest_waking;
}

Spans without_wrappers(const DeviceTimeline& timeline) {
  Spans kept = timeline.work;
  std::erase_if(kept, [&](const Span* span) { return timeline.wraps_work(*span); });
  return kept;
}

Suspicion find_synchronization(const Activity& activity, Time busiest) {
  const Time streams = activity.stream_waits.length(), host = activity.round_trips.length();
  const std::size_t count =
      activity.stream_waits.parts().size() + activity.round_trips.parts().size();
  const double lost = share(streams + host, activity.period_time);
  if (lost < 0.2 || count < 3) return {};
  const bool by_host = host > streams;
  return Finding{.kind = FindingKind::synchronization,
                 .message = fmt::format(
                     "{} stood idle for {:.0f}% of the time, in {} gaps, {}.", activity.device.id,
                     100 * lost, count,
                     by_host ? "after the host had waited for a result and before it submitted more"
                             : "while its streams waited for events, signals or values"),
                 .advice = by_host ? "Keep more than one request in flight, and chain work with "
                                     "events or `run.results()` instead of waiting on the host."
                                   : "Give the device independent work on another stream, or split "
                                     "the work into pieces that can be pipelined.",
                 .evidence = {{"gaps", static_cast<double>(count)},
                              {"host_round_trip_seconds", seconds(host)},
                              {"stream_wait_seconds", seconds(streams)}},
                 .saving = nanoseconds(activity.period_time - busiest)};
}

// How long all the work would take if it were spread perfectly. How fast a device would do
// another's work is unknown, so this is the best of: all alike, by arithmetic, and by bandwidth.
Time time_if_spread(const std::vector<Activity>& devices) {
  double best = std::numeric_limits<double>::infinity();
  const auto consider = [&](auto speed_of) {
    double work = 0, speed = 0;
    for (const Activity& each : devices) {
      const std::optional<double> own = speed_of(each.device);
      if (!own) return;
      work += *own * static_cast<double>(each.busy_time);
      speed += *own;
    }
    best = std::min(best, work / speed);
  };
  consider([](const RecordedDevice&) { return 1.0; });
  consider([](const RecordedDevice& device) { return device.peaks.flops; });
  consider([](const RecordedDevice& device) { return device.peaks.bytes; });
  return static_cast<Time>(best);
}

Suspicion find_uneven_load(const Activity& activity, const Activity& busiest, Time saving) {
  const double own = share(activity.busy_time, activity.period_time);
  const double theirs = share(busiest.busy_time, busiest.period_time);
  if (own >= 0.6 * theirs) return {};
  const bool idle = own < idle_share * theirs;
  if (!idle && !is_loaded(busiest)) return {};
  return Finding{
      .kind = idle ? FindingKind::idle_device : FindingKind::imbalance,
      .message = fmt::format("{} was {} {:.0f}% of the time, while {} was busy for {:.0f}%.",
                             activity.device.id, idle ? "idle for" : "busy for only",
                             100 * (idle ? 1 - own : own), busiest.device.id, 100 * theirs),
      .advice =
          "Give it a larger share of the work. A DeviceGroup shares requests out by measured "
          "speed.",
      .evidence = {{"busy_share", own}, {"busiest_share", theirs}},
      .saving = nanoseconds(saving)};
}

}  // namespace

Activity::Activity(const Analysis& analysis, std::size_t index)
    : device(analysis.recording.devices[index]),
      timeline(analysis.devices[index]),
      work(without_wrappers(timeline)),
      period(timeline.observed & analysis.active),
      busy(cover(work) & period),
      period_time(period.length()),
      busy_time(busy.length()) {
  Time end = 0, total = 0;
  Time resumed = work.empty() ? 0 : work.front()->start;  // After the last wait of the host.
  for (const Span* span : work) {
    total += period.overlap({span->start, span->end});
    if (const Interval gap{end, span->start}; end != 0 && gap.length() > 0) {
      const auto wait =
          std::ranges::lower_bound(analysis.host_waits, gap.start, {}, &HostWait::end);
      const bool after_wait = wait != analysis.host_waits.end() && wait->end <= span->submitted;
      if (after_wait && is_round_trip(gap.length(), wait->end - resumed)) {
        round_trips.append(gap);
      } else {
        (gap.length() <= longest_short_gap ? short_gaps : long_gaps).append(gap);
      }
      if (after_wait) resumed = span->start;
    }
    end = std::max(end, span->end);
  }
  concurrency = std::max(share(total, busy_time), 1.0);
  const Intervals waits = cover(timeline.waits) & period;
  stream_waits = waits - busy;
  const Intervals unexplained = period - waits;
  for (Intervals* gaps : {&round_trips, &short_gaps, &long_gaps}) *gaps = *gaps & unexplained;
}

std::vector<Finding> diagnose(const Analysis& analysis, const std::vector<MissedDeadline>& misses) {
  if (analysis.devices.empty()) return {};
  const Time active = analysis.active.length();
  std::vector<Activity> devices;
  devices.reserve(analysis.devices.size());
  for (std::size_t index = 0; index < analysis.devices.size(); ++index)
    devices.emplace_back(analysis, index);
  const Activity& busiest = *std::ranges::max_element(devices, {}, &Activity::busy_time);
  const Time saved_by_spreading = active - time_if_spread(devices);

  std::vector<Finding> findings;
  for (const Activity& activity : devices) {
    // Runs can expire on a device that never starts any work.
    std::vector<Suspicion> suspicions{find_missed_deadlines(activity, misses),
                                      find_failures(activity)};
    if (activity.period_time != 0) {
      suspicions.insert(
          suspicions.end(),
          {find_uneven_load(activity, busiest, saved_by_spreading),
           &activity == &busiest ? find_starved_device(activity) : Suspicion(),
           find_synchronization(activity, busiest.busy_time), find_launch_bound(activity),
           find_transfer_bound(activity), find_low_bandwidth(activity),
           find_poor_workgroups(activity), find_memory_pressure(activity),
           find_under_roofline(analysis, activity), find_fallback(activity)});
    }
    for (Suspicion& finding : suspicions) {
      if (!finding) continue;
      finding->device = activity.device.id;
      finding->saving = nanoseconds(std::clamp<Time>(finding->saving.count(), 0, active));
      finding->gain = share(finding->saving.count(), active);
      if (finding->gain < least_gain && !matters_at_any_gain(finding->kind)) continue;
      // Unless another is loaded, a device that is idle may just have had nothing to do.
      const bool may_be_meant = finding->kind == FindingKind::idle_device &&
                                (&activity == &busiest || !is_loaded(busiest));
      if (!may_be_meant && finding->gain >= 0.2) {
        finding->severity = std::max(finding->severity,
                                     finding->gain >= 0.6 ? Severity::critical : Severity::warning);
      }
      findings.push_back(std::move(*finding));
    }
  }
  std::ranges::stable_sort(findings, [](const Finding& a, const Finding& b) {
    return std::tie(b.severity, b.gain) < std::tie(a.severity, a.gain);
  });
  return findings;
}

}  // namespace monitor

std::string_view to_string(FindingKind kind) {
  constexpr std::array names = {
      "idle_device",     "launch_bound", "transfer_bound",      "low_bandwidth",
      "synchronization", "imbalance",    "poor_workgroup_size", "memory_pressure",
      "missed_deadline", "failure",      "under_roofline",      "fallback"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string_view to_string(Severity severity) {
  return std::array{"info", "warning", "critical"}.at(static_cast<std::size_t>(severity));
}

}  // namespace headrace
