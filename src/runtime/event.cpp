#include "headrace/event.hpp"

#include <utility>

#include "base/fail.hpp"
#include "runtime/diagnosis/races.hpp"
#include "runtime/event_state.hpp"
#include "runtime/handles.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace {
namespace detail {
namespace {

class PointObserver final : public FutureObserver {
 public:
  PointObserver(ProgressPoint point, bool ready_at_point)
      : point_(std::move(point)), ready_at_point_(ready_at_point) {}

  void before_wait(Timeout limit, const std::atomic<bool>& ready) override {
    point_.refuse_self_wait();
    point_.note_host_wait();
    point_.poll_briefly(limit, ready);
  }
  void seen_ready() noexcept override {
    point_.catch_up();
    races::caller_saw(point_);
  }
  // The stream's waiters may be woken a moment before the future is completed.
  bool work_has_ended() override { return ready_at_point_ && point_.poll(); }

 private:
  const ProgressPoint point_;
  const bool ready_at_point_;
};

class Record final : public StreamOperation {
 public:
  explicit Record(std::shared_ptr<EventState> event)
      : StreamOperation({}), event_(std::move(event)) {}

  Stage start(StreamState& stream) override {
    if (stream.queue() != nullptr) event_->marker = stream.queue()->record(event_->timed);
    return Stage::issued;
  }
  void retire(StreamState& /*stream*/) noexcept override {
    event_->status = status;
    if (event_->timed) event_->host_time = Clock::now();
  }
  std::shared_ptr<driver::Marker> marker() const override { return event_->marker; }
  std::string describe() const override { return "record"; }

 private:
  const std::shared_ptr<EventState> event_;
};

class WaitEvent final : public StreamOperation {
 public:
  explicit WaitEvent(std::shared_ptr<EventState> event)
      : StreamOperation({}), event_(std::move(event)) {}

  bool await(StreamState& stream) override { return await_event(stream, sequence, *event_); }
  std::string describe() const override { return "wait for an event"; }
  void list_links(Links& links) const override {
    links.points.push_back({event_->point, "an event"});
  }

 private:
  const std::shared_ptr<EventState> event_;
};

}  // namespace

const std::shared_ptr<EventState>& event_state(const Event& event, const char* operation) {
  if (!event) reject("{}: the event is null; events come from Stream::record", operation);
  return Handles::state(event);
}

bool await_event(StreamState& stream, std::uint64_t sequence, const EventState& event) {
  const ProgressPoint& point = event.point;
  bool on_device = false;
  if (stream.queue() != nullptr && point.progress->has_queue && !point.passed()) {
    if (!stream.await_timeline({point.progress, &point.progress->issued}, point.sequence)) {
      return false;
    }
    // An event with a marker carries no error, short of the loss of its device.
    on_device = event.marker &&
                (point.progress == stream.progress() || stream.queue()->try_wait(*event.marker));
  }
  if (!on_device && !stream.await_completed(point)) return false;
  races::stream_saw(*stream.progress(), sequence, point);
  if (!on_device) event.status.throw_if_failed();
  return true;
}

void observe_point(FutureCore& future, ProgressPoint point) {
  future.set_observer(std::make_shared<PointObserver>(std::move(point), false));
}

void observe_event(FutureCore& future, const Event& event, bool ready_with_event) {
  future.set_observer(
      std::make_shared<PointObserver>(Handles::state(event)->point, ready_with_event));
}

}  // namespace detail

using detail::event_state;

Event Stream::record(EventOptions options) const {
  auto event = std::make_shared<detail::EventState>();
  event->device = &state_->device();
  event->timed = options.timing;
  event->point = {state_->progress(), state_->submit(std::make_unique<detail::Record>(event))};
  return detail::Handles::event(std::move(event));
}

void Stream::wait(const Event& event) const {
  state_->submit(std::make_unique<detail::WaitEvent>(event_state(event, "wait")));
}

bool Event::finished() const {
  const detail::ProgressPoint& point = event_state(*this, "finished")->point;
  if (!point.poll()) return false;
  detail::races::caller_saw(point);
  return true;
}

Status Event::status() const {
  return event_state(*this, "status")->point.poll() ? state_->status : Status();
}

void Event::synchronize() const { synchronize_for({}); }

bool Event::synchronize_for(Timeout limit) const {
  if (!event_state(*this, "synchronize")->point.wait(limit)) return false;
  detail::races::caller_saw(state_->point);
  state_->status.throw_if_failed();
  return true;
}

Future<void> Event::future() const {
  const Promise<void> promise;
  Future<void> future = promise.future();
  detail::observe_point(future.core(), event_state(*this, "future")->point);
  state_->point.when_passed([promise, event = state_] {
    event->status.ok() ? promise.set_value() : promise.set_exception(event->status.exception());
  });
  return future;
}

std::chrono::nanoseconds Event::elapsed_since(const Event& start) const {
  const detail::EventState& from = *event_state(start, "elapsed_since");
  const detail::EventState& to = *event_state(*this, "elapsed_since");
  if (from.device != to.device) reject("elapsed_since: the events are on different devices");
  if (!from.timed || !to.timed) reject("elapsed_since: an event was recorded without timing");
  if (!from.point.poll() || !to.point.poll()) {
    fail(ErrorCode::unavailable, "elapsed_since: an event has not finished; synchronize it first");
  }
  from.status.throw_if_failed();
  to.status.throw_if_failed();
  return to.marker ? to.marker->elapsed_since(*from.marker) : to.host_time - from.host_time;
}

}  // namespace headrace
