// What waited for what: the edges between spans, and the critical path through them.

#include <algorithm>
#include <unordered_map>

#include "monitor/analysis/analysis.hpp"

namespace headrace::monitor {
namespace {

constexpr std::size_t max_path_parts = 20;

/// The work of each stream in order, with ExecutionContext operations as stream 0.
class StreamIndex {
 public:
  explicit StreamIndex(const Analysis& analysis) {
    for (const Span& span : analysis.recording.spans) {
      if (is_work(span.kind) && span.kind != Kind::user) streams_[span.stream()].push_back(&span);
    }
    for (auto& [id, spans] : streams_) {
      if (!std::ranges::is_sorted(spans, {}, &Span::sequence))
        std::ranges::sort(spans, {}, &Span::sequence);
    }
  }

  /// A point may be an event or a wait, which have no spans, so these two give the nearest work.
  const Span* up_to(trace::Point point) const {
    const Spans& spans = of(point.stream);
    const auto next = std::ranges::upper_bound(spans, point.sequence, {}, &Span::sequence);
    return next == spans.begin() ? nullptr : unless_stranger(next[-1], point);
  }
  const Span* from(trace::Point point) const {
    const Spans& spans = of(point.stream);
    const auto next = std::ranges::lower_bound(spans, point.sequence, {}, &Span::sequence);
    return next == spans.end() ? nullptr : unless_stranger(*next, point);
  }

  /// For each span by index, the work before it in its stream.
  Spans predecessors(const Analysis& analysis) const {
    Spans before(analysis.recording.spans.size());
    for (const auto& [id, spans] : streams_) {
      for (std::size_t index = 1; id != 0 && index < spans.size(); ++index) {
        before[analysis.index_of(spans[index])] = spans[index - 1];
      }
    }
    return before;
  }

 private:
  const Spans& of(std::uint64_t stream) const {
    const auto found = streams_.find(stream);
    return found != streams_.end() ? found->second : none_;
  }
  // The operations of stream 0 have no order among them, so there only an exact match counts.
  static const Span* unless_stranger(const Span* span, trace::Point point) {
    return point.stream != 0 || span->sequence == point.sequence ? span : nullptr;
  }

  std::unordered_map<std::uint64_t, Spans> streams_;
  Spans none_;
};

void resolve_links(Analysis& analysis, const StreamIndex& index) {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> across_devices;
  for (const Span& span : analysis.recording.spans) {
    if (span.kind != Kind::link && span.kind != Kind::host_wait) continue;
    const Span* const cause = index.up_to(span.cause);
    if (cause == nullptr) continue;
    if (span.kind == Kind::host_wait) {
      analysis.host_waits.push_back({cause, std::max(span.start, cause->end)});
      continue;
    }
    if (cause->device != span.device) across_devices.emplace_back(span.stream(), span.sequence);
    if (const Span* const effect = index.from({span.stream(), span.sequence})) {
      analysis.edges.push_back({cause, effect});
    }
  }
  std::ranges::stable_sort(analysis.host_waits, {}, &HostWait::end);
  std::ranges::sort(across_devices);
  for (const DeviceTimeline& device : analysis.devices) {
    for (const Span* wait : device.waits) {
      if (std::ranges::binary_search(across_devices, std::pair(wait->stream(), wait->sequence))) {
        analysis.waits_on_other_devices.push_back(wait);
      }
    }
  }
}

// From the work that ends last, it goes back to whichever ended latest of: the work before it in
// its stream, what it depends on, and what the host last waited for before it submitted it.
Spans walk_critical_path(const Analysis& analysis, const StreamIndex& index) {
  const auto keep_later = [](const Span*& kept, const Span* other) {
    if (kept == nullptr || other->end > kept->end) kept = other;
  };
  Spans before = index.predecessors(analysis);
  for (const Edge& edge : analysis.edges) keep_later(before[analysis.index_of(edge.to)], edge.from);
  const Span* span = nullptr;
  for (const Span& each : analysis.recording.spans) {
    if (is_work(each.kind) && each.kind != Kind::user) keep_later(span, &each);
  }

  Spans path;
  std::vector<bool> visited(before.size());  // Two devices' clocks may disagree enough for a loop.
  while (span != nullptr && !visited[analysis.index_of(span)]) {
    visited[analysis.index_of(span)] = true;
    path.push_back(span);
    const Span* previous = before[analysis.index_of(span)];
    const auto wait =
        std::ranges::upper_bound(analysis.host_waits, span->submitted, {}, &HostWait::end);
    if (wait != analysis.host_waits.begin()) keep_later(previous, wait[-1].awaited);
    span = previous;
  }
  std::ranges::reverse(path);
  return path;
}

}  // namespace

void trace_dependencies(Analysis& analysis) {
  const StreamIndex index(analysis);
  resolve_links(analysis, index);
  analysis.critical_path = walk_critical_path(analysis, index);
}

CriticalPath summarize_critical_path(const Analysis& analysis) {
  const Spans& path = analysis.critical_path;
  if (path.empty()) return {};
  struct Total {
    std::uint64_t count = 0;
    Time time = 0;
  };
  std::vector<std::unordered_map<std::string_view, Total>> by_name(analysis.devices.size());
  const Time start = analysis.clipped(*path.front()).start;
  Time busy = 0, end = start;
  for (const Span* span : path) {
    const Interval interval = analysis.clipped(*span);
    const Time time = std::max<Time>(interval.end - std::max(interval.start, end), 0);
    end = std::max(end, interval.end);
    busy += time;
    Total& total = by_name[span->device][span->work.label->name];
    total = {total.count + 1, total.time + time};
  }

  std::vector<std::tuple<Time, std::size_t, std::string_view, std::uint64_t>> ranked;
  for (std::size_t device = 0; device < by_name.size(); ++device) {
    for (const auto& [name, total] : by_name[device])
      ranked.emplace_back(-total.time, device, name, total.count);
  }
  const std::size_t kept = std::min(ranked.size(), max_path_parts);
  std::partial_sort(ranked.begin(), ranked.begin() + static_cast<std::ptrdiff_t>(kept),
                    ranked.end());
  ranked.resize(kept);
  using std::chrono::nanoseconds;
  CriticalPath summary{nanoseconds(end - start), nanoseconds(busy), path.size(), {}};
  for (const auto& [time, device, name, count] : ranked) {
    summary.parts.push_back(
        {analysis.recording.devices[device].id, std::string(name), count, nanoseconds(-time)});
  }
  return summary;
}

}  // namespace headrace::monitor
