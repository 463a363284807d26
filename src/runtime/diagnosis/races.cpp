// The race checker's accesses: which of them conflict, and which write a wait comes after.

#include "runtime/diagnosis/races.hpp"

#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/log.hpp"
#include "base/text.hpp"
#include "runtime/context_state.hpp"
#include "runtime/diagnosis/clocks.hpp"
#include "runtime/memory/value_watch.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {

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
  struct WordWrite {
    std::optional<std::uint64_t> value;  ///< Absent unless exactly this word was written as one.
    ProgressPoint point;                 ///< Null for a store by the host,
    races::History history;              ///< which has these two instead.
    std::uint64_t host_store = 0;
  };

  std::deque<Entry> entries;
  /// By offset and size, the writes to each word that has been written as one, oldest first.
  std::map<std::pair<std::size_t, std::size_t>, std::deque<WordWrite>> words;
};

namespace races {
namespace {

// Forgetting the oldest can hide a race, but never invents one.
constexpr std::size_t max_accesses = 1024;

std::atomic<std::uint64_t> host_stores = 0;

bool comes_before(const AccessLog::Entry& entry, const Progress& stream, const History& clock) {
  const Progress* const other = entry.point.progress.get();
  return other == nullptr || other == &stream || known_of(clock, other->id) >= entry.point.sequence;
}

std::string describe_race(const AccessLog::Entry& first, const AccessLog::Entry& second) {
  const auto verb = [](const AccessLog::Entry& entry) { return entry.writes ? "writes" : "reads"; };
  return printable(fmt::format(
      "race on bytes {0} to {1} of a buffer: {2} (operation {3} of stream \"{4}\") {5} them and "
      "{6} (operation {7} of stream \"{8}\") {9} them, with nothing to order the two. Record an "
      "event after the one that should come first, such as operation {3} of \"{4}\", and have "
      "\"{8}\" wait for it before operation {7}",
      std::max(first.offset, second.offset),
      std::min(first.offset + first.size, second.offset + second.size), first.operation,
      first.point.sequence, first.point.progress->name, verb(first), second.operation,
      second.point.sequence, second.point.progress->name, verb(second)));
}

/// After `add_access`.
void add_word_write(const Use& use, const AccessLog::WordWrite& write) {
  auto& words = use.allocation().accesses->words;
  const std::pair written(use.offset, use.size);
  if (use.atomic) words[written];
  for (auto word = words.lower_bound({use.earliest_word(), 0});
       word != words.end() && word->first.first < use.offset + use.size; ++word) {
    if (!use.overlaps(word->first.first, word->first.second)) continue;
    std::deque<AccessLog::WordWrite>& writes = word->second;
    if (writes.size() == max_accesses) writes.pop_front();
    writes.push_back(write);
    if (word->first != written) writes.back().value.reset();
  }
}

/// What a wait comes after whichever write ends it; absent if no known value could.
std::optional<History> history_of_enders(const std::deque<AccessLog::WordWrite>& writes,
                                         const ProgressPoint& wait, const ValueCondition& condition,
                                         std::uint64_t host_stores_before) {
  const History clock = clock_of(*wait.progress, wait.sequence);
  const auto before_wait = [&](const AccessLog::WordWrite& write) {
    const Progress* const stream = write.point.progress.get();
    if (stream == nullptr) return write.host_store <= host_stores_before;
    return stream == wait.progress.get() || known_of(clock, stream->id) >= write.point.sequence;
  };
  // The wait cannot see what was overwritten before it began.
  auto write = std::find_if(writes.rbegin(), writes.rend(), before_wait).base();
  if (write != writes.begin()) --write;
  std::optional<History> common;
  std::set<const Progress*> writers;  // Only the first that each could end it with matters.
  for (; write != writes.end(); ++write) {
    if (!write->value || !condition.holds_for(*write->value)) continue;
    if (!writers.insert(write->point.progress.get()).second) continue;
    const History own = write->point.progress ? locked_history_at(write->point) : write->history;
    common = common ? meet(*common, own) : own;
  }
  return common;
}

History locked_history_of(const Use& word) {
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

History history_of(const Use& word) {
  const std::lock_guard guard(lock());
  return locked_history_of(word);
}

std::uint64_t host_store_count() noexcept { return host_stores; }

void learn_from_word(const ProgressPoint& wait, const Use& word, const ValueCondition& condition,
                     std::uint64_t host_stores_before) {
  const std::lock_guard guard(lock());
  const AccessLog* const log = word.allocation().accesses.get();
  if (log == nullptr) return;
  std::optional<History> history;
  if (const auto writes = log->words.find({word.offset, word.size}); writes != log->words.end()) {
    history = history_of_enders(writes->second, wait, condition, host_stores_before);
  }
  locked_learn(*wait.progress, wait.sequence, history ? *history : locked_history_of(word));
}

void note_host_store(const Use& word, std::uint64_t value) {
  const History history = history_of_caller();
  const std::lock_guard guard(lock());
  add_access(word.allocation(), {word.offset, word.size, true, true, {}, history, {}},
             [](const AccessLog::Entry& old) { return !old.point.progress; });
  add_word_write(word, {value, {}, history, ++host_stores});
}

void check(StreamState& stream, const StreamOperation& operation) {
  if (operation.uses.empty()) return;
  const Progress& progress = *stream.progress();
  const std::string description = operation.describe();
  std::vector<std::string> reports;
  std::unique_lock guard(lock());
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
    if (use.writes()) {
      add_word_write(use, {operation.written_word(), {stream.progress(), operation.sequence}});
    }
  }
  guard.unlock();
  if (!stream.context().options().check_races) return;
  for (const std::string& report : reports) {
    stream.context().add_race(report);
    log_finding(LogLevel::error, report);
  }
}

}  // namespace races
}  // namespace headrace::detail
