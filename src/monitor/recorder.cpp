#include "monitor/recorder.hpp"

#include <algorithm>
#include <set>
#include <tuple>

#include "base/fail.hpp"
#include "base/worker_pool.hpp"
#include "runtime/handles.hpp"
#include "runtime/stream/stream_state.hpp"
#include "runtime/tracing/stream_trace.hpp"

namespace headrace::monitor {
namespace {

using detail::ContextState;

trace::Ring make_ring(std::size_t max_events) {
  if (max_events == 0) reject("Monitor: max_events must be at least 1, got 0");
  constexpr std::size_t most = std::size_t{1} << 28;
  if (max_events > most) reject("Monitor: max_events must be at most {}, got {}", most, max_events);
  try {
    return trace::Ring(max_events);
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "Monitor: no memory for {} events of {} bytes each", max_events,
         sizeof(Span));
  }
}

// "cpu@0-3+8"
std::string id_of(const ContextState& context) {
  std::string id = context.properties().id;
  if (context.has_queues()) return id;
  std::vector<int> cores = context.options().cores;
  std::ranges::sort(cores);
  for (std::size_t first = 0, last = 0; first < cores.size(); first = ++last) {
    while (last + 1 < cores.size() && cores[last + 1] == cores[last] + 1) ++last;
    id += fmt::format("{}{}", first == 0 ? '@' : '+', cores[first]);
    if (last != first) id += fmt::format("-{}", cores[last]);
  }
  return id;
}

Span pause_between(Time start, Time end) {
  return {{.kind = Kind::pause, .start = start, .end = end}, nullptr};
}

void list_running(ContextState& context, bool ask_device, std::vector<Span>& spans) {
  if (context.has_queues() && !ask_device) return;
  for (const auto& stream : context.streams()) {
    try {
      stream->end().poll();  // What a GPU has finished is recorded when somebody notices.
      stream->trace().list_running(spans);
    } catch (const Error&) {
      return;  // The device is lost, or is a parent process's. Nothing runs there.
    }
  }
}

// What was running may have ended, and been recorded, before the ring was read.
void add_still_running(std::vector<Span>& spans, std::vector<Span> running, Time end) {
  using Key = std::tuple<std::uint64_t, std::uint64_t, Kind>;
  const auto key_of = [](const Span& span) { return Key(span.stream(), span.sequence, span.kind); };
  std::set<Key> unfinished;
  for (const Span& span : running) unfinished.insert(key_of(span));
  for (auto span = spans.rbegin(); span != spans.rend() && !unfinished.empty(); ++span) {
    if (span->kind != Kind::step) unfinished.erase(key_of(*span));
  }
  for (Span& span : running) {
    if (!unfinished.contains(key_of(span))) continue;
    span.running = true;
    span.end = std::max(end, span.start);
    spans.push_back(std::move(span));
  }
}

}  // namespace

Recorder::Recorder(std::size_t max_events) : ring_(make_ring(max_events)) { trace::start_clock(); }

Recorder::~Recorder() {
  for (const Source& source : sources_) source.tap->detach(ring_);
}

bool Recorder::has(const ContextState& context) {
  const std::lock_guard guard(mutex_);
  return std::ranges::any_of(sources_,
                             [&](const Source& each) { return each.tap == context.tap(); });
}

void Recorder::add(const std::shared_ptr<ContextState>& context, RecordedDevice calibrated) {
  const DeviceProperties& properties = context->properties();
  Source source{context, context->tap(), id_of(*context)};
  source.device = {.id = source.kind,
                   .name = properties.name,
                   .added = trace::now(),
                   .units = context->has_queues()
                                ? properties.compute_units
                                : static_cast<int>(context->worker_share()->limit),
                   .warp_size = properties.warp_size.value_or(0),
                   .peaks = calibrated.peaks,
                   .memory = properties.total_memory,
                   .hardware = source.kind,
                   .obeys_priority = !context->has_queues(),
                   .peaks_key = std::move(calibrated.peaks_key)};
  if (context->options().memory_limit != 0) source.device.memory = context->options().memory_limit;

  const std::lock_guard guard(mutex_);
  if (std::ranges::any_of(sources_, [&](const Source& each) { return each.tap == source.tap; }))
    return;
  auto place = std::ranges::find_if(sources_, [&](const Source& each) {
    return each.kind == source.kind && each.device.units == source.device.units &&
           each.context.expired();
  });
  if (place != sources_.end()) {
    place->tap->detach(ring_);
    source.device.id = place->device.id;
    source.device.added = place->device.added;
    *place = std::move(source);
  } else {
    if (const auto earlier = std::ranges::count(sources_, source.kind, &Source::kind)) {
      source.device.id += fmt::format(" #{}", earlier + 1);
    }
    place = sources_.insert(place, std::move(source));
  }
  place->tap->attach(ring_, static_cast<std::uint32_t>(place - sources_.begin()));
}

void Recorder::set_enabled(bool enabled) {
  const std::lock_guard guard(mutex_);
  if (enabled == (ring_.off_since == trace::Ring::never)) return;
  {
    const std::lock_guard record_guard(trace::record_lock());
    const Time time = trace::now();
    if (enabled) ring_.write(pause_between(ring_.off_since, time), {}, 0);
    ring_.off_since = enabled ? trace::Ring::never : time;
  }
  for (const Source& source : sources_) source.tap->update();
}

bool Recorder::enabled() {
  const std::lock_guard guard(mutex_);
  return ring_.off_since == trace::Ring::never;
}

Recording Recorder::read(Time since, bool ask_devices) {
  std::unique_lock lock(mutex_);
  const std::vector<Source> sources = sources_;
  const Time off_since = ring_.off_since;
  lock.unlock();

  Recording recording;
  std::vector<Span> running;
  for (const Source& source : sources) {
    RecordedDevice& device = recording.devices.emplace_back(source.device);
    const std::size_t first = running.size();
    if (const auto context = source.context.lock()) {
      device.pool = detail::Handles::context(context).memory_pool().statistics();
      if (ask_devices) device.sensors = context->device()->read_sensors();
      list_running(*context, ask_devices, running);
    }
    source.tap->list_open(running);
    for (Span& span : std::span(running).subspan(first)) span.device = recording.devices.size() - 1;
  }
  std::erase_if(running, [&](const Span& span) { return span.start >= off_since; });
  recording.end = trace::now();
  recording.begin = since;

  trace::Ring::Contents contents = ring_.read(since);
  recording.spans = std::move(contents.spans);
  recording.dropped = contents.dropped;
  recording.complete_since = contents.complete_since;
  // A device may have been added meanwhile.
  for (std::size_t index = 0; index < std::min(contents.tallies.size(), sources.size()); ++index)
    recording.devices[index].runs = std::move(contents.tallies[index]);
  std::erase_if(recording.spans, [&](const Span& span) { return span.device >= sources.size(); });
  add_still_running(recording.spans, std::move(running), recording.end);
  if (off_since != trace::Ring::never && !sources.empty()) {
    recording.spans.push_back(pause_between(off_since, recording.end));
  }
  return recording;
}

}  // namespace headrace::monitor
