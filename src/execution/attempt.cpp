#include "execution/attempt.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/host_pool.hpp"
#include "execution/task_scheduler.hpp"
#include "runtime/context_state.hpp"
#include "runtime/handles.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {

void Attempt::AbortStream::operator()() const {
  // Aborting may end the attempt on another thread, which waits for this call to return.
  Handles::state(info.stream)
      ->abort({ErrorCode::cancelled, fmt::format("operation \"{}\" was stopped", info.id)});
}

Attempt::Attempt(TaskScheduler& scheduler) : scheduler_(scheduler), services_(scheduler.services) {}

void Attempt::assign(TaskPtr task, Clock::time_point now) {
  task_ = std::move(task);
  started_at_ = now;
  number_ = ++task_->attempts;
  on_fallback_ = task_->on_fallback;
  stop_token_ = task_->stop.get_token();
  trace_dependencies();
  span_ = task_->span;
}

void Attempt::trace_dependencies() const {
  Task& task = *task_;
  trace::Tap& tap = *Handles::state(services_.context_for(on_fallback_))->tap();
  task.span = tap.active() ? trace::Tap::next_sequence() : 0;
  if (task.span == 0) return;
  const trace::Time time = trace::now();
  for (const TaskPtr& need : task.needs) {
    if (need->span == 0) continue;
    tap.record({.kind = trace::Kind::link,
                .start = time,
                .end = time,
                .sequence = task.span,
                .cause = {0, need->span}});
  }
}

void Attempt::begin_span() {
  const Task& task = *task_;
  const bool first = number_ == 1;
  trace::Label label{task.id, "operation"};
  if (!first) label.details = {{"attempt", std::to_string(number_)}};
  const trace::Time start = trace::now();
  const std::chrono::nanoseconds queued = std::max(started_at_ - task.submitted_at, {});
  tap_ = Handles::state(info_->stream)->context().tap().get();
  tap_->open({.kind = trace::Kind::operation,
              .work = {trace::make_label(std::move(label))},
              .submitted = first ? start - queued.count() : 0,
              .start = start,
              .sequence = span_});
}

void Attempt::run() {
  Task& task = *task_;
  try {
    if (!on_fallback_) admission_ = services_.errors.admit();
    if (admission_ == ErrorHandler::Admission::refused) {
      if (!services_.fallback_streams) {
        fail(ErrorCode::unavailable,
             "operation \"{}\" did not run: the circuit breaker of {} is open after device errors",
             task.id, services_.context.device());
      }
      on_fallback_ = true;
    }
    pool_ = on_fallback_ ? &*services_.fallback_streams : &services_.streams;
    OperationInfo& info =
        info_.emplace(OperationInfo{task.id, number_, pool_->acquire(task.priority), stop_token_});
    task.stream_id = Handles::state(info.stream)->progress()->id;
    if (span_ != 0) begin_span();
    on_stop_.emplace(info.stop_token, AbortStream{info});
    awaited_ = task.body->run(info);
  } catch (...) {
    status_ = Status(std::current_exception());
  }
  if (awaited_ != nullptr && !awaited_->ready()) scheduler_.begin_awaiting(task_, *awaited_);
  after_drain(true);
}

// Each wait ends with a call back to here, on a host thread, and keeps the scheduler alive.
void Attempt::after_drain(bool serving) {
  // What completes the future may queue work first, so the future is looked at before the stream.
  const bool awaits = awaited_ != nullptr && !awaited_->ready();
  if (info_) {
    const StreamState& stream = *Handles::state(info_->stream);
    // Host work may queue more while it runs, which moves the end.
    for (std::uint64_t drained = stream.progress()->completed.value();
         drained != stream.submitted();) {
      const ProgressPoint end = stream.end();
      if (end.poll()) {
        drained = end.sequence;
        continue;
      }
      return end.when_passed([self = shared_from_this(), alive = scheduler_.shared_from_this()] {
        post_to_host(self->task_->priority, [self, alive] { self->after_drain(false); });
      });
    }
  }
  if (!awaits) return conclude(serving);
  scheduler_.set_drained(*task_, true);
  awaited_->continue_with([self = shared_from_this(), alive = scheduler_.shared_from_this()] {
    alive->set_drained(*self->task_, false);
    self->after_drain(false);
  });
}

void Attempt::conclude(bool serving) {
  try {
    if (awaited_ != nullptr) task_->body->collect();
  } catch (...) {
    status_ = Status(std::current_exception());
  }
  if (info_) {
    on_stop_.reset();
    if (status_.ok()) status_ = info_->stream.status();
    pool_->release(info_->stream);
  }
  if (tap_ != nullptr) tap_->close(span_, trace::now(), !status_.ok());
  services_.errors.record(status_, admission_);
  const Next next = choose_next();
  scheduler_.finish_attempt(
      task_, {std::move(status_), next, on_fallback_, services_.now() - started_at_}, serving);
}

// Before a retry for want of memory, it also gives the pool's idle memory back.
Attempt::Next Attempt::choose_next() const {
  if (status_.ok()) return Next::settle;
  const ErrorClass kind = services_.errors.classify(status_);
  const bool fall_back = kind == ErrorClass::device && services_.fallback_streams && !on_fallback_;
  const bool retry = (kind == ErrorClass::transient || kind == ErrorClass::memory) &&
                     task_->retries_used < task_->retries;
  if (!fall_back && !retry) return Next::settle;
  if (kind == ErrorClass::memory) services_.context_for(on_fallback_).memory_pool().trim();
  services_.log(
      LogLevel::warning,
      fmt::format("attempt {} of operation \"{}\" failed, and it will {}: {}", number_, task_->id,
                  retry ? "be retried" : "run on the fallback context", status_.message()));
  return retry ? Next::retry : Next::fall_back;
}

}  // namespace headrace::detail
