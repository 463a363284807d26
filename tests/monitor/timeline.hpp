#pragma once

#include <map>
#include <string>

#include "monitor/analysis/analysis.hpp"
#include "trace/run_outcome.hpp"

namespace headrace::test {

using trace::Kind;
using trace::Outcome;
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

  /// Before the stream's first span.
  void name_stream(std::uint64_t stream, const std::string& name, int priority = 0) {
    streams_[stream].first = std::make_shared<trace::Track>(trace::Track{stream, name, priority});
  }

  /// The stream's next operation. The reference lasts until the next call.
  Span& add(std::uint64_t stream, Time start, Time end, const std::string& name = "work",
            Kind kind = Kind::kernel) {
    if (!streams_.contains(stream)) name_stream(stream, "stream " + std::to_string(stream));
    auto& [track, sequence] = streams_[stream];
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

  /// The outcome of a run that never started, which is the stream's next operation.
  Span& end_queued(std::uint64_t stream, Time submitted, Time end, const std::string& name,
                   Outcome outcome, Time deadline = 0) {
    Span& span = add(stream, submitted, end, name, Kind::outcome);
    span.submitted = submitted;
    span.outcome = outcome;
    trace::set_deadline(span, deadline);
    return span;
  }
  /// The outcome of the stream's latest operation.
  Span& end_run(std::uint64_t stream, Time submitted, Time end, const std::string& name,
                Outcome outcome = Outcome::succeeded, Time deadline = 0) {
    --streams_.at(stream).second;
    return end_queued(stream, submitted, end, name, outcome, deadline);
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

}  // namespace headrace::test
