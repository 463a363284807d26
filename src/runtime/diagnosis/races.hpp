#pragma once

// The race checker. It follows the order that the program asked for, with vector clocks, and
// compares declared accesses against that order; how this run was timed plays no part.
//
// Once any context checks, order is tracked through the streams of all contexts. clocks.cpp keeps
// the order, and races.cpp the accesses.

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>

#include "headrace/export.hpp"
#include "runtime/progress.hpp"

namespace headrace::detail {

class StreamOperation;
class Use;
struct ValueCondition;

namespace races {

/// For each stream's id, its last operation that is known to have come before.
using VectorClock = std::map<std::uint64_t, std::uint64_t>;
using History = std::shared_ptr<const VectorClock>;

extern HEADRACE_INTERNAL std::atomic<bool> is_tracking;

/// Unless this is true, only `host_store_count` and the inline functions may be called.
inline bool tracking() noexcept { return is_tracking; }
void start_tracking();

HEADRACE_INTERNAL History history_at(const ProgressPoint& point);
/// Of the calling thread, or of the stream whose host work it is running.
History history_of_caller();
/// Of the last write to a word.
History history_of(const Use& word);

/// From this operation on, the stream comes after `history`.
void learn(Progress& stream, std::uint64_t sequence, const History& history);
HEADRACE_INTERNAL void caller_learns(const History& history);
/// A `wait_value` has ended. It was submitted when `host_store_count` was as given.
void learn_from_word(const ProgressPoint& wait, const Use& word, const ValueCondition& condition,
                     std::uint64_t host_stores_before);
std::uint64_t host_store_count() noexcept;

inline void stream_saw(Progress& stream, std::uint64_t sequence, const ProgressPoint& point) {
  if (tracking()) learn(stream, sequence, history_at(point));
}
inline void caller_saw(const ProgressPoint& point) {
  if (tracking()) caller_learns(history_at(point));
}

/// Records the accesses of an operation that is about to start, and reports those that race.
void check(StreamState& stream, const StreamOperation& operation);
void note_host_store(const Use& word, std::uint64_t value);

}  // namespace races
}  // namespace headrace::detail
