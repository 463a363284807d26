#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace headrace::cli {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// In seconds.
struct Latency {
  double min = 0, p50 = 0, p90 = 0, p99 = 0, max = 0, mean = 0;

  /// There must be at least one sample.
  static Latency of(std::vector<double> samples);
  std::string describe() const;
};

}  // namespace headrace::cli
