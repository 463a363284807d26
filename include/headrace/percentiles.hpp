#pragma once

#include <chrono>

namespace headrace {

/// All are zero where nothing was measured.
struct TimePercentiles {
  std::chrono::nanoseconds p50 = {};
  std::chrono::nanoseconds p95 = {};
  std::chrono::nanoseconds p99 = {};
  std::chrono::nanoseconds max = {};
};

}  // namespace headrace
