#pragma once

#include <chrono>
#include <memory>

#include "headrace/detail/fwd.hpp"
#include "headrace/error.hpp"
#include "headrace/export.hpp"
#include "headrace/future.hpp"
#include "headrace/timeout.hpp"

namespace headrace {

struct EventOptions {
  bool timing = true;  ///< An event that only orders work is cheaper on a GPU without it.
};

/// One point in one stream, from `Stream::record`. It finishes once, when the work before it has,
/// and carries the stream's error if there is one. Any stream of any device may wait for it.
class HEADRACE_API Event {
 public:
  /// A null handle. Using it throws `invalid_argument`.
  Event() = default;
  explicit operator bool() const noexcept { return state_ != nullptr; }

  bool finished() const;
  /// The error that it carries; ok while pending.
  Status status() const;
  /// Blocks until finished, then throws the error that it carries.
  void synchronize() const;
  /// As `synchronize`, but false if the time runs out first.
  bool synchronize_for(Timeout limit) const;
  /// Ready when the event has finished.
  Future<void> future() const;

  /// Device time from `start` to this event. Both must be finished, timed and of one device.
  std::chrono::nanoseconds elapsed_since(const Event& start) const;

  bool operator==(const Event&) const = default;

 private:
  friend struct detail::Handles;
  std::shared_ptr<detail::EventState> state_;
};

}  // namespace headrace
