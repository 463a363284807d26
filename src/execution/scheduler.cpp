// From a task's submission to its outcome.

#include "execution/scheduler.hpp"

#include <algorithm>
#include <utility>

#include "base/cpu_set.hpp"
#include "base/host_pool.hpp"
#include "base/log.hpp"

namespace headrace::detail {
namespace {

// Operations mostly wait, for a device or for input, so even a small machine runs several.
constexpr std::size_t least_default_concurrency = 8;

constinit thread_local bool disposing = false;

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

Scheduler::Transaction::Transaction(Scheduler& scheduler) : scheduler_(scheduler) {
  scheduler_.lock_.lock();
}

Scheduler::Transaction::~Transaction() {
  scheduler_.advance_lifecycle(*this);
  // One caller on its way is enough: it calls another when it takes its task.
  const bool call_server =
      !caller_serves_next && !scheduler_.server_called_ && scheduler_.can_start();
  const int priority = call_server ? scheduler_.queue_.front().priority : 0;
  if (call_server) scheduler_.server_called_ = true;
  scheduler_.lock_.unlock();
  if (call_server) {
    post_to_host(priority, [scheduler = scheduler_.shared_from_this()] { scheduler->serve(); });
  }
  const bool was_disposing = std::exchange(disposing, true);
  for (const auto& [body, extras] : remains_) {
    if (!extras) continue;
    for (const auto& [future, ticket] : extras->subscriptions) future->unsubscribe(ticket);
  }
  remains_.clear();
  for (const std::function<void()>& call : calls_) call();
  disposing = was_disposing;
}

bool Scheduler::disposing_here() noexcept { return disposing; }

void Scheduler::Transaction::dispose_of(Task& task) {
  remains_.emplace_back(std::move(task.body), std::move(task.extras));
}

bool Task::cancel(const FutureCore& cancelled) {
  if (&cancelled != future) return false;
  if (const auto alive = scheduler.lock()) alive->request_stop(*this, ErrorCode::cancelled);
  return true;
}

Scheduler::Scheduler(Context device_context, ExecutionOptions settings)
    : context(std::move(device_context)),
      options(std::move(settings)),
      streams(context),
      errors(options.recovery),
      concurrency_(options.concurrency != 0
                       ? options.concurrency
                       : std::max(least_default_concurrency, usable_core_count())),
      fallback_streams_(options.recovery.fallback),
      graph_(options.history, options.max_pending_edges) {
  closed_.on_cancel([] {});  // A shutdown cannot be called off.
}

Clock::time_point Scheduler::now() const {
  return options.recovery.clock ? options.recovery.clock() : Clock::now();
}

void Scheduler::log(LogLevel level, const std::string& message) const noexcept {
  if (!options.logger) return log_message(level, "{}", message);
  try {
    options.logger(level, message);
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report it.
  }
}

void Scheduler::check_open(const std::string& what) const {
  if (closing_)
    fail(ErrorCode::unavailable, "\"{}\" is refused: the ExecutionContext has been shut down",
         what);
}

// A forked child has none of the threads that were running operations or were on their way to.
void Scheduler::adopt_into_process(const std::string& id) {
  if (!active_.empty()) {
    fail(ErrorCode::unavailable,
         "operation \"{}\" is refused: the ExecutionContext was busy at a fork; use a new one", id);
  }
  server_called_ = false;
  generation_ = process_generation();
}

void Scheduler::submit(std::string id, std::unique_ptr<OperationBody> body,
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
  const Clock::time_point submitted_at = now();
  TaskPtr task;
  {
    Transaction transaction(*this);
    check_open(id);
    if (generation_ != process_generation()) adopt_into_process(id);
    if (paused_)
      fail(ErrorCode::paused, "operation \"{}\" is refused: the ExecutionContext is paused", id);
    task = graph_.submit(std::move(id), names, awaits);
    task->serial = ++totals_.submitted;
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
    set_phase(*task, Phase::waiting);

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

void Scheduler::add_dependency(const std::string& dependent, const std::string& dependency) {
  if (dependent.empty() || dependency.empty()) reject("add_dependency: an id is empty");
  Transaction transaction(*this);
  check_open(dependent);
  const TaskPtr task = graph_.add_edge(dependent, dependency);
  if (!task || task->phase == Phase::expected) return;
  const TaskPtr need = task->needs.back();
  if (need->root_cause) return fail_dependent(transaction, task, *need);
  if (need->settled) return;
  ++task->unmet;
  set_phase(*task, Phase::waiting);
}

void Scheduler::watch_for_stop(const TaskPtr& task, const std::stop_token& stop_token) {
  auto watch = std::make_unique<StopCallback>(stop_token, stopper(task, ErrorCode::cancelled));
  const std::lock_guard guard(lock_);
  if (!task->settled) task->extras->caller_stop_watch = std::move(watch);
}

TaskPtr Scheduler::source_of(FutureCore& future) const {
  TaskPtr task = std::dynamic_pointer_cast<Task>(future.source());
  return task && task->scheduler.lock().get() == this ? task : nullptr;
}

void Scheduler::await_future(const TaskPtr& task, const std::shared_ptr<FutureCore>& future) {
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

std::function<void()> Scheduler::stopper(const TaskPtr& task, ErrorCode reason) {
  return [weak_self = weak_from_this(), weak_task = std::weak_ptr(task), reason] {
    const auto self = weak_self.lock();
    const TaskPtr alive = weak_task.lock();
    if (self && alive) self->request_stop(*alive, reason);
  };
}

void Scheduler::request_stop(Task& task, ErrorCode reason) {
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

void Scheduler::stop(Transaction& transaction, const TaskPtr& task, ErrorCode reason) {
  if (task->settled) return;
  if (task->stop.stop_possible()) {
    transaction.afterwards([source = task->stop]() mutable { source.request_stop(); });
  }
  const char* const what = reason == ErrorCode::timeout ? "timed out" : "was cancelled";
  settle(transaction, task,
         {reason, fmt::format("operation \"{}\" {} {} it started", task->id, what,
                              task->started() ? "after" : "before")});
}

void Scheduler::set_phase(Task& task, Phase phase) {
  if (task.phase != Phase::expected) --counts_[static_cast<std::size_t>(task.phase)];
  ++counts_[static_cast<std::size_t>(phase)];
  task.phase = phase;
}

void Scheduler::enqueue(const TaskPtr& task) {
  set_phase(*task, Phase::queued);
  // Cancelled tasks stay in the heap, and go once they outnumber the others.
  if (queue_.size() >= 2 * count(Phase::queued)) {
    std::erase_if(queue_, [&](const Queued& entry) {
      return entry.task->phase != Phase::queued || entry.task == task;
    });
    std::make_heap(queue_.begin(), queue_.end());
  }
  queue_.push_back({task->priority, task->serial, task});
  std::push_heap(queue_.begin(), queue_.end());
}

void Scheduler::fail_dependent(Transaction& transaction, const TaskPtr& task,
                               const Task& dependency) {
  task->root_cause = dependency.root_cause;
  settle(transaction, task, dependency_failure(*task, '"' + dependency.id + '"'));
}

// A list instead of recursion, since a failure may run down a chain of any length.
void Scheduler::settle(Transaction& transaction, const TaskPtr& task, const Status& outcome) {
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

void Scheduler::settle_one(Transaction& transaction, const TaskPtr& task, const Status& outcome,
                           ErrorCode code) {
  task->settled = true;
  if (task->abandoned()) ++abandoned_;
  if (task->extras) {
    task->extras->deadline.cancel();
    task->extras->retry.cancel();
  }
  if (outcome.ok()) {
    ++totals_.succeeded;
    task->body->succeed();
  } else {
    ++(code == ErrorCode::cancelled ? totals_.cancelled
       : code == ErrorCode::timeout ? totals_.timed_out
                                    : totals_.failed);
    task->body->fail(outcome.exception());
  }
  task->future = nullptr;
  if (!task->in_attempt()) end(transaction, *task);
}

void Scheduler::end(Transaction& transaction, Task& task) {
  set_phase(task, Phase::ended);
  transaction.dispose_of(task);
  task.stop = std::stop_source(std::nostopstate);
  active_.erase(task.place);
}

ExecutionStatistics Scheduler::statistics() {
  std::unique_lock lock(lock_);
  ExecutionStatistics statistics = totals_;
  statistics.waiting = count(Phase::waiting);
  statistics.queued = count(Phase::queued);
  statistics.running = count(Phase::running);
  statistics.awaiting = count(Phase::awaiting);
  statistics.queue_time = queue_times_.percentiles();
  statistics.run_time = run_times_.percentiles();
  resources_.report(statistics);
  lock.unlock();
  const std::uint64_t ended =
      statistics.succeeded + statistics.failed + statistics.cancelled + statistics.timed_out;
  if (ended > 0) statistics.success_rate = static_cast<double>(statistics.succeeded) / ended;
  statistics.uptime = now() - created_;
  statistics.streams = streams.statistics();
  statistics.events = events.statistics();
  statistics.errors = errors.statistics();
  return statistics;
}

}  // namespace headrace::detail
