// Running a task: one attempt after another, until it has an outcome.

#include <algorithm>
#include <utility>

#include "base/host_pool.hpp"
#include "execution/scheduler.hpp"
#include "runtime/context_state.hpp"
#include "runtime/handles.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {

using Admission = ErrorHandler::Admission;

struct Scheduler::Attempt {
  /// Skips what the stream has not begun, so that even a parked stream drains.
  struct AbortStream {
    const OperationInfo& info;

    void operator()() const {
      // Aborting may end the attempt on another thread, which waits for this call to return.
      Handles::state(info.stream)
          ->abort({ErrorCode::cancelled, fmt::format("operation \"{}\" was stopped", info.id)});
    }
  };

  TaskPtr task;
  int number = 0;
  bool on_fallback = false;
  Clock::time_point started_at;
  std::stop_token stop_token;

  Admission admission = Admission::refused;
  const StreamPool* pool = nullptr;
  std::optional<OperationInfo> info;  // Absent if there was no stream to run on.
  std::optional<std::stop_callback<AbortStream>> on_stop;
  FutureCore* awaited = nullptr;
  Status status;
  std::uint64_t span = 0;
  trace::Tap* tap = nullptr;  // Set while the span is open.
};

bool Scheduler::can_start() const {
  return !paused_ && count(Phase::queued) > 0 && count(Phase::running) < concurrency_;
}

void Scheduler::serve() {
  for (bool first = true; const std::shared_ptr<Attempt> attempt = take_next(first);
       first = false) {
    run(attempt);
  }
}

std::shared_ptr<Scheduler::Attempt> Scheduler::take_next(bool first) {
  auto attempt = std::allocate_shared<Attempt>(CachedAllocator<Attempt>());
  Transaction transaction(*this);
  if (first) server_called_ = false;
  while (can_start()) {
    std::pop_heap(queue_.begin(), queue_.end());
    TaskPtr task = std::move(queue_.back().task);
    queue_.pop_back();
    if (!queue_.empty()) prefetch_whole(queue_.front().task.get());
    if (task->phase != Phase::queued) continue;
    graph_.prefetch_for_settling(*task);
    if (task->extras && task->extras->caller_stop.stop_requested()) {
      stop(transaction, task, ErrorCode::cancelled);
      continue;
    }
    // Only with a task in hand: after a shutdown, the application's clock may be gone.
    attempt->started_at = now();
    if (!task->started()) {
      queue_times_.add(attempt->started_at - task->submitted_at);
      task->stop = std::stop_source();
    }
    set_phase(*task, Phase::running);
    attempt->number = ++task->attempts;
    attempt->on_fallback = task->on_fallback;
    attempt->stop_token = task->stop.get_token();
    trace_dependencies(*task);
    attempt->span = task->span;
    attempt->task = std::move(task);
    return attempt;
  }
  return nullptr;
}

void Scheduler::trace_dependencies(Task& task) const {
  trace::Tap& tap = *Handles::state(task.on_fallback ? *options.recovery.fallback : context)->tap();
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

void Scheduler::begin_span(Attempt& attempt) {
  const Task& task = *attempt.task;
  const bool first = attempt.number == 1;
  trace::Label label{task.id, "operation"};
  if (!first) label.details = {{"attempt", std::to_string(attempt.number)}};
  const trace::Time start = trace::now();
  const std::chrono::nanoseconds queued = std::max(attempt.started_at - task.submitted_at, {});
  attempt.tap = Handles::state(attempt.info->stream)->context().tap().get();
  attempt.tap->open({.kind = trace::Kind::operation,
                     .work = {trace::make_label(std::move(label))},
                     .submitted = first ? start - queued.count() : 0,
                     .start = start,
                     .sequence = attempt.span});
}

void Scheduler::run(const std::shared_ptr<Attempt>& attempt) {
  Task& task = *attempt->task;
  try {
    if (!attempt->on_fallback) attempt->admission = errors.admit();
    if (attempt->admission == Admission::refused) {
      if (!fallback_streams_) {
        fail(ErrorCode::unavailable,
             "operation \"{}\" did not run: the circuit breaker of {} is open after device errors",
             task.id, context.device());
      }
      attempt->on_fallback = true;
    }
    attempt->pool = attempt->on_fallback ? &*fallback_streams_ : &streams;
    OperationInfo& info = attempt->info.emplace(OperationInfo{
        task.id, attempt->number, attempt->pool->acquire(task.priority), attempt->stop_token});
    task.stream_id = Handles::state(info.stream)->progress()->id;
    if (attempt->span != 0) begin_span(*attempt);
    attempt->on_stop.emplace(info.stop_token, Attempt::AbortStream{info});
    attempt->awaited = task.body->run(info);
  } catch (...) {
    attempt->status = Status(std::current_exception());
  }
  if (attempt->awaited != nullptr && !attempt->awaited->ready()) begin_awaiting(*attempt);
  after_drain(attempt, true);
}

// The slot goes back before the stream has drained, since the future may be one of that stream's.
void Scheduler::begin_awaiting(const Attempt& attempt) {
  const TaskPtr& task = attempt.task;
  const TaskPtr source = source_of(*attempt.awaited);
  Transaction transaction(*this);
  transaction.caller_serves_next = true;
  set_phase(*task, Phase::awaiting);
  if (!source || task->settled) return;
  try {
    DependencyGraph::await(task, source);
  } catch (...) {
    transaction.afterwards([stop = task->stop]() mutable { stop.request_stop(); });
    settle(transaction, task, Status(std::current_exception()));
  }
}

void Scheduler::set_drained(Task& task, bool drained) {
  const Transaction transaction(*this);
  if (task.abandoned()) --abandoned_;
  task.drained = drained;
  if (task.abandoned()) ++abandoned_;
}

// Each wait ends with a call back to here, on a host thread.
void Scheduler::after_drain(const std::shared_ptr<Attempt>& attempt, bool serving) {
  // What completes the future may queue work first, so the future is looked at before the stream.
  const bool awaits = attempt->awaited != nullptr && !attempt->awaited->ready();
  if (attempt->info) {
    const StreamState& stream = *Handles::state(attempt->info->stream);
    // Host work may queue more while it runs, which moves the end.
    for (std::uint64_t drained = stream.progress()->completed.value();
         drained != stream.submitted();) {
      const ProgressPoint end = stream.end();
      if (end.poll()) {
        drained = end.sequence;
        continue;
      }
      return end.when_passed([self = shared_from_this(), attempt] {
        post_to_host(attempt->task->priority, [=] { self->after_drain(attempt, false); });
      });
    }
  }
  if (!awaits) return conclude(*attempt, serving);
  set_drained(*attempt->task, true);
  attempt->awaited->continue_with([self = shared_from_this(), attempt] {
    self->set_drained(*attempt->task, false);
    self->after_drain(attempt, false);
  });
}

void Scheduler::conclude(Attempt& attempt, bool serving) {
  const TaskPtr& task = attempt.task;
  Status& status = attempt.status;
  try {
    if (attempt.awaited != nullptr) task->body->collect();
  } catch (...) {
    status = Status(std::current_exception());
  }
  if (attempt.info) {
    attempt.on_stop.reset();
    if (status.ok()) status = attempt.info->stream.status();
    attempt.pool->release(attempt.info->stream);
  }
  if (attempt.tap != nullptr) attempt.tap->close(attempt.span, trace::now(), !status.ok());
  errors.record(status, attempt.admission);
  const ErrorClass kind = status.ok() ? ErrorClass::permanent : errors.classify(status);
  const bool fall_back = kind == ErrorClass::device && fallback_streams_ && !attempt.on_fallback;
  const bool retry = (kind == ErrorClass::transient || kind == ErrorClass::memory) &&
                     task->retries_used < task->retries;
  if (retry && kind == ErrorClass::memory) {
    (attempt.on_fallback ? *options.recovery.fallback : context).memory_pool().trim();
  }
  if (fall_back || retry) {
    log(LogLevel::warning,
        fmt::format("attempt {} of operation \"{}\" failed, and it will {}: {}", attempt.number,
                    task->id, retry ? "be retried" : "run on the fallback context",
                    status.message()));
  }
  const Clock::duration run_time = now() - attempt.started_at;

  Transaction transaction(*this);
  transaction.caller_serves_next = serving;
  run_times_.add(run_time);
  DependencyGraph::stop_awaiting(task);
  if (attempt.on_fallback) ++totals_.fallbacks;
  if (task->stop_reason) stop(transaction, task, *task->stop_reason);
  if (task->settled) return end(transaction, *task);
  set_phase(*task, Phase::waiting);
  if (fall_back) {
    task->on_fallback = true;
    enqueue(task);
  } else if (retry) {
    ++totals_.retries;
    const Clock::time_point due = Clock::now() + errors.retry_delay(++task->retries_used);
    task->make_extras().retry = call_at(due, [self = shared_from_this(), task] {
      Transaction later(*self);
      if (!task->settled) self->enqueue(task);
    });
  } else {
    settle(transaction, task, status);
  }
}

}  // namespace headrace::detail
