#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "execution/attempt.hpp"
#include "execution/dependency_graph.hpp"
#include "execution/lifecycle.hpp"
#include "execution/ready_queue.hpp"
#include "execution/resource_tracker.hpp"
#include "execution/services.hpp"
#include "execution/task_counters.hpp"
#include "execution/transaction.hpp"
#include "runtime/diagnosis/stalls.hpp"

namespace headrace::detail {

/// Takes an ExecutionContext's tasks from submission to their outcome: it decides which may start,
/// and passes each outcome on to the dependents. An `Attempt` runs a task, `lifecycle` pauses and
/// shuts down, `resources` releases what the application tracks, and health.hpp inspects.
///
/// Promises are completed under the lock, so that an outcome, its statistics and the start of its
/// dependents appear as one step. The application's functions run and die outside it.
class TaskScheduler final : public StallSource, public std::enable_shared_from_this<TaskScheduler> {
 public:
  TaskScheduler(Context context, ExecutionOptions options);

  void submit(std::string id, std::unique_ptr<OperationBody> body, const OperationOptions& request);
  void add_dependency(const std::string& dependent, const std::string& dependency);
  /// Cancels the task or times it out, unless it has settled. The caller keeps it alive.
  void request_stop(Task& task, ErrorCode reason);

  // An `Attempt` reports through these three.
  /// The task's function has returned a future that is not ready, so its slot is free.
  void begin_awaiting(const TaskPtr& task, FutureCore& awaited);
  void set_drained(Task& task, bool drained);
  /// `serving` promises that the caller will ask for the next task.
  void finish_attempt(const TaskPtr& task, const Attempt::Result& result, bool serving);

  std::string describe_blocked(const BlockedStreams& blocked) override;
  std::optional<std::uint64_t> progress_while_waiting() override;
  ExecutionStatistics statistics();

  /// For a reader. Whoever changes the state of a task uses a `Transaction` instead.
  std::unique_lock<SpinLock> lock() { return std::unique_lock(lock_); }
  // These need the lock.
  /// The tasks that have been submitted and have not ended, oldest first.
  const TaskList& active() const { return active_; }
  bool all_abandoned() const { return active_.size() == abandoned_; }
  const TaskCounters& counters() const { return counters_; }
  /// Cancels the tasks that depend on an id that was never submitted.
  void cancel_orphans(Transaction& transaction);

  const ExecutionServices services;
  Lifecycle lifecycle{*this};
  ResourceTracker resources{*this};

 private:
  friend class Transaction;
  using Phase = Task::Phase;

  void adopt_into_process(const std::string& id);

  // Those that take a transaction or a bare task need the lock.
  void watch_for_stop(const TaskPtr& task, const std::stop_token& stop_token);
  /// The task of this scheduler that the future waits for, or null.
  TaskPtr source_of(FutureCore& future) const;
  void await_future(const TaskPtr& task, const std::shared_ptr<FutureCore>& future);
  std::function<void()> stopper(const TaskPtr& task, ErrorCode reason);
  void stop(Transaction& transaction, const TaskPtr& task, ErrorCode reason);
  void enqueue(const TaskPtr& task);
  /// Gives the task its outcome, and its dependents theirs if that is a failure.
  void settle(Transaction& transaction, const TaskPtr& task, const Status& outcome);
  void settle_one(Transaction& transaction, const TaskPtr& task, const Status& outcome,
                  ErrorCode code);
  void fail_dependent(Transaction& transaction, const TaskPtr& task, const Task& dependency);
  void end(Transaction& transaction, Task& task);

  bool can_start() const;
  /// Runs tasks on this thread for as long as one can start.
  void serve();
  std::shared_ptr<Attempt> take_next(bool first);

  const std::size_t concurrency_;
  const Clock::time_point created_ = services.now();

  SpinLock lock_;  // Guards the members below, the tasks, `lifecycle` and `resources`.
  DependencyGraph graph_;
  TaskList active_;
  std::size_t abandoned_ = 0;  // How many of those are `abandoned`.
  std::uint32_t generation_ = process_generation();
  ReadyQueue queue_;
  bool server_called_ = false;
  TaskCounters counters_;
};

/// Fails the future with `cancelled` if the token is stopped before it is ready.
template <class T>
void cancel_on_stop(const Future<T>& future, const std::stop_token& stop_token) {
  if (!stop_token.stop_possible()) return;
  auto watch = std::make_shared<StopCallback>(stop_token, [future] { future.cancel(); });
  // Destroying the watch may wait for its call, so that is left to a host thread.
  future.core().continue_with([watch = std::move(watch)] {});
}

}  // namespace headrace::detail
