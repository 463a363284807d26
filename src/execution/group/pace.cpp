#include "execution/group/pace.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace headrace::detail {
namespace {

// The weight of a new run in the moving average.
constexpr double weight = 0.25;
// A run counts as at most this many times its estimate. One that had to build kernels for new
// shapes then does little harm, while a device that has really slowed is believed within a few
// runs.
constexpr double largest_surprise = 4;
// An estimate of zero could never grow.
constexpr double shortest_run = 1e-7;

}  // namespace

double Pace::estimate(double size) const {
  if (!known()) return 0;
  const auto distance = [exponent = std::ilogb(size)](const auto& entry) {
    return std::abs(entry.first - exponent);
  };
  return size * std::ranges::min_element(seconds_per_unit_, {}, distance)->second;
}

void Pace::record(double size, double seconds, bool alone) {
  if (!std::exchange(warm_, true)) return;
  seconds = std::max(seconds, shortest_run);
  const double expected = estimate(size);
  const bool disproved = alone && 2 * seconds < expected;
  if (known() && !disproved) {
    seconds = std::lerp(expected, std::min(seconds, largest_surprise * expected), weight);
  }
  seconds_per_unit_[std::ilogb(size)] = seconds / size;
}

}  // namespace headrace::detail
