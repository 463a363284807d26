#pragma once

#include <map>

namespace headrace::detail {

/// How long one device takes over work, learnt from its runs. Time is not in proportion to size,
/// least of all on a GPU, so each power of two has a figure of its own.
class Pace {
 public:
  /// A device's first run builds kernels and warms caches, so it says nothing.
  bool known() const { return !seconds_per_unit_.empty(); }
  /// Seconds for work of this positive size, scaled from the nearest size seen; 0 until `known`.
  double estimate(double size) const;

  /// `alone` says that the run was not queued behind another. Its time may then be too long, but
  /// not too short, whereas the ends of queued runs can be noticed together.
  void record(double size, double seconds, bool alone);

 private:
  bool warm_ = false;
  std::map<int, double> seconds_per_unit_;  // By the binary exponent of the size.
};

}  // namespace headrace::detail
