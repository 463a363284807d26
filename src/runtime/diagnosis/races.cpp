#include "runtime/diagnosis/races.hpp"

#include <algorithm>
#include <deque>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "base/log.hpp"
#include "runtime/context_state.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {

/// A stream's clock, from each operation at which it changed.
struct ClockLog {
  std::deque<std::pair<std::uint64_t, races::History>> changes;
  bool truncated = false;
};

/// The accesses to one allocation that a later one could still race with, oldest first.
struct AccessLog {
  struct Entry {
    std::size_t offset = 0;
    std::size_t size = 0;
    bool writes = false;
    bool atomic = false;
    ProgressPoint point;     ///< Null for a store by the host,
    races::History history;  ///< which has this instead.
    std::string operation;
  };
  std::deque<Entry> entries;
};

namespace races {

std::atomic<bool> is_tracking = false;

namespace {

// Forgetting the oldest can hide a race, but never invents one.
constexpr std::size_t max_clock_changes = 4096;
constexpr std::size_t max_accesses = 1024;

struct Checker {
  SpinLock lock;  // Guards `host`, and every ClockLog and AccessLog.
  History host = std::make_shared<VectorClock>();
};

Checker& checker() {
  static auto* const instance = new Checker;
  return *instance;
}

std::uint64_t known_of(const History& history, std::uint64_t stream_id) {
  if (!history) return 0;
  const auto entry = history->find(stream_id);
  return entry != history->end() ? entry->second : 0;
}

/// `base` itself if `other` adds nothing.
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

/// What the stream knew of other streams at this operation.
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

/// The operation whose host work the calling thread is running; null if there is none.
ProgressPoint running_point() {
  const StreamState* const stream = StreamState::running_here();
  if (stream == nullptr) return {};
  return {stream->progress(), stream->progress()->completed.value() + 1};
}

bool comes_before(const AccessLog::Entry& entry, const Progress& stream, const History& clock) {
  const Progress* const other = entry.point.progress.get();
  return other == nullptr || other == &stream || known_of(clock, other->id) >= entry.point.sequence;
}

std::string describe_race(const AccessLog::Entry& first, const AccessLog::Entry& second) {
  const auto verb = [](const AccessLog::Entry& entry) { return entry.writes ? "writes" : "reads"; };
  return fmt::format(
      "race on bytes {0} to {1} of a buffer: {2} (operation {3} of stream \"{4}\") {5} them and "
      "{6} "
      "(operation {7} of stream \"{8}\") {9} them, with nothing to order the two. Record an event "
      "after the one that should come first, such as operation {3} of \"{4}\", and have \"{8}\" "
      "wait for it before operation {7}",
      std::max(first.offset, second.offset),
      std::min(first.offset + first.size, second.offset + second.size), first.operation,
      first.point.sequence, first.point.progress->name, verb(first), second.operation,
      second.point.sequence, second.point.progress->name, verb(second));
}

/// Adds the access, and drops earlier ones whose races it would show too.
template <class Ordered>
void add_access(Allocation& allocation, AccessLog::Entry added, Ordered ordered) {
  if (!allocation.accesses) allocation.accesses = std::make_shared<AccessLog>();
  auto& entries = allocation.accesses->entries;
  std::erase_if(entries, [&](const AccessLog::Entry& old) {
    const bool covered =
        added.offset <= old.offset && old.offset + old.size <= added.offset + added.size;
    return covered && (added.writes || !old.writes) && (old.atomic || !added.atomic) &&
           ordered(old);
  });
  if (entries.size() == max_accesses) entries.pop_front();
  entries.push_back(std::move(added));
}

}  // namespace

void start_tracking() { is_tracking = true; }

History history_at(const ProgressPoint& point) {
  const std::lock_guard guard(checker().lock);
  return locked_history_at(point);
}

History history_of_caller() {
  const ProgressPoint running = running_point();
  const std::lock_guard guard(checker().lock);
  return join(checker().host, locked_history_at(running));
}

History history_of(const Use& word) {
  const std::lock_guard guard(checker().lock);
  const AccessLog* const log = word.allocation().accesses.get();
  if (log == nullptr) return nullptr;
  // Any write that is still on record may be the one that was seen.
  History history;
  for (const AccessLog::Entry& entry : log->entries) {
    if (!entry.writes || !word.overlaps(entry.offset, entry.size)) continue;
    history = join(history, entry.point.progress ? locked_history_at(entry.point) : entry.history);
  }
  return history;
}

void learn(Progress& stream, std::uint64_t sequence, const History& history) {
  const std::lock_guard guard(checker().lock);
  locked_learn(stream, sequence, history);
}

void caller_learns(const History& history) {
  const ProgressPoint running = running_point();
  const std::lock_guard guard(checker().lock);
  checker().host = join(checker().host, history);
  if (running.progress) locked_learn(*running.progress, running.sequence, history);
}

void note_host_store(const Use& word) {
  const History history = history_of_caller();
  const std::lock_guard guard(checker().lock);
  add_access(word.allocation(), {word.offset, word.size, true, true, {}, history, {}},
             [](const AccessLog::Entry& old) { return !old.point.progress; });
}

void check(StreamState& stream, const Operation& operation) {
  if (operation.uses.empty()) return;
  const Progress& progress = *stream.progress();
  const std::string description = operation.describe();
  std::vector<std::string> reports;
  std::unique_lock lock(checker().lock);
  const History clock = clock_of(progress, operation.sequence);
  const auto ordered = [&](const AccessLog::Entry& old) {
    return comes_before(old, progress, clock);
  };
  for (const Use& use : operation.uses) {
    // A wait on a word is the ordering itself, not an access to be ordered.
    if (use.size == 0 || (use.atomic && !use.writes())) continue;
    AccessLog::Entry access{
        use.offset, use.size,   use.writes(), use.atomic, {stream.progress(), operation.sequence},
        nullptr,    description};
    if (const AccessLog* const log = use.allocation().accesses.get()) {
      const auto rival = std::find_if(
          log->entries.rbegin(), log->entries.rend(), [&](const AccessLog::Entry& old) {
            return use.overlaps(old.offset, old.size) && (old.writes || access.writes) &&
                   !(old.atomic && access.atomic) && !ordered(old);
          });
      if (rival != log->entries.rend()) reports.push_back(describe_race(*rival, access));
    }
    add_access(use.allocation(), std::move(access), ordered);
  }
  lock.unlock();
  if (!stream.context().options().check_races) return;
  for (const std::string& report : reports) {
    stream.context().add_race(report);
    log_message(LogLevel::error, "{}", report);
  }
}

}  // namespace races
}  // namespace headrace::detail
