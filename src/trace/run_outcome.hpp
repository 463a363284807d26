#pragma once

// Spans of `Kind::outcome`. One starts at the call that submits a run, is `submitted` when the run
// enters its stream, and ends when the caller can learn the outcome. A run that never started has
// one too. Its track and `sequence` are those of the run's own span, and its label has the message
// of a failure as its one detail.

#include <cstdint>
#include <limits>

#include "trace/span.hpp"

namespace headrace::trace {

/// What a wait is for, in its label's one detail, if it is a run's wait for room in the pool.
constexpr const char* memory_gate = "memory";

/// The `sequence` of a run that was refused, or of a group's request that no stream was given.
constexpr std::uint64_t never_queued = std::numeric_limits<std::uint64_t>::max();

// The deadline lies in a member that outcomes do not need, which keeps every span small.
inline void set_deadline(Facts& outcome, Time deadline) {
  outcome.reserved = static_cast<std::uint64_t>(deadline);
}
/// 0 if it has none.
inline Time deadline_of(const Facts& outcome) { return static_cast<Time>(outcome.reserved); }

}  // namespace headrace::trace
