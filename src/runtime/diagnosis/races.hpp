#pragma once

// The race checker. It follows the order that the program asked for, with vector clocks, and
// compares declared accesses against that order; how this run was timed plays no part.
//
// All host threads count as one, since the application's own locks cannot be seen from here. Once
// any context checks, order is tracked through the streams of all contexts.

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>

#include "runtime/progress.hpp"

namespace headrace::detail {

class Operation;
class Use;

namespace races {

/// For each stream's id, its last operation that is known to have come before.
using VectorClock = std::map<std::uint64_t, std::uint64_t>;
using History = std::shared_ptr<const VectorClock>;

extern std::atomic<bool> is_tracking;

/// Unless this is true, only the functions defined in this header may be called.
inline bool tracking() noexcept { return is_tracking; }
void start_tracking();

History history_at(const ProgressPoint& point);
/// Of the host, and of the stream whose host work the calling thread is running.
History history_of_caller();
/// Of the last write to a word.
History history_of(const Use& word);

/// From this operation on, the stream comes after `history`.
void learn(Progress& stream, std::uint64_t sequence, const History& history);
void caller_learns(const History& history);

inline void stream_saw(Progress& stream, std::uint64_t sequence, const ProgressPoint& point) {
  if (tracking()) learn(stream, sequence, history_at(point));
}
inline void caller_saw(const ProgressPoint& point) {
  if (tracking()) caller_learns(history_at(point));
}

/// Records the accesses of an operation that is about to start, and reports those that race.
void check(StreamState& stream, const Operation& operation);
void note_host_store(const Use& word);

}  // namespace races
}  // namespace headrace::detail
