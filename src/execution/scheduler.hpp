#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "execution/dependency_graph.hpp"
#include "execution/histogram.hpp"
#include "execution/resource_table.hpp"
#include "headrace/execution_context.hpp"
#include "runtime/diagnosis/stalls.hpp"

namespace headrace::detail {

/// What is behind an ExecutionContext. scheduler.cpp takes tasks from submission to their outcome,
/// attempts.cpp runs them, lifecycle.cpp pauses, releases and shuts down, and health.cpp inspects.
///
/// Promises are completed under the lock, so that an outcome, its statistics and the start of its
/// dependents appear as one step. The application's functions run and die outside it.
class Scheduler final : public StallSource, public std::enable_shared_from_this<Scheduler> {
 public:
  Scheduler(Context device_context, ExecutionOptions settings);

  void submit(std::string id, std::unique_ptr<OperationBody> body, const OperationOptions& request);
  void add_dependency(const std::string& dependent, const std::string& dependency);

  /// Cancels the task or times it out, unless it has settled. The caller keeps it alive.
  void request_stop(Task& task, ErrorCode reason);

  Future<void> pause(const std::stop_token& stop_token);
  void resume();
  bool is_paused();
  Future<void> shutdown();

  void track_resource(Resource resource);
  void* use_resource(const std::string& id);
  Future<void> untrack_resource(const std::string& id, bool release);

  Future<HealthReport> check_health(const std::stop_token& stop_token);
  std::string describe_blocked(const BlockedStreams& blocked) override;
  std::optional<std::uint64_t> progress_while_waiting() override;
  ExecutionStatistics statistics();

  /// Whether this thread is destroying what ended operations owned, which a shutdown waits for.
  static bool disposing_here() noexcept;

  const Context context;
  const ExecutionOptions options;
  const StreamPool streams;
  const EventManager events;
  const ErrorHandler errors;

 private:
  using Phase = Task::Phase;
  struct Attempt;

  /// Holds the lock. At its end it starts what can start, then lets go and does what had to wait.
  class Transaction {
   public:
    explicit Transaction(Scheduler& scheduler);
    Transaction(const Transaction&) = delete;
    Transaction& operator=(const Transaction&) = delete;
    ~Transaction();

    void afterwards(std::function<void()> call) { calls_.push_back(std::move(call)); }
    /// Takes what the application owns out of an ended task, to destroy it afterwards.
    void dispose_of(Task& task);

    bool caller_serves_next = false;  ///< Then no other thread need be called for the next task.

   private:
    using Remains = std::pair<std::unique_ptr<OperationBody>, std::unique_ptr<Task::Extras>>;

    Scheduler& scheduler_;
    std::vector<std::function<void()>> calls_;
    std::vector<Remains, CachedAllocator<Remains>> remains_;
  };

  struct Queued {
    int priority;
    std::uint64_t serial;
    TaskPtr task;

    bool operator<(const Queued& other) const {
      return priority != other.priority ? priority > other.priority : serial > other.serial;
    }
  };
  struct Release {
    std::uint64_t after_serial = 0;
    Resource resource;
    Promise<void> done = {};
  };

  Clock::time_point now() const;
  void log(LogLevel level, const std::string& message) const noexcept;
  void check_open(const std::string& what) const;
  void adopt_into_process(const std::string& id);
  std::size_t count(Phase phase) const { return counts_[static_cast<std::size_t>(phase)]; }

  // Those that take a transaction or a bare task need the lock, except `set_drained`.
  void watch_for_stop(const TaskPtr& task, const std::stop_token& stop_token);
  /// The task of this scheduler that the future waits for, or null.
  TaskPtr source_of(FutureCore& future) const;
  void await_future(const TaskPtr& task, const std::shared_ptr<FutureCore>& future);
  std::function<void()> stopper(const TaskPtr& task, ErrorCode reason);
  void stop(Transaction& transaction, const TaskPtr& task, ErrorCode reason);
  void set_phase(Task& task, Phase phase);
  void enqueue(const TaskPtr& task);
  /// Gives the task its outcome, and its dependents theirs if that is a failure.
  void settle(Transaction& transaction, const TaskPtr& task, const Status& outcome);
  void settle_one(Transaction& transaction, const TaskPtr& task, const Status& outcome,
                  ErrorCode code);
  void fail_dependent(Transaction& transaction, const TaskPtr& task, const Task& dependency);
  void end(Transaction& transaction, Task& task);

  bool can_start() const;
  void serve();
  std::shared_ptr<Attempt> take_next(bool first);
  void trace_dependencies(Task& task) const;
  static void begin_span(Attempt& attempt);
  void run(const std::shared_ptr<Attempt>& attempt);
  void begin_awaiting(const Attempt& attempt);
  void set_drained(Task& task, bool drained);
  void after_drain(const std::shared_ptr<Attempt>& attempt, bool serving);
  void conclude(Attempt& attempt, bool serving);

  void advance_lifecycle(Transaction& transaction);
  void release(const Release& release) const noexcept;
  void finish_shutdown();

  HealthReport inspect(const Status& round_trip, Clock::duration round_trip_time);

  const std::size_t concurrency_;
  const std::optional<StreamPool> fallback_streams_;
  const Clock::time_point created_ = now();

  SpinLock lock_;  // Guards the members below, and the tasks.
  DependencyGraph graph_;
  TaskList active_;            // Submitted and not ended, oldest first.
  std::size_t abandoned_ = 0;  // How many of those are `abandoned`.
  std::uint32_t generation_ = process_generation();
  std::vector<Queued> queue_;  // A heap. An entry whose task is no longer queued is skipped.
  std::array<std::size_t, static_cast<std::size_t>(Phase::ended) + 1> counts_ = {};
  bool server_called_ = false;
  ExecutionStatistics totals_;
  TimeHistogram queue_times_;
  TimeHistogram run_times_;

  ResourceTable resources_;
  std::deque<Release> releases_;
  std::size_t releases_running_ = 0;
  bool paused_ = false;
  std::vector<Promise<void>> pauses_;
  bool closing_ = false;
  bool finishing_ = false;
  const Promise<void> closed_;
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
