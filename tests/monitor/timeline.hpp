#pragma once

#include <map>
#include <string>

#include "monitor/analysis/analysis.hpp"

namespace headrace::testing {

using trace::Kind;
using trace::Span;
using trace::Time;

/// A recording made by hand. Stream `n` is on device `n / 10`.
class Timeline {
 public:
  Timeline(Time begin, Time end, int devices = 1) : recording{begin, end} {
    for (int index = 0; index < devices; ++index) {
      recording.devices.push_back({.id = "device " + std::to_string(index), .name = "model"});
    }
  }

  /// The stream's next operation. The reference lasts until the next call.
  Span& add(std::uint64_t stream, Time start, Time end, const std::string& name = "work",
            Kind kind = Kind::kernel) {
    auto& [track, sequence] = streams_[stream];
    if (!track)
      track =
          std::make_shared<trace::Track>(trace::Track{stream, "stream " + std::to_string(stream)});
    Span& span = recording.spans.emplace_back();
    span.kind = kind;
    span.device = stream / 10;
    span.work.label = trace::make_label({name, name});
    span.start = start;
    span.end = end;
    span.sequence = kind == Kind::step ? sequence : ++sequence;
    if (kind != Kind::user) span.track = track;
    return span;
  }

  /// The stream waits for the latest operation of another.
  void wait(std::uint64_t stream, std::uint64_t other, Time start, Time end) {
    Span link = add(stream, start, end, "wait", Kind::wait);
    link.kind = Kind::link;
    link.start = end;
    link.cause = {other, streams_.at(other).second};
    recording.spans.push_back(link);
  }

  PerformanceReport analyze() const { return monitor::analyze(recording); }

  monitor::Recording recording;

 private:
  std::map<std::uint64_t, std::pair<trace::TrackPointer, std::uint64_t>> streams_;
};

}  // namespace headrace::testing
