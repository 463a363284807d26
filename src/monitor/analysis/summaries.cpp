// The figures of each device, type and operator.

#include <algorithm>
#include <unordered_map>

#include "monitor/analysis/analysis.hpp"

namespace headrace::monitor {
namespace {

using std::chrono::nanoseconds;

constexpr std::size_t max_operators = 1000;

template <class Visit>
void for_each_finished(const Analysis& analysis, const DeviceTimeline& device, Visit visit) {
  for (const Spans* list : {&device.work, &device.steps}) {
    for (const Span* span : *list) {
      if (!span->running && span->end <= analysis.recording.end) visit(*span);
    }
  }
}

std::vector<TypeReport> summarize_types(const Analysis& analysis, const DeviceTimeline& device) {
  std::unordered_map<std::string_view, std::vector<Time>> latencies;
  for_each_finished(analysis, device, [&](const Span& span) {
    latencies[span.work.label->type].push_back(span.duration());
  });
  std::vector<TypeReport> types;
  for (auto& [type, times] : latencies) {
    TypeReport& report =
        types.emplace_back(TypeReport{std::string(type), times.size(), {}, percentiles_of(times)});
    for (const Time time : times) report.total += nanoseconds(time);
  }
  std::ranges::sort(types, [](const TypeReport& a, const TypeReport& b) {
    return std::tie(b.total, a.type) < std::tie(a.total, b.type);
  });
  return types;
}

struct OperatorKey {
  const trace::Label* label;
  std::uint32_t device;
  std::string_view kernel;

  bool operator==(const OperatorKey& other) const {
    return device == other.device &&
           (label == other.label || (label->name == other.label->name &&
                                     label->type == other.label->type && kernel == other.kernel));
  }
  struct Hash {
    std::size_t operator()(const OperatorKey& key) const {
      return std::hash<std::string>()(key.label->name);
    }
  };
};

}  // namespace

TimePercentiles percentiles_of(std::vector<Time>& times) {
  if (times.empty()) return {};
  auto from = times.begin();
  const auto at = [&](std::size_t percent) {
    const auto place =
        times.begin() + static_cast<std::ptrdiff_t>((times.size() * percent + 99) / 100 - 1);
    std::nth_element(from, place, times.end());
    from = place;
    return nanoseconds(*place);
  };
  return {at(50), at(95), at(99), at(100)};
}

std::string_view kernel_of(const Span& span) {
  const auto& details = span.work.label->details;
  return span.kind == Kind::step && !details.empty() ? details.front().second : std::string_view();
}

DeviceReport summarize_device(const Analysis& analysis, std::size_t device) {
  const DeviceTimeline& timeline = analysis.devices[device];
  const RecordedDevice& recorded = analysis.recording.devices[device];
  const Time busy = timeline.busy.length();
  DeviceReport report;
  report.device = recorded.id;
  report.name = recorded.name;
  report.observed = nanoseconds(timeline.observed.length());
  report.busy = nanoseconds(busy);
  report.utilization = share(busy, report.observed.count());
  report.waiting =
      nanoseconds(((cover(timeline.waits) & timeline.observed) - timeline.busy).length());

  report.operations = timeline.work.size();
  std::vector<Time> queue_waits;
  for (const Span* span : timeline.work) {
    report.running += span->running || span->end > analysis.recording.end ? 1 : 0;
    report.failed += span->failed ? 1 : 0;
    if (span->submitted != 0)
      queue_waits.push_back(std::max<Time>(span->start - span->submitted, 0));
  }
  report.queue_wait = percentiles_of(queue_waits);
  report.types = summarize_types(analysis, timeline);

  const auto is_copy = [](const Span& span) { return span.kind == Kind::copy; };
  report.transfer_share = share((cover(timeline.work, is_copy) & timeline.observed).length(), busy);
  // Work counts by the part of it that was observed. How far running work has come is unknown.
  double flops = 0, bytes = 0;
  for (const Spans* list : {&timeline.work, &timeline.steps}) {
    for (const Span* span : *list) {
      if (span->running || span->failed || (span->work.flops == 0 && span->work.bytes == 0))
        continue;
      const double part =
          share(timeline.observed.overlap({span->start, span->end}), span->duration());
      flops += part * span->work.flops;
      bytes += part * static_cast<double>(span->work.bytes);
    }
  }
  report.gigaflops = share(flops, busy);
  report.gigabytes_per_second = share(bytes, busy);
  if (recorded.peaks.flops) report.peak_gigaflops = *recorded.peaks.flops / 1e9;
  if (recorded.peaks.bytes) report.peak_gigabytes_per_second = *recorded.peaks.bytes / 1e9;
  report.peaks_contended = recorded.peaks.contended;

  report.pool = recorded.pool;
  report.peak_bytes_in_use = timeline.peak_bytes_in_use;
  report.temperature_celsius = recorded.sensors.celsius;
  report.power_watts = recorded.sensors.watts;
  return report;
}

std::vector<OperatorReport> summarize_operators(const Analysis& analysis) {
  struct Total {
    std::uint64_t count = 0;
    Time time = 0, max = 0;
    double flops = 0, bytes = 0;
    Time own_time = 0;
  };
  Time all = 0;
  std::unordered_map<OperatorKey, Total, OperatorKey::Hash> totals;
  for (const DeviceTimeline& device : analysis.devices) {
    for_each_finished(analysis, device, [&](const Span& span) {
      if (span.has_steps) return;
      Total& total = totals[{span.work.label.get(), span.device, kernel_of(span)}];
      const Time own_time = device.wraps_work(span) ? 0 : span.duration();
      total = {total.count + 1,
               total.time + span.duration(),
               std::max(total.max, span.duration()),
               total.flops + span.work.flops,
               total.bytes + static_cast<double>(span.work.bytes),
               total.own_time + own_time};
      all += own_time;
    });
  }
  std::vector<std::pair<OperatorKey, Total>> ranked(totals.begin(), totals.end());
  const std::size_t kept = std::min(ranked.size(), max_operators);
  std::partial_sort(ranked.begin(), ranked.begin() + static_cast<std::ptrdiff_t>(kept),
                    ranked.end(), [](const auto& a, const auto& b) {
                      return std::tie(b.second.time, a.first.label->name) <
                             std::tie(a.second.time, b.first.label->name);
                    });
  std::vector<OperatorReport> operators;
  for (const auto& [key, total] : std::span(ranked).first(kept)) {
    operators.push_back({analysis.recording.devices[key.device].id, key.label->name,
                         key.label->type, std::string(key.kernel), total.count,
                         nanoseconds(total.time), nanoseconds(total.max), total.flops, total.bytes,
                         share(total.own_time, all)});
  }
  return operators;
}

}  // namespace headrace::monitor
