// How the parts of a group's requests start and end on its devices.

#include <utility>

#include "base/log.hpp"
#include "base/process.hpp"
#include "execution/group/dispatcher.hpp"
#include "runtime/context_state.hpp"
#include "runtime/handles.hpp"

namespace headrace::detail {
namespace {

// How soon work that waits for a faster device is looked at again, in case that one is stuck.
constexpr auto review_interval = std::chrono::milliseconds(5);

Balancer::Time now() { return std::chrono::steady_clock::now(); }

// The error of a run proves nothing: it may have come with an input from another device.
bool is_usable(const Stream& stream) {
  const Context context = stream.context();
  const ContextState& state = *Handles::state(context);
  try {
    state.check_open();
  } catch (const Error&) {
    return false;
  }
  return !state.device()->lost() && stream.status().ok();
}

}  // namespace

void Dispatcher::dispatch() {
  for (const Placement& placement : balancer_.place(now())) {
    const std::shared_ptr<Request>& request = requests_.at(placement.portion.request);
    ++request->placed;
    lanes_[placement.device].host.post(
        [self = shared_from_this(), request, placement] { self->start_part(request, placement); });
  }
  if (!balancer_.is_holding_back()) return;
  if (std::exchange(review_due_in_, process_generation()) == process_generation()) return;
  call_at(now() + review_interval, [self = shared_from_this()] {
    const std::lock_guard lock(self->mutex_);
    self->review_due_in_ = 0;
    self->dispatch();
  });
}

void Dispatcher::start_part(const std::shared_ptr<Request>& request, const Placement& placement) {
  const auto& [device, portion] = placement;
  const auto failure = [&] {
    const std::lock_guard lock(mutex_);
    return request->failure;
  };
  GroupJob::Part part;
  try {
    failure().throw_if_failed();
    request->submitted.wait();
    const RunRecord::Parts parts(request->record.get());
    part = request->job->start(device, lanes_[device].stream, portion.first_row, portion.rows);
  } catch (...) {
    return end_part(placement, now(), Status(std::current_exception()));
  }

  Lock lock(mutex_);
  const bool stopped = !request->failure.ok();
  request->started.push_back(part.done);
  lock.unlock();
  if (stopped) part.done->cancel();

  part.done->subscribe([self = shared_from_this(), placement, collect = std::move(part.collect)] {
    // The device's time is the run and the copy back, without the wait for a host thread.
    self->lanes_[placement.device].host.post([self, placement, collect, ended = now()] {
      const Balancer::Time copy_began = now();
      Status status;
      try {
        collect();
      } catch (...) {
        status = Status(std::current_exception());
      }
      self->end_part(placement, ended + (now() - copy_began), status);
    });
  });
}

void Dispatcher::end_part(const Placement& placement, Balancer::Time when, const Status& status) {
  const auto& [device, portion] = placement;
  const bool device_failed = !status.ok() && !is_usable(lanes_[device].stream);
  if (device_failed) drop_device(device, status);

  Lock lock(mutex_);
  Request& request = *requests_.at(portion.request);
  Tally& tally = tallies_[device];
  balancer_.end(placement, when, status.ok());
  --request.placed;
  Status failure;
  if (status.ok()) {
    ++tally.completed;
    tally.rows += portion.rows;
    request.rows_left -= portion.rows;
  } else if (device_failed && request.failure.ok() && no_device_.ok()) {
    ++tally.rerouted;
    balancer_.add_again(portion);
  } else {
    ++tally.failed;
    // Not for a part that was stopped by the caller, or because another had failed.
    if (request.failure.ok() || request.failure.code() == ErrorCode::timeout)
      balancer_.blame(device);
    failure = device_failed ? no_device_ : status;
  }
  settle(std::move(lock), portion.request, failure);
}

void Dispatcher::drop_device(std::size_t device, const Status& cause) {
  const std::string which = fmt::format(
      "{} (stream \"{}\")", lanes_[device].stream.context().device(), lanes_[device].stream.name());
  Lock lock(mutex_);
  if (balancer_.dropped(device)) return;
  balancer_.drop(device);
  std::vector<std::uint64_t> stranded;
  if (!balancer_.has_devices()) {
    no_device_ = {ErrorCode::device_lost, fmt::format("{} has no device left; the last was {}: {}",
                                                      label_, which, cause.message())};
    // Those that are on a device end by themselves, and may yet succeed if it is being drained.
    for (const auto& [id, request] : requests_) {
      if (request->placed == 0 || balancer_.is_waiting(id)) stranded.push_back(id);
    }
  }
  const Status reason = no_device_;
  lock.unlock();
  log_message(LogLevel::warning, "{} has dropped {}: {}", label_, which, cause.message());
  for (const std::uint64_t id : stranded) stop(id, reason);
}

}  // namespace headrace::detail
