#pragma once

// Spans of `Kind::memory`. That of a release also has the level before it, as its `sequence`, since
// the span that set that level may be outside the window or may never have been recorded.

#include <algorithm>
#include <cstdint>

#include "trace/span.hpp"

namespace headrace::trace {

inline Facts pool_level(std::uint64_t in_use, std::uint64_t just_freed,
                        std::uint64_t reserved) noexcept {
  const Time time = now();
  return {.kind = Kind::memory,
          .work = {.bytes = in_use},
          .start = time,
          .end = time,
          .sequence = in_use + just_freed,
          .reserved = reserved};
}

/// The bytes in use just before it or just after, whichever is more.
inline std::uint64_t highest_level(const Facts& level) {
  return std::max(level.work.bytes, level.sequence);
}

}  // namespace headrace::trace
