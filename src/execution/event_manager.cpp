#include "headrace/event_manager.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "runtime/event_state.hpp"
#include "runtime/handles.hpp"

namespace headrace {

struct EventManager::State {
  /// It does not ask the device, since that may run the application's deleters.
  void forget_finished() {
    std::erase_if(events, [](const NamedEvent& named) {
      return detail::Handles::state(named.event)->point.passed();
    });
  }

  Mutex mutex;  // Guards the members below.
  std::vector<NamedEvent> events;
  EventStatistics totals;
};

EventManager::EventManager() : state_(std::make_shared<State>()) {}

Event EventManager::create(const Stream& stream, std::string name) const {
  Event event = stream.record();
  const std::lock_guard guard(state_->mutex);
  ++state_->totals.created;
  if (name.empty()) name = fmt::format("event {}", state_->totals.created);
  if (state_->events.size() == state_->events.capacity()) {
    state_->forget_finished();
    state_->events.reserve(2 * state_->events.size());
  }
  state_->events.push_back({std::move(name), event});
  return event;
}

std::vector<NamedEvent> EventManager::list() const {
  const std::lock_guard guard(state_->mutex);
  state_->forget_finished();
  return state_->events;
}

Future<std::chrono::nanoseconds> EventManager::time(const Stream& stream,
                                                    const std::function<void()>& submit) const {
  const Event start = create(stream, "start of a timing");
  submit();
  const Event end = create(stream, "end of a timing");
  return end.future().then([state = state_, start, end] {
    const std::chrono::nanoseconds elapsed = end.elapsed_since(start);
    const std::lock_guard guard(state->mutex);
    ++state->totals.timings;
    state->totals.total_time += elapsed;
    state->totals.longest_time = std::max(state->totals.longest_time, elapsed);
    return elapsed;
  });
}

EventStatistics EventManager::statistics() const {
  const std::lock_guard guard(state_->mutex);
  state_->forget_finished();
  EventStatistics statistics = state_->totals;
  statistics.pending = state_->events.size();
  return statistics;
}

}  // namespace headrace
