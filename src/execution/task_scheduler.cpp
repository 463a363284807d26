#include "execution/task_scheduler.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "execution/health.hpp"
#include "platform/cores.hpp"

namespace headrace::detail {
namespace {

// Operations mostly wait, for a device or for input, so even a small machine runs several.
constexpr std::size_t least_default_concurrency = 8;

std::shared_ptr<const std::string> describe_cause(const std::string& subject,
                                                  const Status& failure) {
  return std::make_shared<const std::string>(
      fmt::format("{} ({}): {}", subject, to_string(failure.code()), failure.message()));
}

Status dependency_failure(const Task& task, const std::string& dependency) {
  return {
      ErrorCode::dependency_failed,
      fmt::format("operation \"{}\" did not run, because {} did not succeed; the root cause is {}",
                  task.id, dependency, *task.root_cause)};
}

}  // namespace

bool Task::cancel(const FutureCore& cancelled) {
  if (&cancelled != future) return false;
  if (const auto alive = scheduler.lock()) alive->request_stop(*this, ErrorCode::cancelled);
  return true;
}

TaskScheduler::TaskScheduler(Context context, ExecutionOptions options)
    : services(std::move(context), std::move(options)),
      concurrency_(services.options.concurrency != 0
                       ? services.options.concurrency
                       : std::max(least_default_concurrency, platform::usable_core_count())),
      graph_(services.options.history, services.options.max_pending_edges) {}

// A forked child has none of the threads that were running operations or were on their way to.
void TaskScheduler::adopt_into_process(const std::string& id) {
  if (!active_.empty()) {
    fail(ErrorCode::unavailable,
         "operation \"{}\" is refused: the ExecutionContext was busy at a fork; use a new one", id);
  }
  server_called_ = false;
  generation_ = process_generation();
}

void TaskScheduler::submit(std::string id, std::unique_ptr<OperationBody> body,
                           const OperationOptions& request) {
  if (id.empty()) reject("execute: an operation needs an id");
  if (request.retries < 0) reject("operation \"{}\": retries cannot be {}", id, request.retries);
  std::vector<const std::string*> names;
  Tasks awaits;
  names.reserve(request.depends_on.size());
  for (const headrace::Dependency& dependency : request.depends_on) {
    if (!dependency.future_) {
      names.push_back(&dependency.id_);
    } else if (TaskPtr source = source_of(*dependency.future_)) {
      awaits.push_back(std::move(source));
    }
  }
  const Clock::time_point submitted_at = services.now();
  TaskPtr task;
  {
    Transaction transaction(*this);
    lifecycle.check_open(id);
    if (generation_ != process_generation()) adopt_into_process(id);
    if (lifecycle.paused())
      fail(ErrorCode::paused, "operation \"{}\" is refused: the ExecutionContext is paused", id);
    task = graph_.submit(std::move(id), names, awaits);
    task->serial = ++counters_.totals.submitted;
    task->priority = request.priority;
    task->retries = request.retries;
    task->submitted_at = submitted_at;
    if (request.stop_token.stop_possible()) task->make_extras().caller_stop = request.stop_token;
    task->body = std::move(body);
    task->scheduler = weak_from_this();
    FutureCore& future = task->body->future();
    task->future = &future;
    future.set_source(task);
    task->place = active_.insert(active_.end(), task);
    task->unmet = request.depends_on.size() - names.size();
    counters_.set_phase(*task, Phase::waiting);

    TaskPtr failed;
    for (const TaskPtr& need : task->needs) {
      if (!need->settled) ++task->unmet;
      if (need->root_cause) failed = need;
    }
    if (failed) return fail_dependent(transaction, task, *failed);
    if (request.timeout.duration() == Clock::duration::zero()) {
      return stop(transaction, task, ErrorCode::timeout);
    }
    if (request.timeout.limited()) {
      task->make_extras().deadline =
          call_at(request.timeout.deadline(), stopper(task, ErrorCode::timeout));
    }
    for (const headrace::Dependency& dependency : request.depends_on) {
      if (dependency.future_) await_future(task, dependency.future_);
    }
    if (task->unmet == 0) enqueue(task);
  }
  if (request.stop_token.stop_possible()) watch_for_stop(task, request.stop_token);
}

void TaskScheduler::add_dependency(const std::string& dependent, const std::string& dependency) {
  if (dependent.empty() || dependency.empty()) reject("add_dependency: an id is empty");
  Transaction transaction(*this);
  lifecycle.check_open(dependent);
  const TaskPtr task = graph_.add_edge(dependent, dependency);
  if (!task || task->phase == Phase::expected) return;
  const TaskPtr need = task->needs.back();
  if (need->root_cause) return fail_dependent(transaction, task, *need);
  if (need->settled) return;
  ++task->unmet;
  counters_.set_phase(*task, Phase::waiting);
}

void TaskScheduler::watch_for_stop(const TaskPtr& task, const std::stop_token& stop_token) {
  auto watch = std::make_unique<StopCallback>(stop_token, stopper(task, ErrorCode::cancelled));
  const std::lock_guard guard(lock_);
  if (!task->settled) task->extras->caller_stop_watch = std::move(watch);
}

TaskPtr TaskScheduler::source_of(FutureCore& future) const {
  TaskPtr task = std::dynamic_pointer_cast<Task>(future.source());
  return task && task->scheduler.lock().get() == this ? task : nullptr;
}

void TaskScheduler::await_future(const TaskPtr& task, const std::shared_ptr<FutureCore>& future) {
  const std::uint64_t ticket = future->continue_with([self = shared_from_this(), task, future] {
    const Status status = future->status();
    const auto cause = status.ok() ? nullptr : describe_cause("that future", status);
    Transaction transaction(*self);
    if (task->settled) return;
    if (cause) {
      task->root_cause = cause;
      self->settle(transaction, task, dependency_failure(*task, "a future that it depends on"));
    } else if (--task->unmet == 0) {
      self->enqueue(task);
    }
  });
  task->make_extras().subscriptions.push_back({future, ticket});
}

std::function<void()> TaskScheduler::stopper(const TaskPtr& task, ErrorCode reason) {
  return [weak_self = weak_from_this(), weak_task = std::weak_ptr(task), reason] {
    const auto self = weak_self.lock();
    const TaskPtr alive = weak_task.lock();
    if (self && alive) self->request_stop(*alive, reason);
  };
}

void TaskScheduler::request_stop(Task& task, ErrorCode reason) {
  TaskPtr stopped;
  std::stop_source source(std::nostopstate);
  {
    Transaction transaction(*this);
    if (task.settled || task.stop_reason) return;
    stopped = *task.place;
    if (!task.in_attempt()) return stop(transaction, stopped, reason);
    task.stop_reason = reason;
    source = task.stop;
  }
  // This comes first, so that none of its stream's work starts once the future has reported.
  source.request_stop();
  Transaction transaction(*this);
  stop(transaction, stopped, reason);
}

void TaskScheduler::stop(Transaction& transaction, const TaskPtr& task, ErrorCode reason) {
  if (task->settled) return;
  if (task->stop.stop_possible()) {
    transaction.afterwards([source = task->stop]() mutable { source.request_stop(); });
  }
  const char* const what = reason == ErrorCode::timeout ? "timed out" : "was cancelled";
  settle(transaction, task,
         {reason, fmt::format("operation \"{}\" {} {} it started", task->id, what,
                              task->started() ? "after" : "before")});
}

void TaskScheduler::enqueue(const TaskPtr& task) {
  counters_.set_phase(*task, Phase::queued);
  queue_.push(task, counters_.count(Phase::queued));
}

void TaskScheduler::fail_dependent(Transaction& transaction, const TaskPtr& task,
                                   const Task& dependency) {
  task->root_cause = dependency.root_cause;
  settle(transaction, task, dependency_failure(*task, '"' + dependency.id + '"'));
}

// A list instead of recursion, since a failure may run down a chain of any length.
void TaskScheduler::settle(Transaction& transaction, const TaskPtr& task, const Status& outcome) {
  if (!outcome.ok() && !task->root_cause) {
    task->root_cause = describe_cause('"' + task->id + '"', outcome);
  }
  settle_one(transaction, task, outcome, outcome.code());
  std::vector<TaskPtr> failed;
  for (TaskPtr settled = task;; settled = std::move(failed.back()), failed.pop_back()) {
    for (TaskPtr& dependent : graph_.settle(settled)) {
      if (dependent->settled || dependent->phase == Phase::expected) continue;
      if (!settled->root_cause) {
        if (--dependent->unmet == 0) enqueue(dependent);
        continue;
      }
      dependent->root_cause = settled->root_cause;
      settle_one(transaction, dependent, dependency_failure(*dependent, '"' + settled->id + '"'),
                 ErrorCode::dependency_failed);
      failed.push_back(std::move(dependent));
    }
    if (failed.empty()) return;
  }
}

void TaskScheduler::settle_one(Transaction& transaction, const TaskPtr& task, const Status& outcome,
                               ErrorCode code) {
  task->settled = true;
  if (task->abandoned()) ++abandoned_;
  if (task->extras) {
    task->extras->deadline.cancel();
    task->extras->retry.cancel();
  }
  if (outcome.ok()) {
    ++counters_.totals.succeeded;
    task->body->succeed();
  } else {
    counters_.count_failure(code);
    task->body->fail(outcome.exception());
  }
  task->future = nullptr;
  if (!task->in_attempt()) end(transaction, *task);
}

void TaskScheduler::end(Transaction& transaction, Task& task) {
  counters_.set_phase(task, Phase::ended);
  transaction.dispose_of(task);
  task.stop = std::stop_source(std::nostopstate);
  active_.erase(task.place);
}

bool TaskScheduler::can_start() const {
  return !lifecycle.paused() && counters_.count(Phase::queued) > 0 &&
         counters_.count(Phase::running) < concurrency_;
}

void TaskScheduler::serve() {
  for (bool first = true; const std::shared_ptr<Attempt> attempt = take_next(first);
       first = false) {
    attempt->run();
  }
}

std::shared_ptr<Attempt> TaskScheduler::take_next(bool first) {
  auto attempt = std::allocate_shared<Attempt>(CachedAllocator<Attempt>(), *this);
  Transaction transaction(*this);
  if (first) server_called_ = false;
  while (can_start()) {
    TaskPtr task = queue_.pop();
    graph_.prefetch_for_settling(*task);
    if (task->extras && task->extras->caller_stop.stop_requested()) {
      stop(transaction, task, ErrorCode::cancelled);
      continue;
    }
    // Only with a task in hand: after a shutdown, the application's clock may be gone.
    const Clock::time_point time = services.now();
    if (!task->started()) {
      counters_.queue_times.add(time - task->submitted_at);
      task->stop = std::stop_source();
    }
    counters_.set_phase(*task, Phase::running);
    attempt->assign(std::move(task), time);
    return attempt;
  }
  return nullptr;
}

// The slot goes back before the stream has drained, since the future may be one of that stream's.
void TaskScheduler::begin_awaiting(const TaskPtr& task, FutureCore& awaited) {
  const TaskPtr source = source_of(awaited);
  Transaction transaction(*this);
  transaction.caller_serves_next = true;
  counters_.set_phase(*task, Phase::awaiting);
  if (!source || task->settled) return;
  try {
    DependencyGraph::await(task, source);
  } catch (...) {
    transaction.afterwards([stop = task->stop]() mutable { stop.request_stop(); });
    settle(transaction, task, Status(std::current_exception()));
  }
}

void TaskScheduler::set_drained(Task& task, bool drained) {
  const Transaction transaction(*this);
  if (task.abandoned()) --abandoned_;
  task.drained = drained;
  if (task.abandoned()) ++abandoned_;
}

void TaskScheduler::finish_attempt(const TaskPtr& task, const Attempt::Result& result,
                                   bool serving) {
  Transaction transaction(*this);
  transaction.caller_serves_next = serving;
  counters_.run_times.add(result.run_time);
  DependencyGraph::stop_awaiting(task);
  if (result.on_fallback) ++counters_.totals.fallbacks;
  if (task->stop_reason) stop(transaction, task, *task->stop_reason);
  if (task->settled) return end(transaction, *task);
  counters_.set_phase(*task, Phase::waiting);
  if (result.next == Attempt::Next::fall_back) {
    task->on_fallback = true;
    enqueue(task);
  } else if (result.next == Attempt::Next::retry) {
    ++counters_.totals.retries;
    const Clock::time_point due = Clock::now() + services.errors.retry_delay(++task->retries_used);
    task->make_extras().retry = call_at(due, [self = shared_from_this(), task] {
      Transaction later(*self);
      if (!task->settled) self->enqueue(task);
    });
  } else {
    settle(transaction, task, result.status);
  }
}

void TaskScheduler::cancel_orphans(Transaction& transaction) {
  for (const auto& [task, missing] : graph_.abandon_expected()) {
    if (task->settled) continue;
    settle(transaction, task,
           {ErrorCode::cancelled,
            fmt::format(R"(operation "{}" was cancelled at shutdown: "{}", which it depends on, )"
                        "was never submitted",
                        task->id, missing)});
  }
}

std::string TaskScheduler::describe_blocked(const BlockedStreams& blocked) {
  const std::lock_guard guard(lock_);
  return describe_blocked_tasks(active_, blocked);
}

std::optional<std::uint64_t> TaskScheduler::progress_while_waiting() {
  const std::lock_guard guard(lock_);
  if (lifecycle.paused() || counters_.count(Phase::waiting) + counters_.count(Phase::awaiting) == 0)
    return std::nullopt;
  return counters_.count(Phase::ended) + counters_.totals.retries;
}

ExecutionStatistics TaskScheduler::statistics() {
  std::unique_lock lock(lock_);
  ExecutionStatistics statistics = counters_.report();
  resources.report(statistics);
  lock.unlock();
  statistics.uptime = services.now() - created_;
  statistics.streams = services.streams.statistics();
  statistics.events = services.events.statistics();
  statistics.errors = services.errors.statistics();
  return statistics;
}

}  // namespace headrace::detail
