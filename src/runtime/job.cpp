#include "runtime/job.hpp"

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>

#include "base/worker_pool.hpp"
#include "driver/cpu/cpu_device.hpp"
#include "runtime/context_state.hpp"
#include "runtime/event_state.hpp"
#include "runtime/handles.hpp"
#include "runtime/memory/pool.hpp"
#include "runtime/signal_state.hpp"
#include "runtime/stream/stream_state.hpp"
#include "runtime/tensor_state.hpp"
#include "runtime/tracing/run_record.hpp"
#include "runtime/tracing/stream_trace.hpp"
#include "trace/run_outcome.hpp"

namespace headrace {
namespace detail {
namespace {

/// What a job's operation shares with its ticket.
struct JobControl : EventState {
  SpinLock lock;  // Guards `abandoned`.
  Status abandoned;
  std::optional<RunRecord> record;
  /// A caller that waits, for as long as it is in `submit_job`. Only that thread uses
  /// `inline_work`.
  std::atomic<std::thread::id> waiting_caller;
  std::function<void()> inline_work;

  void throw_if_abandoned() {
    const std::lock_guard guard(lock);
    abandoned.throw_if_failed();
  }

  void record_outcome(const StreamState& stream, std::uint64_t sequence, const Status& outcome) {
    if (!record) return;
    record->place(stream, sequence);
    record->close(outcome);
  }
};

std::vector<SignalValue> signal_values(const std::vector<SignalPoint>& points) {
  std::vector<SignalValue> values;
  values.reserve(points.size());
  for (const SignalPoint& point : points)
    values.push_back({Handles::state(point.signal), point.value});
  return values;
}

// A GPU's stream borrows the workers of the CPU.
void compute(StreamState& stream, TileJob& tiles) {
  const bool own = stream.queue() == nullptr;
  WorkerPool& workers = *(own ? stream.device() : *driver::cpu_device()).workers();
  const auto share = own ? stream.context().worker_share()
                         : std::make_shared<WorkerShare>(WorkerShare{.limit = workers.size()});
  const Promise<Status> done;
  workers.submit(tiles, stream.priority(), share,
                 [done](Status status) { done.set_value(std::move(status)); });
  done.future().get().throw_if_failed();
}

bool could_fit(const ContextState& context, std::size_t bytes) {
  const std::size_t limit = context.options().memory_limit;
  return limit == 0 || bytes <= limit;
}

class JobOperation final : public StreamOperation {
 public:
  JobOperation(StreamState& stream, JobRequest request, std::shared_ptr<JobControl> control)
      : StreamOperation({.holds = !request.waits.empty(),
                         .unskippable = true,
                         .contained = true,
                         .keeps_handles = true,
                         .marks_writes = true,
                         .streamless = request.streamless}),
        label_(std::move(request.label)),
        name_(std::move(request.name)),
        job_(std::move(request.job)),
        control_(std::move(control)),
        waits_(signal_values(request.waits)),
        signals_(signal_values(request.signals)),
        reads_(std::move(request.reads)),
        writes_(std::move(request.writes)),
        turn_(stream, static_cast<bool>(request.scratch)),
        could_fit_(could_fit(stream.context(), request.bytes)) {
    job_->took_memory = [this] { turn_.took_memory(); };
    const std::size_t late_uses = request.late_uses.size();
    if (late_uses != 0) make_extras().late_uses = std::move(request.late_uses);
    if (request.called != 0 && RunRecord::Parts::current() == nullptr)
      control_->record.emplace(make_label(), request.called, request.deadline);
    for (const Event& event : request.after) {
      if (event) make_extras().after.push_back({Handles::state(event)->point, "an earlier run"});
    }
    for (const Event& event : request.needs) {
      if (event) needs_.push_back(Handles::state(event));
    }
    uses.reserve(reads_.size() + writes_.size() + late_uses + 1);
    for (const Buffer& buffer : reads_) uses.emplace_back(buffer, Access::in, label_);
    for (const Buffer& buffer : writes_) uses.emplace_back(buffer, Access::out, label_);
    if (request.scratch) uses.emplace_back(request.scratch, Access::in_out, label_);
  }

  bool await(StreamState& stream) override {
    control_->throw_if_abandoned();
    for (; needs_met_ < needs_.size(); ++needs_met_) {
      if (!await_event(stream, sequence, *needs_[needs_met_])) return false;
    }
    for (; waits_met_ < waits_.size(); ++waits_met_) {
      const SignalValue& wait = waits_[waits_met_];
      if (!wait.signal->await(wait.value, stream, *this)) return false;
    }
    return true;
  }

  Stage start(StreamState& stream) override {
    may_overwrite_poison_ =
        stream.queue() != nullptr && std::ranges::any_of(uses, may_be_poisoned_result);
    if (status.ok()) stream.context().count_launch();
    if (traced) job_->steps = &stream.trace();
    return resume(stream);
  }

  Stage resume(StreamState& stream) override {
    driver::Queue* const queue = stream.queue();
    try {
      if (status.ok()) {
        if (!turn_.is_running() && !take_turn(stream)) return Stage::paused;
        const Pool::NoWaiting no_waiting;
        const StreamJob::Start how = job_->start(queue);
        if (how == StreamJob::Start::on_host) return Stage::for_host;
        is_unchecked_ = how == StreamJob::Start::issued_unchecked;
        if (how == StreamJob::Start::issued) control_->marker = queue->record(false);
      }
    } catch (...) {
      // What it has queued must finish before its memory goes back, and only a host thread can
      // wait.
      if (queue != nullptr && found_pool_full(stream, Status(std::current_exception()))) {
        full_at_issue_ = Status(std::current_exception());
        return Stage::for_host;
      }
      status = Status(std::current_exception());
    }
    if (traced && !status.ok()) stream.trace().stops_waiting(*this);
    // A skipped job goes to a worker too, so that `finish` does not run inside a submission.
    if (queue == nullptr) {
      const bool by_caller = control_->waiting_caller == std::this_thread::get_id();
      return stream.run_tiles(*this, {job_, job_->tiles()},
                              by_caller ? &control_->inline_work : nullptr);
    }
    if (!control_->marker || may_overwrite_poison_) {
      for (const Use& use : uses) {
        if (is_result(use)) use.allocation().set_unchecked_write({stream.progress(), sequence});
      }
    }
    return Stage::issued;
  }

  void run_on_host(StreamState& stream) override {
    if (!status.ok()) return;
    driver::Queue* const queue = stream.queue();
    // Earlier work of the stream has finished, but the queue may still wait for other streams.
    if (queue != nullptr) queue->synchronize();
    std::exchange(full_at_issue_, {}).throw_if_failed();
    try {
      const Pool::NoWaiting no_waiting;
      job_->run_on_host(queue, [&stream](TileJob& tiles) { compute(stream, tiles); });
    } catch (...) {
      // What it has queued must not outlive its memory.
      if (queue != nullptr) queue->synchronize();
      throw;
    }
  }

  bool goes_on(StreamState& stream, const Status& outcome) noexcept override {
    if (!status.ok()) return false;
    if (outcome.ok()) return job_->has_more();
    try {
      return found_pool_full(stream, outcome) && wait_for_memory(stream);
    } catch (...) {
      return false;  // The host is out of memory too.
    }
  }

  void work_ended(StreamState& stream) noexcept override {
    if (!job_) return;
    try {
      if (is_unchecked_ && status.ok()) job_->check_outcome();
    } catch (...) {
      status = Status(std::current_exception());
    }
    if (!status.ok() && stream.device().lost()) stream.fail(status);
    end_promises(stream);
    for (const Use& use : uses) {
      if (is_result(use)) mark(use);
    }
    stream.release_uses(*this);
    reads_.clear();
    writes_.clear();
    // The job may now tell the host, in ways that the race checker cannot see.
    if (stream.queue() == nullptr) races::caller_saw({stream.progress(), sequence});
    std::exchange(job_, nullptr)->finish(status);
    turn_.end(status.ok());
  }

  void retire(StreamState& stream) noexcept override {
    control_->status = status;
    control_->record_outcome(stream, sequence, status);
    for (const SignalValue& signal : signals_) signal.signal->raise(signal.value, stream, *this);
  }

  std::shared_ptr<driver::Marker> marker() const override { return control_->marker; }
  std::string describe() const override { return label_; }
  trace::Kind kind() const override { return trace::Kind::run; }
  trace::Work outline() const override {
    return {control_->record ? control_->record->label() : make_label()};
  }
  void list_links(Links& links) const override {
    for (const auto& event : needs_) links.points.push_back({event->point, "an input"});
    links.awaited_signals = waits_;
    links.raised_signals = signals_;
  }

 private:
  trace::LabelPointer make_label() const { return run_label(name_, label_); }

  // Work that was queued on the memory of a promised result must learn how the job ended.
  void end_promises(StreamState& stream) {
    if (!extras) return;
    for (const LateUse& late : extras->late_uses) {
      const std::shared_ptr<TensorState> tensor = late.writes ? late.tensor.lock() : nullptr;
      if (tensor && tensor->end_promise())
        stream.add_use(*this, Use(tensor->buffer(), Access::out, label_));
    }
  }

  static bool found_pool_full(StreamState& stream, const Status& outcome) {
    try {
      outcome.throw_if_failed();
    } catch (const PoolFull& error) {
      return error.pool == &stream.context().pool();
    } catch (...) {  // NOLINT(bugprone-empty-catch): any other failure is final.
    }
    return false;
  }

  bool take_turn(StreamState& stream) {
    control_->throw_if_abandoned();
    stream.error().throw_if_failed();
    const bool begins = turn_.begin();
    if (traced)
      begins ? stream.trace().stops_waiting(*this) : stream.trace().waits_for_memory(*this);
    return begins;
  }

  // False if nothing that is running could make room.
  bool wait_for_memory(StreamState& stream) {
    if (!could_fit_ || !job_->rewind() || !turn_.wait_for_room()) return false;
    if (traced && std::exchange(taken_up, false)) stream.trace().put_back();
    // Already now, since the memory may be back before the next try.
    if (traced) stream.trace().waits_for_memory(*this);
    return true;
  }

  // Scratch is the one use that is both read and written.
  static bool is_result(const Use& use) { return use.access == Access::out; }

  // Whether an earlier job of the stream has poisoned this result's memory, or still may. That job
  // sets the poison before the stream passes it, so the two must be read in the opposite order.
  static bool may_be_poisoned_result(const Use& use) {
    Allocation& memory = use.allocation();
    return is_result(use) && memory.had_unchecked_write() &&
           (!memory.unchecked_write().passed() || memory.has_poisoned_bytes());
  }

  void mark(const Use& use) const {
    if (!status.ok()) {
      use.allocation().poison(use.offset, use.size, status);
    } else if (may_overwrite_poison_) {
      use.allocation().clear_poison(use.offset, use.size);
    }
  }

  const std::string label_, name_;
  std::shared_ptr<StreamJob> job_;
  const std::shared_ptr<JobControl> control_;
  std::vector<std::shared_ptr<EventState>> needs_;
  const std::vector<SignalValue> waits_;
  const std::vector<SignalValue> signals_;
  std::vector<Buffer> reads_;
  std::vector<Buffer> writes_;
  MemoryQueue::Turn turn_;
  const bool could_fit_;
  Status full_at_issue_;
  std::size_t needs_met_ = 0;
  std::size_t waits_met_ = 0;
  bool is_unchecked_ = false;
  bool may_overwrite_poison_ = false;
};

}  // namespace
}  // namespace detail

using detail::Handles;

trace::Time monitor_time(const Stream& stream) {
  return Handles::state(stream)->monitored() ? trace::now() : 0;
}

void record_refusal(const Stream& stream, const std::string& name, const std::string& label,
                    trace::Time called, const Status& why) {
  if (called == 0 || detail::RunRecord::Parts::current() != nullptr) return;
  detail::RunRecord record(detail::run_label(name, label), called, {});
  record.place(*Handles::state(stream), trace::never_queued);
  record.close(why);
}

JobTicket submit_job(const Stream& stream, JobRequest request,
                     const std::function<void(const Event&)>& queued) {
  detail::StreamState& state = *Handles::state(stream);

  const auto control = std::make_shared<detail::JobControl>();
  control->device = &state.device();
  if (request.caller_waits) control->waiting_caller = std::this_thread::get_id();
  const Buffer scratch = request.scratch;
  Event done = Handles::event(control);
  const auto note_place = [&](std::uint64_t sequence) {
    control->point = {state.progress(), sequence};
    if (scratch) Handles::allocation(scratch)->note_use(state.progress(), sequence);
    if (const auto* parts = detail::RunRecord::Parts::current(); parts && parts->whole)
      parts->whole->place(state, sequence);
    if (queued) queued(done);
  };
  // Also after a throw, since the job may be in the stream all the same.
  const auto finish_inline = [&] {
    control->waiting_caller = std::thread::id();
    if (const auto work = std::exchange(control->inline_work, nullptr)) work();
  };
  try {
    state.submit(std::make_unique<detail::JobOperation>(state, std::move(request), control),
                 std::cref(note_place));
  } catch (...) {
    finish_inline();
    throw;
  }
  finish_inline();

  const auto abandon = [control](const Status& status, bool will_not_run) {
    {
      const std::lock_guard guard(control->lock);
      if (control->abandoned.ok()) control->abandoned = status;
    }
    if (const auto parked = control->point.progress->stream.lock()) {
      if (will_not_run) control->record_outcome(*parked, control->point.sequence, status);
      parked->wake();
    }
  };
  return {std::move(done), abandon};
}

bool allocate_ahead(const Context& context, std::size_t bytes,
                    const std::function<void()>& allocate) {
  detail::ContextState& state = *Handles::state(context);
  const bool is_limited = state.options().memory_limit != 0;
  if ((!is_limited && !state.memory_queue().has_jobs()) || !detail::could_fit(state, bytes)) {
    allocate();
    return true;
  }
  if (is_limited) {
    // The memory queue cannot see what a job holds before its turn, and would fail a job that came
    // later but started first. Only a GPU's job gains enough: it is issued ahead of the device.
    if (!state.has_queues()) return false;
    state.memory_queue().expect_memory_back();
  }
  try {
    const detail::Pool::NoWaiting no_waiting;
    allocate();
    return true;
  } catch (const detail::PoolFull&) {
    return false;
  }
}

}  // namespace headrace
