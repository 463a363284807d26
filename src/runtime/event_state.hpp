#pragma once

#include <memory>

#include "driver/device.hpp"
#include "headrace/error.hpp"
#include "headrace/event.hpp"
#include "headrace/future.hpp"
#include "runtime/progress.hpp"

namespace headrace::detail {

/// An event is finished when its stream has passed its point. Its operation writes each member
/// before the stream's progress shows it.
class EventState {
 public:
  ProgressPoint point;
  const driver::Device* device = nullptr;  ///< Only to compare.
  bool timed = false;

  /// Set when issued, on a GPU stream that had not failed.
  std::shared_ptr<driver::Marker> marker;

  /// Set when finished.
  Status status;
  Clock::time_point host_time;
};

/// Gives the handle's state, or throws for a null one, naming `operation`.
const std::shared_ptr<EventState>& event_state(const Event& event, const char* operation);

/// For `StreamOperation::await`: true once the event has finished, or the device's queue waits for
/// it. Throws the error that it carries.
bool await_event(StreamState& stream, std::uint64_t sequence, const EventState& event);

/// Ties a future to the point that makes it ready, so that a wait from the stream's own host work
/// is refused and the race checker knows what its readers have seen.
void observe_point(FutureCore& future, ProgressPoint point);
/// The same for an event's point. With `ready_with_event`, whoever has seen the event finished also
/// finds the future ready, so the producer must complete the future as soon as the point passes.
HEADRACE_INTERNAL void observe_event(FutureCore& future, const Event& event, bool ready_with_event);

}  // namespace headrace::detail
