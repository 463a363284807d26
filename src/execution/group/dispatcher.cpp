// How requests enter and leave a group. dispatcher_parts.cpp has what happens on the devices.

#include "execution/group/dispatcher.hpp"

#include <utility>

#include "base/fail.hpp"
#include "runtime/handles.hpp"
#include "runtime/stream/stream_state.hpp"
#include "trace/run_outcome.hpp"

namespace headrace::detail {

Dispatcher::Dispatcher(const std::vector<Context>& contexts, const std::string& name, int priority,
                       std::size_t max_pending)
    : label_(fmt::format("device group \"{}\"", name)),
      max_pending_(max_pending),
      balancer_(contexts.size()),
      tallies_(contexts.size()) {
  lanes_.reserve(contexts.size());
  for (const Context& context : contexts) {
    const Stream stream =
        context.create_stream({.priority = priority,
                               .non_blocking = true,
                               .name = fmt::format("{}/{}", name, lanes_.size())});
    lanes_.push_back({stream, SerialQueue(stream.priority())});
  }
}

std::function<void()> Dispatcher::submit(Submission submission) {
  const auto request = std::make_shared<Request>();
  request->job = std::move(submission.job);
  request->record = open_record(submission);
  const Promise<void> submitted;
  submitted.set_value();
  request->submitted = submitted.future();

  Lock lock(mutex_);
  if (const Status why = refusal(); !why.ok()) {
    lock.unlock();
    if (request->record) request->record->close(why);
    why.throw_if_failed();
  }
  const std::uint64_t id = ++last_id_;
  requests_.emplace(id, request);
  lock.unlock();

  if (const auto& deadline = submission.deadline) {
    std::function<void()> expire = stopper(id, ErrorCode::timeout, "missed its deadline");
    if (*deadline <= std::chrono::steady_clock::now()) {
      expire();
    } else {
      const std::lock_guard guard(mutex_);
      if (requests_.contains(id)) request->deadline = call_at(*deadline, std::move(expire));
    }
  }
  std::function<void()> cancel = stopper(id, ErrorCode::cancelled, "was cancelled");
  if (submission.stop_token.stop_possible())
    request->stop_callback.emplace(submission.stop_token, cancel);
  admit_after(id, std::move(submission.inputs));
  return cancel;
}

Status Dispatcher::refusal() const {
  if (!no_device_.ok() || !is_full()) return no_device_;
  return Status(ErrorCode::unavailable,
                fmt::format("{} is full: it has {} unfinished requests, which is its max_pending; "
                            "when_room() tells when there is room",
                            label_, requests_.size()));
}

// Until a device gets a part of the request, it counts for the first one that is monitored.
std::unique_ptr<RunRecord> Dispatcher::open_record(const Submission& submission) const {
  for (const Lane& lane : lanes_) {
    const StreamState& stream = *Handles::state(lane.stream);
    if (!stream.monitored()) continue;
    auto record = std::make_unique<RunRecord>(run_label(submission.name, label_), trace::now(),
                                              submission.deadline);
    record->place(stream, trace::never_queued);
    return record;
  }
  return nullptr;
}

// In a stream, a request that waits for an input would hold up the others, and spoil the timing.
void Dispatcher::admit_after(std::uint64_t id, std::vector<Event> inputs) {
  std::erase_if(inputs, [](const Event& event) { return event.finished(); });
  if (inputs.empty()) return admit(id);
  const Future<void> next = inputs.back().future();
  next.core().continue_with([self = shared_from_this(), id, inputs = std::move(inputs)] {
    self->admit_after(id, inputs);
  });
}

void Dispatcher::admit(std::uint64_t id) {
  Lock lock(mutex_);
  const auto found = requests_.find(id);
  if (found == requests_.end()) return;
  const std::shared_ptr<Request> request = found->second;
  lock.unlock();
  GroupJob::Demand demand;
  try {
    demand = request->job->demand();
  } catch (...) {
    return stop(id, Status(std::current_exception()));
  }

  lock.lock();
  if (requests_.contains(id)) {
    request->rows_left = demand.rows;
    balancer_.add({.request = id, .rows = demand.rows, .row_size = demand.row_size});
  }
  settle(std::move(lock), id, Status(no_device_));
}

std::function<void()> Dispatcher::stopper(std::uint64_t id, ErrorCode code, const char* what) {
  return [weak = weak_from_this(), id, code, what] {
    if (const auto self = weak.lock())
      self->stop(id, {code, fmt::format("a request to {} {}", self->label_, what)});
  };
}

void Dispatcher::stop(std::uint64_t id, const Status& reason) { settle(Lock(mutex_), id, reason); }

void Dispatcher::settle(Lock lock, std::uint64_t id, const Status& failure) {
  std::shared_ptr<Request> ended;
  std::vector<std::shared_ptr<FutureCore>> to_cancel;
  std::vector<Promise<void>> to_wake;
  if (const auto found = requests_.find(id); found != requests_.end()) {
    Request& request = *found->second;
    if (request.failure.ok() && !failure.ok()) {
      request.failure = failure;
      balancer_.withdraw(id);
      to_cancel.swap(request.started);
    }
    // Even a failure waits for the running parts, since the caller may then change the inputs.
    if (request.placed == 0 && (request.rows_left == 0 || !request.failure.ok())) {
      request.deadline.cancel();
      ended = std::move(found->second);
      requests_.erase(found);
      to_wake.swap(awaiting_room_);
    }
  }
  dispatch();
  lock.unlock();

  for (const auto& part : to_cancel) part->cancel();
  if (ended && ended->record) ended->record->close(ended->failure);
  if (ended) ended->job->finish(ended->failure);
  for (const Promise<void>& promise : to_wake) promise.set_value();
}

Future<void> Dispatcher::when_room() {
  const Promise<void> promise;
  Lock lock(mutex_);
  if (is_full()) return awaiting_room_.emplace_back(promise).future();
  lock.unlock();
  promise.set_value();
  return promise.future();
}

Dispatcher::Snapshot Dispatcher::snapshot() const {
  const std::lock_guard lock(mutex_);
  Snapshot snapshot{tallies_, requests_.size()};
  for (std::size_t device = 0; device < lanes_.size(); ++device) {
    snapshot.devices[device].running = balancer_.running(device);
    snapshot.devices[device].lost = balancer_.dropped(device);
  }
  return snapshot;
}

}  // namespace headrace::detail
