#include "runtime/job.hpp"

#include <mutex>
#include <utility>

#include "base/fail.hpp"
#include "base/worker_pool.hpp"
#include "driver/cpu/cpu_device.hpp"
#include "runtime/context_state.hpp"
#include "runtime/event_state.hpp"
#include "runtime/handles.hpp"
#include "runtime/signal_state.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace {
namespace detail {
namespace {

/// What a job's operation shares with its ticket.
struct JobControl : EventState {
  SpinLock lock;  // Guards `abandoned`.
  Status abandoned;
};

std::vector<SignalValue> signal_values(const std::vector<SignalPoint>& points) {
  std::vector<SignalValue> values;
  values.reserve(points.size());
  for (const SignalPoint& point : points)
    values.push_back({Handles::state(point.signal), point.value});
  return values;
}

class JobOperation final : public Operation {
 public:
  JobOperation(JobRequest request, std::shared_ptr<JobControl> control,
               const driver::Device& device)
      : Operation({.holds = !request.waits.empty(),
                   .unskippable = true,
                   .contained = true,
                   .keeps_handles = true}),
        label_(std::move(request.label)),
        job_(std::move(request.job)),
        control_(std::move(control)),
        waits_(signal_values(request.waits)),
        signals_(signal_values(request.signals)),
        reads_(std::move(request.reads)),
        writes_(std::move(request.writes)) {
    for (const Event& event : request.after) {
      if (event) make_extras().after.push_back({Handles::state(event)->point, "an earlier run"});
    }
    for (const Event& event : request.needs) {
      if (event) needs_.push_back(Handles::state(event));
    }
    uses.reserve(reads_.size() + writes_.size());
    declare(reads_, Access::in, device);
    declare(writes_, Access::out, device);
  }

  bool await(StreamState& stream) override {
    {
      const std::lock_guard guard(control_->lock);
      control_->abandoned.throw_if_failed();
    }
    for (; needs_met_ < needs_.size(); ++needs_met_) {
      const EventState& event = *needs_[needs_met_];
      if (!stream.await_completed(event.point)) return false;
      races::stream_saw(*stream.progress(), sequence, event.point);
      event.status.throw_if_failed();
    }
    for (; waits_met_ < waits_.size(); ++waits_met_) {
      const SignalValue& wait = waits_[waits_met_];
      if (!wait.signal->await(wait.value, stream, *this)) return false;
    }
    return true;
  }

  // A skipped job goes to a worker too, so that `finish` never runs inside a submission.
  Stage start(StreamState& stream) override {
    if (status.ok()) stream.context().count_launch();
    return stream.run_tiles(*this, job_);
  }

  void tiles_ended(StreamState& stream) noexcept override {
    for (const Use& use : uses) {
      if (use.writes() && !status.ok()) use.allocation().spoil(use.offset, use.size, status);
    }
    stream.release_uses(*this);
    reads_.clear();
    writes_.clear();
    // The job may now tell the host, in ways that the race checker cannot see.
    races::caller_saw({stream.progress(), sequence});
    std::exchange(job_, nullptr)->finish(status);
  }

  void retire(StreamState& stream) noexcept override {
    if (job_) tiles_ended(stream);  // The workers could not be started.
    control_->status = status;
    for (const SignalValue& signal : signals_) signal.signal->raise(signal.value, stream, *this);
  }

  std::string describe() const override { return label_; }
  void list_links(Links& links) const override {
    for (const auto& event : needs_) links.points.push_back({event->point, "an input"});
    links.awaited_signals = waits_;
    links.raised_signals = signals_;
  }

 private:
  void declare(const std::vector<Buffer>& buffers, Access access, const driver::Device& device) {
    for (const Buffer& buffer : buffers) {
      if (buffer) uses.emplace_back(buffer, access, label_).require_addressable(device, label_);
    }
  }

  const std::string label_;
  std::shared_ptr<StreamJob> job_;
  const std::shared_ptr<JobControl> control_;
  std::vector<std::shared_ptr<EventState>> needs_;
  const std::vector<SignalValue> waits_;
  const std::vector<SignalValue> signals_;
  std::vector<Buffer> reads_;
  std::vector<Buffer> writes_;
  std::size_t needs_met_ = 0;
  std::size_t waits_met_ = 0;
};

}  // namespace
}  // namespace detail

using detail::Handles;

JobTicket submit_job(const Stream& stream, JobRequest request) {
  detail::StreamState& state = *Handles::state(stream);
  if (state.queue() != nullptr) {
    fail(ErrorCode::unsupported, "{} needs a CPU stream, but stream \"{}\" is on {}", request.label,
         state.name(), state.device().properties().id);
  }
  const auto control = std::make_shared<detail::JobControl>();
  control->device = &state.device();
  auto operation =
      std::make_unique<detail::JobOperation>(std::move(request), control, state.device());
  control->point = {state.progress(), state.submit(std::move(operation))};

  const auto abandon = [control](const Status& status) {
    {
      const std::lock_guard guard(control->lock);
      if (control->abandoned.ok()) control->abandoned = status;
    }
    if (const auto parked = control->point.progress->stream.lock()) parked->wake();
  };
  return {Handles::event(control), abandon};
}

Buffer allocate_idle(const Context& context, std::size_t bytes) {
  const auto& state = Handles::state(context);
  return detail::Allocation::from_pool(state, state->pool(), bytes, nullptr);
}

Buffer wrap_host_memory(void* address, std::size_t bytes, std::shared_ptr<void> owner) {
  const std::shared_ptr<driver::Memory> memory = driver::cpu_device()->wrap(address, bytes);
  memory->release = [owner = std::move(owner)] {};
  return detail::Allocation::from_memory(nullptr, memory, false);
}

std::byte* host_address(const Buffer& buffer) {
  if (!buffer) return nullptr;
  return Handles::allocation(buffer)->region(Handles::offset(buffer), buffer.size()).host();
}

std::size_t worker_count(const Context& context) {
  const std::shared_ptr<WorkerShare>& share = Handles::state(context)->worker_share();
  return share ? share->limit : 1;
}

}  // namespace headrace
