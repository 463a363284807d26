#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "base/spin.hpp"
#include "base/tile_job.hpp"
#include "headrace/stream.hpp"
#include "runtime/stream/operation.hpp"

namespace headrace::detail {

class IssuedWork;
struct DirectLaunch;
class LegacyOrder;
class StreamTrace;

/// A stream's queue of operations, and the state machine that issues them.
///
/// No thread belongs to a stream. Whoever submits to an idle stream, or wakes a parked one, becomes
/// its one issuer and starts operations until the queue is empty or the first must wait. Host work
/// is handed to a host thread, and tiles to the workers. On a GPU, starting an operation means
/// giving it to the device's queue; `IssuedWork` retires it later.
class StreamState : public std::enable_shared_from_this<StreamState> {
 public:
  static std::shared_ptr<StreamState> create(ContextState& context, driver::QueueOptions options,
                                             std::size_t max_pending);
  StreamState(ContextState& context, const driver::QueueOptions& options, std::size_t max_pending);
  ~StreamState();

  /// The stream whose host work the calling thread is running, or null.
  static StreamState* running_here() noexcept;

  /// Valid while the stream has a handle or unfinished work.
  ContextState& context() const { return context_; }
  driver::Device& device() const { return *device_; }
  /// Both are null on the CPU.
  driver::Queue* queue() const { return queue_.get(); }
  IssuedWork* issued_work() const { return issued_work_.get(); }
  StreamTrace& trace() const { return *trace_; }
  /// Whether a monitor wants to hear of new work.
  bool monitored() const { return tap_.active(); }
  const std::shared_ptr<Progress>& progress() const { return progress_; }
  const std::string& name() const { return progress_->name; }
  int priority() const { return priority_; }
  bool non_blocking() const { return non_blocking_; }
  /// Null unless it is the legacy stream.
  LegacyOrder* legacy_order() const { return legacy_order_.get(); }
  std::size_t max_pending() const { return max_pending_; }

  /// A public handle, which also keeps the context alive.
  Stream handle();
  bool has_handle();

  /// Queues the operation, or throws and queues nothing. Gives its sequence number.
  std::uint64_t submit(std::unique_ptr<StreamOperation> operation);
  /// The same, but the operation is not started on this thread until `queued`, which is given its
  /// sequence number, has returned or thrown.
  void submit(std::unique_ptr<StreamOperation> operation,
              const std::function<void(std::uint64_t)>& queued);
  /// Gives a launch to the device's queue here and now. False, with nothing done, if it might have
  /// to wait or be watched, and so must be submitted as an operation.
  bool launch_directly(const DirectLaunch& launch);
  std::uint64_t submitted() const { return submitted_; }
  /// The point after all that has been submitted.
  ProgressPoint end() const { return {progress_, submitted_}; }
  /// Whether it had work pending at a fork, and so is of no use in this child.
  bool orphaned() const {
    return progress_->generation != process_generation() && end().orphaned();
  }
  /// As `end`, and after any submission that has already passed the context's shutdown check.
  ProgressPoint final_end();

  /// Has a parked stream look at its first operation again. It may issue work on this thread.
  void wake() noexcept;
  /// A function that does so if the stream still lives.
  std::function<void()> waker();

  Status error() const;
  /// Keeps the first error.
  void fail(const Status& status) noexcept;
  void clear_error();
  /// Fails all unfinished work, whatever it waits for. There is no way back.
  void abort(const Status& status) noexcept;

  /// For `StreamOperation::await`: true if the condition holds; otherwise a wake is arranged.
  bool await_timeline(const std::shared_ptr<Timeline>& timeline, std::uint64_t value);
  /// All of this stream's work before the operation has finished.
  bool await_drained(const StreamOperation& operation);
  /// The point has passed, or the device's queue now waits for it.
  bool await_point(const ProgressPoint& point);
  bool await_completed(const ProgressPoint& point);

  /// For `StreamOperation::start`: runs the job on the workers, unless the operation has already
  /// failed. A short job may go into `inline_work` instead, which the caller must then call with no
  /// lock.
  StreamOperation::Stage run_tiles(StreamOperation& operation, std::shared_ptr<TileJob> job,
                                   std::function<void()>* inline_work = nullptr);
  /// For an operation that learns of a buffer only after it was submitted.
  void add_use(StreamOperation& operation, Use use);
  /// Tells the waits parked on the operation's writes, and drops its uses.
  void release_uses(StreamOperation& operation) noexcept;

  /// Ends an operation that has left the queue and whose work has finished.
  void retire(std::unique_ptr<StreamOperation> operation) noexcept;
  /// Lets go of the stream and its context if no work is left. The caller must own the stream.
  void settle() noexcept;

  /// Calls `visit` on each operation that has not been issued, in order, while it returns true. It
  /// runs under the stream's locks.
  void inspect(const std::function<bool(const StreamOperation&)>& visit);
  /// Whether the stream gets to this point with no help from the host or from other streams. Unless
  /// `past_jobs`, a job that has yet to start counts as needing help: it may have to wait for
  /// memory.
  bool will_reach_unaided(std::uint64_t sequence, bool past_jobs);

 private:
  enum class Issuer : unsigned char { none, active, parked };
  enum class Step { issued, parked, needs_host };

  /// What unfinished work keeps alive.
  struct Hold {
    std::shared_ptr<ContextState> context;
    std::shared_ptr<StreamState> stream;
    Clock::time_point since;
  };
  struct Subscription {
    std::shared_ptr<Timeline> timeline;
    Timeline::Ticket ticket;
  };
  class AbortableJob;

  std::uint64_t enqueue(std::unique_ptr<StreamOperation> operation, bool& must_issue);
  void add_implicit_order(StreamOperation& operation);
  bool can_be_held(const StreamOperation& operation) const;
  void adopt_into_process();
  Hold take_hold_if_idle();
  void become_issuer();
  Hold resign_as_issuer();

  void issue_here() noexcept;
  void issue_on_host() noexcept;
  void issue(bool on_host) noexcept;
  Step step(StreamOperation& operation, bool may_run_host_work) noexcept;
  bool pass_gates(StreamOperation& operation);
  Status run_host_work(StreamOperation& operation) noexcept;
  void note_taken_up(StreamOperation& operation) noexcept;
  bool end_step(StreamOperation& operation, Status outcome) noexcept;
  void fail_operation(StreamOperation& operation, Status status) noexcept;
  void pop_issued() noexcept;
  bool refill(bool on_host) noexcept;
  bool park() noexcept;
  void unsubscribe() noexcept;

  ContextState& context_;
  const std::shared_ptr<driver::Device> device_;
  const std::unique_ptr<driver::Queue> queue_;
  const std::shared_ptr<Progress> progress_;
  std::unique_ptr<IssuedWork> issued_work_;
  const trace::Tap& tap_;  // The progress owns it.
  std::unique_ptr<StreamTrace> trace_;
  const int priority_;
  const bool non_blocking_;
  const std::unique_ptr<LegacyOrder> legacy_order_;
  const std::size_t max_pending_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> aborted_ = false;

  // The submitters' side. `lock_` guards the members down to `error_`.
  alignas(cache_line) mutable SpinLock lock_;
  Issuer issuer_ = Issuer::none;
  bool woken_ = false;
  std::vector<std::unique_ptr<StreamOperation>> incoming_;
  std::atomic<std::uint64_t> submitted_ = 0;  // Also read without the lock.
  Hold hold_;
  std::weak_ptr<StreamState> handle_;
  Status error_;

  // The issuer's side. It changes the two members below under `batch_lock_`, so that they can be
  // inspected. That is taken after `lock_`.
  alignas(cache_line) SpinLock batch_lock_;
  std::vector<std::unique_ptr<StreamOperation>> batch_;
  std::size_t next_ = 0;
  std::uint64_t taken_ = 0;  // How many operations have come into batches.
  Subscription subscription_;
};

}  // namespace headrace::detail
