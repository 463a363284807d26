#include "runtime/tracing/device_clock.hpp"

#include <algorithm>
#include <limits>
#include <vector>

namespace headrace::detail {
namespace {

// CUDA gives milliseconds as a float, which is good to 10 ns this far from the anchor.
constexpr trace::Time anchor_life = 100'000'000;

}  // namespace

Stamp Stamp::in_queue(driver::Queue& queue) noexcept {
  Stamp stamp{trace::now()};
  try {
    stamp.marker = queue.record(true);
  } catch (...) {
    stamp.marker = nullptr;  // The work itself meets the fault, and reports it.
  }
  return stamp;
}

void DeviceClock::resolve(std::span<Stamp> stamps) noexcept {
  try {
    map(stamps);
  } catch (...) {
    stamps.back().time = trace::now();
  }
  for (Stamp& stamp : stamps) stamp.marker = nullptr;
}

void DeviceClock::map(std::span<Stamp> stamps) {
  const auto first = std::ranges::find_if(stamps, [](const Stamp& each) { return !!each.marker; });
  if (first == stamps.end()) return;
  const trace::Time seen = trace::now();
  const std::lock_guard guard(mutex_);
  Stamp anchor = anchor_.marker ? anchor_ : *first;

  // Only the first is timed from the anchor, which is far back if the device has been idle.
  const trace::Time base = first->marker->elapsed_since(*anchor.marker).count();
  std::vector<trace::Time> offsets(stamps.size());
  trace::Time earliest = std::numeric_limits<trace::Time>::min();
  trace::Time latest = std::numeric_limits<trace::Time>::max();
  for (std::size_t index = 0; index < stamps.size(); ++index) {
    if (!stamps[index].marker) continue;
    offsets[index] = base;
    if (stamps[index].marker != first->marker)
      offsets[index] += stamps[index].marker->elapsed_since(*first->marker).count();
    earliest = std::max(earliest, stamps[index].time - offsets[index]);
    latest = std::min(latest, seen - offsets[index]);
  }
  anchor.time = std::min(std::max(anchor.time, earliest), latest);
  for (std::size_t index = 0; index < stamps.size(); ++index) {
    if (stamps[index].marker) stamps[index].time = anchor.time + offsets[index];
  }
  anchor_ = first->time - anchor.time > anchor_life ? *first : anchor;
}

}  // namespace headrace::detail
