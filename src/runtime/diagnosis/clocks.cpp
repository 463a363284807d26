// The race checker's order: what each stream and each host thread knows to have finished.

#include "runtime/diagnosis/clocks.hpp"

#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

#include "base/future_tracer.hpp"
#include "base/locks.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {

/// A stream's clock, from each operation at which it changed.
struct ClockLog {
  std::deque<std::pair<std::uint64_t, races::History>> changes;
  bool truncated = false;
};

namespace races {

std::atomic<bool> is_tracking = false;

namespace {

// Forgetting the oldest can hide a race, but never invents one.
constexpr std::size_t max_clock_changes = 4096;

// Each of the application's threads has a clock of its own. Starting and joining one cannot be seen
// from here, so it begins with all that any thread knows, and leaves what it knows to all. The
// library's threads run handlers for everybody, so they too know everything and tell everybody.
struct Host {
  SpinLock lock;
  History known_to_any = std::make_shared<VectorClock>();
  History known_to_all = known_to_any;
};

Host& host() {
  return made_once([] { return Host(); });
}

constinit thread_local bool thread_has_ended = false;

struct ThreadClock {
  ~ThreadClock() {
    thread_has_ended = true;
    const std::lock_guard guard(host().lock);
    host().known_to_all = join(host().known_to_all, known);
  }

  History known = host().known_to_any;
};

/// Null on the library's threads.
History* clock_of_thread() {
  if (on_library_thread() || thread_has_ended) return nullptr;
  thread_local ThreadClock clock;
  return &clock.known;
}

/// The operation whose host work the calling thread is running; null if there is none.
ProgressPoint running_point() {
  const StreamState* const stream = StreamState::running_here();
  if (stream == nullptr) return {};
  return {stream->progress(), stream->progress()->completed.value() + 1};
}

constexpr FutureTracer future_tracer = {
    .capture = []() -> std::shared_ptr<const void> { return history_of_caller(); },
    .learn =
        [](const std::shared_ptr<const void>& history) {
          caller_learns(std::static_pointer_cast<const VectorClock>(history));
        }};

}  // namespace

SpinLock& lock() { return host().lock; }

std::uint64_t known_of(const History& history, std::uint64_t stream_id) {
  if (!history) return 0;
  const auto entry = history->find(stream_id);
  return entry != history->end() ? entry->second : 0;
}

History join(const History& base, const History& other) {
  if (!base || !other) return base ? base : other;
  std::shared_ptr<VectorClock> joined;
  for (const auto& [stream_id, sequence] : *other) {
    if (sequence <= known_of(base, stream_id)) continue;
    if (!joined) joined = std::make_shared<VectorClock>(*base);
    (*joined)[stream_id] = sequence;
  }
  return joined ? joined : base;
}

History meet(const History& first, const History& second) {
  if (!first || !second) return nullptr;
  const auto met = std::make_shared<VectorClock>();
  for (const auto& [stream_id, sequence] : *first) {
    if (const auto both = std::min(sequence, known_of(second, stream_id))) (*met)[stream_id] = both;
  }
  return met;
}

History clock_of(const Progress& stream, std::uint64_t sequence) {
  if (!stream.clocks) return nullptr;
  const auto& changes = stream.clocks->changes;
  const auto later = std::partition_point(
      changes.begin(), changes.end(), [&](const auto& change) { return change.first <= sequence; });
  if (later != changes.begin()) return std::prev(later)->second;
  return stream.clocks->truncated ? later->second : nullptr;
}

History locked_history_at(const ProgressPoint& point) {
  if (!point.progress) return nullptr;
  const auto own = std::make_shared<VectorClock>(VectorClock{{point.progress->id, point.sequence}});
  return join(clock_of(*point.progress, point.sequence), own);
}

void locked_learn(Progress& stream, std::uint64_t sequence, const History& history) {
  const History before = clock_of(stream, sequence);
  const History after = join(before, history);
  if (after == before) return;
  if (!stream.clocks) stream.clocks = std::make_shared<ClockLog>();
  auto& changes = stream.clocks->changes;
  if (!changes.empty() && changes.back().first == sequence) changes.pop_back();
  changes.emplace_back(sequence, after);
  if (changes.size() > max_clock_changes) {
    changes.pop_front();
    stream.clocks->truncated = true;
  }
}

void start_tracking() {
  trace_futures(future_tracer);
  is_tracking = true;
}

History history_at(const ProgressPoint& point) {
  const std::lock_guard guard(lock());
  return locked_history_at(point);
}

History history_of_caller() {
  const ProgressPoint running = running_point();
  const std::lock_guard guard(lock());
  if (running.progress) return join(host().known_to_all, locked_history_at(running));
  History* const own = clock_of_thread();
  return own != nullptr ? *own = join(*own, host().known_to_all) : host().known_to_any;
}

void learn(Progress& stream, std::uint64_t sequence, const History& history) {
  const std::lock_guard guard(lock());
  locked_learn(stream, sequence, history);
}

void caller_learns(const History& history) {
  const ProgressPoint running = running_point();
  const std::lock_guard guard(lock());
  if (running.progress) return locked_learn(*running.progress, running.sequence, history);
  History* const own = clock_of_thread();
  History& known = own != nullptr ? *own : host().known_to_all;
  known = join(known, history);
  host().known_to_any = join(host().known_to_any, history);
}

}  // namespace races
}  // namespace headrace::detail
