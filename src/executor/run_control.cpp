#include "executor/run_control.hpp"

#include "base/host_pool.hpp"
#include "runtime/event_state.hpp"

namespace headrace::detail {

RunControl::RunControl(std::string label, Results results, const RunDescriptor& descriptor,
                       int priority)
    : label_(std::move(label)),
      results_(std::move(results)),
      on_scheduled_(descriptor.on_scheduled),
      on_completed_(descriptor.on_completed),
      deadline_(descriptor.deadline),
      stop_token_(descriptor.stop_token),
      priority_(priority) {}

Run RunControl::attach(JobTicket ticket) {
  Run run;
  static_cast<Future<Results>&>(run) = promise_.future();
  run.results_ = results_;
  run.event_ = ticket.done;
  const Future<void> done = ticket.done.future();
  // To the runtime, waiting for a run is waiting for its event: it refuses a wait that could never
  // end, and learns the order that the wait gives.
  observe_event(run.core(), ticket.done, !on_scheduled_ && !on_completed_);

  const auto stop_with = [weak = weak_from_this()](Status (RunControl::*reason)() const) {
    return [weak, reason] {
      if (const auto self = weak.lock()) self->stop(((*self).*reason)());
    };
  };
  {
    const std::lock_guard lock(mutex_);
    abandon_ = std::move(ticket.abandon);
    if (deadline_) timer_ = call_at(*deadline_, stop_with(&RunControl::lateness));
  }
  promise_.on_cancel(stop_with(&RunControl::cancellation));
  if (stop_token_.stop_possible())
    stop_callback_.emplace(stop_token_, stop_with(&RunControl::cancellation));
  // After the event, so that whoever sees the future ready also sees the run's signals raised.
  done.core().subscribe(
      [self = shared_from_this(), core = &done.core()] { self->complete(core->status()); });
  return run;
}

// Under the lock. The job may get here before `attach` has set the timer and the stop callback.
void RunControl::check_stops() {
  if (stop_reason_.ok() && stop_token_.stop_requested()) stop_reason_ = cancellation();
  if (stop_reason_.ok() && deadline_ && *deadline_ <= std::chrono::steady_clock::now())
    stop_reason_ = lateness();
  stop_reason_.throw_if_failed();
}

void RunControl::throw_if_due_to_stop() {
  const std::lock_guard lock(mutex_);
  check_stops();
}

void RunControl::begin() {
  std::unique_lock lock(mutex_);
  check_stops();
  if (std::exchange(started_, true)) return;
  if (!on_scheduled_) return;
  handlers_posted_ = true;
  lock.unlock();
  post_to_host(priority_, [self = shared_from_this()] { self->run_handlers(); });
}

void RunControl::throw_if_stopped() {
  if (!stopping()) return;
  const std::lock_guard lock(mutex_);
  stop_reason_.throw_if_failed();
}

Status RunControl::cancellation() const {
  return {ErrorCode::cancelled, label_ + " was cancelled"};
}

Status RunControl::lateness() const {
  return {ErrorCode::timeout, label_ + " missed its deadline"};
}

void RunControl::stop(const Status& reason) {
  std::unique_lock lock(mutex_);
  if (outcome_ || !stop_reason_.ok()) return;
  stop_reason_ = reason;
  stopping_ = true;
  const bool started = started_;
  const auto abandon = std::move(abandon_);
  lock.unlock();
  abandon(reason, !started);
  // The job keeps its place in the stream, but nobody need wait for the work ahead of it.
  if (!started) complete(reason);
}

void RunControl::complete(const Status& status) {
  std::unique_lock lock(mutex_);
  if (outcome_) return;
  outcome_ = status;
  timer_.cancel();
  const auto abandon = std::move(abandon_);
  const bool post = !std::exchange(handlers_posted_, true);
  lock.unlock();
  if (!on_scheduled_ && !on_completed_) {
    status.ok() ? promise_.set_value(results_) : promise_.set_exception(status.exception());
  } else if (post) {
    post_to_host(priority_, [self = shared_from_this()] { self->run_handlers(); });
  }
}

void RunControl::run_handlers() {
  const auto call = [&](const RunDescriptor::Handler& handler, const Status& status) {
    try {
      if (handler) handler(results_, status);
    } catch (...) {
      if (handler_failure_.ok()) handler_failure_ = Status(std::current_exception());
    }
  };
  std::unique_lock lock(mutex_);
  if (!std::exchange(scheduled_reported_, true)) {
    const Status status = started_ ? Status() : *outcome_;
    lock.unlock();
    call(on_scheduled_, status);
    lock.lock();
  }
  if (!outcome_) {
    handlers_posted_ = false;
    return;
  }
  const Status outcome = *outcome_;
  lock.unlock();
  call(on_completed_, outcome);
  const Status& status = outcome.ok() ? handler_failure_ : outcome;
  status.ok() ? promise_.set_value(results_) : promise_.set_exception(status.exception());
}

}  // namespace headrace::detail
