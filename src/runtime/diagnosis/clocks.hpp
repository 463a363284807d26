#pragma once

// What the race checker's two halves share. Every function here needs `lock()` held.

#include "runtime/diagnosis/races.hpp"

namespace headrace::detail::races {

/// Guards the host's clocks, and every ClockLog and AccessLog.
SpinLock& lock();

std::uint64_t known_of(const History& history, std::uint64_t stream_id);
/// What either knows; `base` itself if `other` adds nothing.
History join(const History& base, const History& other);
/// What both know.
History meet(const History& first, const History& second);

/// What the stream knew of other streams at this operation.
History clock_of(const Progress& stream, std::uint64_t sequence);
History locked_history_at(const ProgressPoint& point);
void locked_learn(Progress& stream, std::uint64_t sequence, const History& history);

}  // namespace headrace::detail::races
