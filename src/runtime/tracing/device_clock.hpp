#pragma once

#include <memory>
#include <mutex>
#include <span>

#include "base/locks.hpp"
#include "driver/device.hpp"
#include "trace/clock.hpp"

namespace headrace::detail {

/// A moment in a stream: on the host, or if it has a marker, when the device gets to that.
struct Stamp {
  trace::Time time = 0;  ///< Until a marker is resolved, a time just before it was recorded.
  std::shared_ptr<driver::Marker> marker = {};

  /// If the device refuses, it is a moment on the host.
  static Stamp in_queue(driver::Queue& queue) noexcept;
};

/// Maps a GPU's times onto the trace's clock.
///
/// Drivers give only the time between two markers. But a marker is reached after it was recorded
/// and before it is seen finished, and the offset between the clocks is moved just enough to keep
/// that true. It is within a launch's latency once any marker has met an idle queue, follows drift,
/// and needs no call that waits.
class DeviceClock {
 public:
  /// Replaces the markers of these stamps, which have finished, by their times. All get one offset,
  /// so their differences are the device's own. If it cannot time them, the last is taken to be
  /// now.
  void resolve(std::span<Stamp> stamps) noexcept;

 private:
  void map(std::span<Stamp> stamps);

  Mutex mutex_;   // Guards `anchor_`.
  Stamp anchor_;  // With its marker, and its best known time.
};

}  // namespace headrace::detail
