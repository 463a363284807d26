#include "runtime/tracing/stream_trace.hpp"

#include <algorithm>

#include "runtime/context_state.hpp"
#include "runtime/memory/value_watch.hpp"
#include "runtime/signal_state.hpp"
#include "runtime/stream/stream_state.hpp"
#include "trace/run_outcome.hpp"

namespace headrace::detail {
namespace {

// Legacy work comes after every blocking stream, and must not flush the ring with them.
constexpr int max_links = 8;

// What an operation must wait for, in words: `work in stream "bulk", a signal`.
std::string describe_gates(const StreamOperation& operation, std::uint64_t own_stream) {
  std::vector<std::string> gates;
  const auto add = [&](std::string gate) {
    if (std::ranges::find(gates, gate) == gates.end()) gates.push_back(std::move(gate));
  };
  const auto add_points = [&](const std::vector<Dependency>& points) {
    for (const auto& [point, reason] : points) {
      if (point.progress && point.progress->id != own_stream && std::ssize(gates) < max_links)
        add("work in stream \"" + point.progress->name + '"');
    }
  };
  Links links;
  operation.list_links(links);
  if (operation.extras) add_points(operation.extras->after);
  add_points(links.points);
  if (!links.awaited_signals.empty()) add("a signal");
  if (links.awaited_word != nullptr) add("a value in memory");
  if (links.awaits_compiler) add("a kernel to be built");
  std::string text;
  for (const std::string& gate : gates) text += (text.empty() ? "" : ", ") + gate;
  return text;
}

trace::Facts wait_for(std::string gates, const StreamOperation& operation, trace::Time start,
                      trace::Time end) {
  const char* const prefix = operation.kind() == trace::Kind::none ? "" : "wait before ";
  trace::Label label{prefix + operation.describe(), "wait"};
  if (!gates.empty()) label.details.emplace_back("for", std::move(gates));
  return {.kind = trace::Kind::wait,
          .work = {trace::make_label(std::move(label))},
          .start = start,
          .end = end,
          .sequence = operation.sequence};
}

}  // namespace

std::unique_ptr<StreamTrace> StreamTrace::create(StreamState& stream) {
  return stream.queue() != nullptr ? make_queue_trace(stream) : make_host_trace(stream);
}

StreamTrace::StreamTrace(StreamState& stream)
    : stream_(stream),
      tap_(stream.context().tap()),
      track_(std::make_shared<trace::Track>(trace::Track{
          stream.progress()->id, trace::shortened(stream.name()), stream.priority()})) {}

void StreamTrace::Wait::begin(const StreamOperation& operation) noexcept {
  if (sequence_ == operation.sequence) return;
  start_ = trace::now();
  sequence_ = operation.sequence;
}

void StreamTrace::stops_waiting(const StreamOperation& operation) noexcept {
  const trace::Time since = for_memory_.since(operation);
  if (since == 0) return;
  tap_->record(wait_for(trace::memory_gate, operation, since, trace::now()), track_);
  for_memory_.end();
}

bool StreamTrace::record_links(const StreamOperation& operation) noexcept {
  int count = 0;
  const auto link = [&](trace::Point cause) {
    if (cause.stream == 0 || cause.stream == track_->id || ++count > max_links) return;
    const trace::Time time = trace::now();
    tap_->record({.kind = trace::Kind::link,
                  .start = time,
                  .end = time,
                  .sequence = operation.sequence,
                  .cause = cause},
                 track_);
  };
  if (operation.extras) {
    for (const Dependency& each : operation.extras->after) link(each.point.traced());
  }
  Links links;
  operation.list_links(links);
  for (const Dependency& each : links.points) link(each.point.traced());
  for (const SignalValue& each : links.awaited_signals) link(each.signal->last_raiser());
  if (links.awaited_word != nullptr) {
    link(links.awaited_word->allocation().value_watch(true)->last_writer());
  }
  return count > 0;
}

trace::Facts StreamTrace::facts_of(const StreamOperation& operation) {
  return {.kind = operation.kind(),
          .work = operation.outline(),
          .submitted = operation.submitted_at,
          .sequence = operation.sequence};
}

trace::Facts StreamTrace::wait_of(const StreamOperation& operation, trace::Time start,
                                  trace::Time end) const {
  return wait_for(describe_gates(operation, track_->id), operation, start, end);
}

void StreamTrace::list_memory_wait(std::vector<trace::Span>& spans) {
  stream_.inspect([&](const StreamOperation& operation) {
    if (const trace::Time since = for_memory_.since(operation))
      spans.push_back({wait_for(trace::memory_gate, operation, since, 0), track_});
    return operation.stage == StreamOperation::Stage::issued;
  });
}

void StreamTrace::list_parked(std::vector<trace::Span>& spans, trace::Time not_before) {
  stream_.inspect([&](const StreamOperation& operation) {
    const trace::Time since = parked_since(operation);
    if (since != 0 && operation.stage == StreamOperation::Stage::waiting) {
      spans.push_back({wait_of(operation, std::max(since, not_before), 0), track_});
    }
    return false;
  });
}

}  // namespace headrace::detail
