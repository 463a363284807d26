// The part of StreamState that issues operations, parks and wakes.

#include <mutex>
#include <optional>
#include <utility>

#include "base/adaptive_spin.hpp"
#include "base/host_pool.hpp"
#include "base/worker_pool.hpp"
#include "base/yielding.hpp"
#include "runtime/context_state.hpp"
#include "runtime/memory/pool.hpp"
#include "runtime/stream/issued_work.hpp"
#include "runtime/stream/stream_state.hpp"
#include "runtime/tracing/stream_trace.hpp"

namespace headrace::detail {
namespace {

using Stage = StreamOperation::Stage;

// A thread that submits or signals issues at most this many operations. A host thread does the
// rest.
constexpr std::size_t max_inline_operations = 64;
// A host thread that has emptied a stream stays this long, which saves a submitter the hand-over.
constexpr auto linger_time = std::chrono::microseconds(4);
// Behind a fast submitter it lets work gather, since each look takes a cache line from that thread.
constexpr auto gather_time = std::chrono::microseconds(2);
constexpr std::size_t gathered_batch = 64;
constexpr std::size_t prefetch_distance = 4;
constexpr std::size_t max_kept_capacity = 4096;

constinit thread_local StreamState* host_work_stream = nullptr;
// Streams that this thread has taken over while issuing the work of another. A list instead of
// recursion keeps the stack flat along a chain of streams.
constinit thread_local std::vector<StreamState*>* deferred_streams = nullptr;

// A failed job poisons the bytes that it was to write. Reading them fails with the job's error, and
// writing them clears the poison.
void check_poisoned_bytes(const StreamOperation& operation) {
  for (const Use& use : operation.uses) {
    if (use.access == Access::out || !use.allocation().has_poisoned_bytes()) continue;
    use.allocation().poison_status(use.offset, use.size).throw_if_failed();
  }
  for (const Use& use : operation.uses) {
    if (use.writes() && use.allocation().has_poisoned_bytes())
      use.allocation().clear_poison(use.offset, use.size);
  }
}

bool await_unchecked_writes(StreamState& stream, const StreamOperation& operation) {
  for (const Use& use : operation.uses) {
    if (!use.allocation().had_unchecked_write()) continue;
    const ProgressPoint point = use.allocation().unchecked_write();
    // Two jobs of one stream end in order, so the second's outcome replaces the first's.
    const bool overwrites = use.access == Access::out && operation.traits.marks_writes &&
                            point.progress == stream.progress();
    if (!overwrites && !stream.await_completed(point)) return false;
  }
  return true;
}

}  // namespace

/// Stops a job at its next tile when the stream is aborted.
class StreamState::AbortableJob final : public TileJob {
 public:
  AbortableJob(std::shared_ptr<StreamState> stream, StreamOperation& operation,
               std::shared_ptr<TileJob> job)
      : stream_(std::move(stream)), operation_(operation), job_(std::move(job)) {}

  std::size_t next_phase() override {
    if (!operation_.status.ok()) return 0;
    check();
    stream_->note_taken_up(operation_);
    return job_->next_phase();
  }
  void run_tile(std::size_t tile) override {
    check();
    job_->run_tile(tile);
  }
  bool can_run_inline() const override { return job_->can_run_inline(); }
  std::chrono::nanoseconds expected_time() const override { return job_->expected_time(); }

  void run_here() noexcept {
    Status status;
    try {
      const Pool::NoWaiting as_on_a_worker;
      run_all_tiles(*this);
    } catch (...) {
      status = Status(std::current_exception());
    }
    end(std::move(status));
  }

  void end(Status status) noexcept {
    job_.reset();
    if (stream_->end_step(operation_, std::move(status))) {
      operation_.stage = Stage::paused;
      return stream_->wake();
    }
    // Before anybody hears of the end, so that a monitor which they then ask has it.
    if (std::exchange(operation_.traced, false)) stream_->trace_->ended(operation_);
    operation_.work_ended(*stream_);
    operation_.stage = Stage::issued;
    stream_->wake();
  }

 private:
  void check() const {
    if (stream_->aborted_) stream_->error().throw_if_failed();
  }

  const std::shared_ptr<StreamState> stream_;
  StreamOperation& operation_;
  std::shared_ptr<TileJob> job_;
};

StreamState* StreamState::running_here() noexcept { return host_work_stream; }

Stage StreamState::run_tiles(StreamOperation& operation, std::shared_ptr<TileJob> job,
                             std::function<void()>* inline_work) {
  auto running = std::make_shared<AbortableJob>(shared_from_this(), operation, std::move(job));
  operation.stage = Stage::on_workers;
  WorkerPool& workers = *device_->workers();
  if (inline_work != nullptr && !workers.is_pinned() && running->can_run_inline()) {
    *inline_work = [running] { running->run_here(); };
  } else {
    workers.submit(*running, priority_, context_.worker_share(),
                   [running](Status status) { running->end(std::move(status)); });
  }
  return Stage::on_workers;
}

void StreamState::wake() noexcept {
  {
    const std::lock_guard guard(lock_);
    if (issuer_ == Issuer::active) woken_ = true;
    // Work that was pending at a fork is the parent's, and must not run in the child as well.
    if (issuer_ != Issuer::parked || progress_->generation != process_generation()) return;
    issuer_ = Issuer::active;
  }
  issue_here();
}

std::function<void()> StreamState::waker() {
  return [weak = weak_from_this()] {
    if (const auto stream = weak.lock()) stream->wake();
  };
}

void StreamState::issue_here() noexcept {
  if (deferred_streams != nullptr) return deferred_streams->push_back(this);
  std::vector<StreamState*> deferred;
  deferred_streams = &deferred;
  issue(false);
  while (!deferred.empty()) {
    for (StreamState* stream : std::exchange(deferred, {})) stream->issue(false);
  }
  deferred_streams = nullptr;
}

void StreamState::issue_on_host() noexcept {
  post_to_host(priority_, [this] { issue(true); });
}

// The hold keeps the stream alive while it has an issuer. After handing over, `this` may be gone.
void StreamState::issue(bool on_host) noexcept {
  for (std::size_t steps = 0;;) {
    if (next_ == batch_.size() && !refill(on_host)) return;
    if (!on_host && steps == max_inline_operations) return issue_on_host();
    if (next_ + prefetch_distance < batch_.size()) {
      prefetch_block(batch_[next_ + prefetch_distance].get());
    }
    // Queueing again between two pieces of host work lets more urgent streams go first.
    const bool may_run_host_work = on_host && (steps == 0 || !host_tasks_waiting());
    switch (step(*batch_[next_], may_run_host_work)) {
      case Step::issued:
        pop_issued();
        ++steps;
        break;
      case Step::needs_host:
        return issue_on_host();
      case Step::parked:
        if (park()) return;
        break;
    }
  }
}

StreamState::Step StreamState::step(StreamOperation& operation, bool may_run_host_work) noexcept {
  // Relaxed stores below: apart from this thread only stall reports read those stages.
  try {
    Stage stage = operation.stage;
    if (stage == Stage::waiting) {
      if (issued_work_ && !issued_work_->await_room()) return Step::parked;
      if (!pass_gates(operation)) {
        if (monitored()) trace_->parked(operation);
        return Step::parked;
      }
      if (monitored()) operation.traced = trace_->passed(operation);
      const bool runs = operation.status.ok() || operation.traits.unskippable;
      stage = runs ? operation.start(*this) : Stage::issued;
    }
    while (stage != Stage::issued) {
      if (stage == Stage::on_workers) return Step::parked;
      operation.stage.store(stage, std::memory_order_relaxed);
      if (stage == Stage::paused) {
        stage = operation.resume(*this);
        if (stage == Stage::paused) return Step::parked;
        continue;
      }
      if (!await_drained(operation)) return Step::parked;
      if (!may_run_host_work) return Step::needs_host;
      operation.stage.store(Stage::on_host, std::memory_order_relaxed);
      stage = end_step(operation, run_host_work(operation)) ? Stage::paused : Stage::issued;
    }
  } catch (...) {
    fail_operation(operation, Status(std::current_exception()));
  }
  return Step::issued;
}

bool StreamState::pass_gates(StreamOperation& operation) {
  try {
    if (StreamOperation::Extras* const extras = operation.extras.get()) {
      for (; extras->passed < extras->after.size() && !aborted_; ++extras->passed) {
        const ProgressPoint& point = extras->after[extras->passed].point;
        if (!await_point(point)) return false;
        races::stream_saw(*progress_, operation.sequence, point);
      }
      if (extras->submitter) {
        races::learn(*progress_, operation.sequence, std::exchange(extras->submitter, nullptr));
      }
    }
    if (failed_) operation.status = error();
    if (operation.status.ok()) {
      if (!await_unchecked_writes(*this, operation) || !operation.await(*this)) return false;
      check_poisoned_bytes(operation);
    }
  } catch (...) {
    fail_operation(operation, Status(std::current_exception()));
  }
  operation.stop_waiting();
  if (races::tracking() && operation.status.ok()) races::check(*this, operation);
  return true;
}

Status StreamState::run_host_work(StreamOperation& operation) noexcept try {
  // The stream may have failed, or been cleared, while the operation waited for this thread.
  if (failed_ || !operation.status.ok()) operation.status = error();
  if (!operation.status.ok() && !operation.traits.unskippable) return {};
  struct Scope {
    explicit Scope(StreamState* stream) { host_work_stream = stream; }
    ~Scope() { host_work_stream = nullptr; }
  } const scope(this);
  std::optional<WorkPriority> priority;
  if (priority_ != 0) priority.emplace(priority_);
  note_taken_up(operation);
  operation.run_on_host(*this);
  return {};
} catch (...) {
  return Status(std::current_exception());
}

void StreamState::note_taken_up(StreamOperation& operation) noexcept {
  if (operation.traced && !std::exchange(operation.taken_up, true)) trace_->taken_up();
}

// True if the operation has more to do.
bool StreamState::end_step(StreamOperation& operation, Status outcome) noexcept {
  if (operation.goes_on(*this, outcome)) return true;
  if (!outcome.ok()) fail_operation(operation, std::move(outcome));
  return false;
}

void StreamState::fail_operation(StreamOperation& operation, Status status) noexcept {
  if (!operation.traits.contained) fail(status);
  operation.status = std::move(status);
}

void StreamState::pop_issued() noexcept {
  auto end_marker = batch_[next_]->traced ? trace_->ended(*batch_[next_]) : nullptr;
  std::unique_lock lock(batch_lock_);
  std::unique_ptr<StreamOperation> operation = std::move(batch_[next_++]);
  lock.unlock();
  if (subscription_.timeline) unsubscribe();
  issued_work_ ? issued_work_->add(std::move(operation), std::move(end_marker))
               : retire(std::move(operation));
}

// False if there is no more work, in which case the stream has no issuer any more.
bool StreamState::refill(bool on_host) noexcept {
  // A GPU's work should be issued by its submitter, so its streams are let go at once.
  if (on_host && !queue_ && taken_ > 0 && !host_tasks_waiting()) {
    constinit thread_local AdaptiveSpin spin;
    if (spin.pays() && batch_.size() > 1 && batch_.size() < gathered_batch) {
      spin_until(gather_time, [] { return false; });
    }
    spin.until(linger_time, [this] { return submitted_ != taken_ || compute_is_busy(); });
  }
  Hold released;  // Dropped after the locks.
  const std::lock_guard guard(lock_);
  const std::lock_guard batch_guard(batch_lock_);
  batch_.clear();
  if (batch_.capacity() > max_kept_capacity) batch_.shrink_to_fit();
  next_ = 0;
  if (incoming_.empty()) {
    released = resign_as_issuer();
    return false;
  }
  woken_ = false;
  batch_.swap(incoming_);
  taken_ += batch_.size();
  return true;
}

// False if a wake came meanwhile, so that the first operation must be looked at again.
bool StreamState::park() noexcept {
  const std::lock_guard guard(lock_);
  if (std::exchange(woken_, false)) return false;
  issuer_ = Issuer::parked;
  return true;
}

void StreamState::unsubscribe() noexcept {
  std::exchange(subscription_.timeline, nullptr)->unsubscribe(subscription_.ticket);
}

bool StreamState::await_timeline(const std::shared_ptr<Timeline>& timeline, std::uint64_t value) {
  if (timeline->reached(value)) return true;
  if (subscription_.timeline == timeline && subscription_.ticket.first == value) return false;
  if (subscription_.timeline) unsubscribe();
  if (!timeline->subscribe(value, waker(), &subscription_.ticket)) return true;
  subscription_.timeline = timeline;
  return false;
}

bool StreamState::await_completed(const ProgressPoint& point) {
  if (point.passed()) return true;
  point.hurry();
  return await_timeline({point.progress, &point.progress->completed}, point.sequence);
}

bool StreamState::await_drained(const StreamOperation& operation) {
  return !queue_ || await_completed({progress_, operation.sequence - 1});
}

bool StreamState::await_point(const ProgressPoint& point) {
  if (point.passed() || point.progress == progress_) return true;
  if (queue_ && point.progress->has_queue) {
    if (!await_timeline({point.progress, &point.progress->issued}, point.sequence)) return false;
    const std::shared_ptr<StreamState> other = point.progress->stream.lock();
    const auto marker = other ? other->issued_work_->marker_after(point.sequence) : nullptr;
    try {
      if (marker && queue_->try_wait(*marker)) return true;
    } catch (const Error& error) {
      // Later work counts on this order even if the operation fails, so the host keeps it instead.
      if (error.code() == ErrorCode::device_lost) throw;
    }
  }
  return await_completed(point);
}

}  // namespace headrace::detail
