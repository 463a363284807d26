#pragma once

#include <map>
#include <vector>

#include "monitor/analysis/analysis.hpp"

namespace headrace::monitor {

/// Whether the span's work needs a device's compute units. Host work has a thread of its own.
inline bool computes(const Span& span) {
  return is_stream_work(span.kind) && span.kind != Kind::host;
}

/// How streams shared a device. The record does not say which had the compute units at each moment,
/// so the most urgent work that was running is taken to have had them, in equal parts. A GPU
/// may run any work first, so there a span is sure only of the time in which it ran alone.
class Sharing {
 public:
  Sharing(const Analysis& analysis, std::size_t device);

  /// The stream work of all contexts on the device, in order of start.
  const Spans& work() const { return work_; }
  /// How long the device worked for a span of stream work, or a kernel of one, within `interval`.
  double own_time(const Span& span, Interval interval) const;
  double own_time(const Span& span) const { return own_time(span, {span.start, span.end}); }

 private:
  /// A time in which `count` spans of one priority were running, and none that was more urgent.
  struct Turn {
    Interval interval;
    int count = 0;
    double before = 0;  // What one span would have had of all this priority's earlier turns.
  };

  int priority_of(const Span& span) const { return obeys_priority_ ? span.track->priority : 0; }

  const bool obeys_priority_;
  Spans work_;
  std::map<int, std::vector<Turn>> turns_;  // By priority, in order.
};

}  // namespace headrace::monitor
