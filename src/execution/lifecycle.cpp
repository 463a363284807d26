// What waits for operations to end: pauses, releases of resources, and the shutdown.

#include <utility>

#include "base/host_pool.hpp"
#include "execution/scheduler.hpp"

namespace headrace::detail {

void Scheduler::advance_lifecycle(Transaction& transaction) {
  if (!pauses_.empty() && count(Phase::running) == 0) {
    for (const Promise<void>& pause : std::exchange(pauses_, {})) pause.set_value();
  }
  while (!releases_.empty() &&
         (active_.empty() || active_.front()->serial > releases_.front().after_serial)) {
    ++releases_running_;
    std::function<void()> call = [self = shared_from_this(), due = std::move(releases_.front())] {
      self->release(due);
      Transaction later(*self);
      --self->releases_running_;
    };
    // A slow deleter must not hold up the thread that is to run the next operation.
    if (transaction.caller_serves_next)
      call = [call] { post_to_host(continuation_priority, call); };
    transaction.afterwards(std::move(call));
    releases_.pop_front();
  }
  // Nothing can hurry the future of an abandoned task, so a shutdown does not wait for it.
  if (closing_ && active_.size() == abandoned_ && releases_running_ == 0 &&
      !std::exchange(finishing_, true)) {
    transaction.afterwards([self = shared_from_this()] {
      post_to_host(continuation_priority, [self] { self->finish_shutdown(); });
    });
  }
}

Future<void> Scheduler::pause(const std::stop_token& stop_token) {
  const Promise<void> promise;
  cancel_on_stop(promise.future(), stop_token);
  Transaction transaction(*this);
  check_open("pause");
  if (promise.future().ready()) return promise.future();
  paused_ = true;
  pauses_.push_back(promise);
  return promise.future();
}

void Scheduler::resume() {
  Transaction transaction(*this);
  paused_ = false;
  for (const Promise<void>& pause : std::exchange(pauses_, {})) {
    pause.set_exception(
        Status(ErrorCode::cancelled, "the ExecutionContext resumed before the pause was complete")
            .exception());
  }
}

bool Scheduler::is_paused() {
  const std::lock_guard guard(lock_);
  return paused_;
}

void Scheduler::track_resource(Resource resource) {
  if (resource.id.empty()) reject("track_resource: a resource needs an id");
  resource.last_used = now();
  const std::lock_guard guard(lock_);
  // Operations that a shutdown is draining may still track what they make.
  if (finishing_) check_open(resource.id);
  resources_.add(resource);
}

void* Scheduler::use_resource(const std::string& id) {
  const Clock::time_point time = now();
  const std::lock_guard guard(lock_);
  Resource& resource = resources_.find(id);
  resource.last_used = time;
  return resource.handle;
}

Future<void> Scheduler::untrack_resource(const std::string& id, bool release) {
  Release entry;
  Future<void> done = entry.done.future();
  Transaction transaction(*this);
  entry.resource = resources_.remove(id);
  entry.after_serial = totals_.submitted;
  if (release) {
    releases_.push_back(std::move(entry));
  } else {
    entry.done.set_value();
  }
  return done;
}

void Scheduler::release(const Release& release) const noexcept {
  const Resource& resource = release.resource;
  try {
    if (resource.deleter) resource.deleter(resource.handle);
    release.done.set_value();
  } catch (...) {
    const Status failure(std::current_exception());
    log(LogLevel::error,
        fmt::format("the deleter of resource \"{}\" threw: {}", resource.id, failure.message()));
    release.done.set_exception(failure.exception());
  }
}

Future<void> Scheduler::shutdown() {
  {
    Transaction transaction(*this);
    closing_ = true;
    for (const auto& [task, missing] : graph_.abandon_expected()) {
      if (task->settled) continue;
      settle(transaction, task,
             {ErrorCode::cancelled,
              fmt::format(R"(operation "{}" was cancelled at shutdown: "{}", which it depends on, )"
                          "was never submitted",
                          task->id, missing)});
    }
  }
  resume();
  return closed_.future();
}

void Scheduler::finish_shutdown() {
  std::unique_lock lock(lock_);
  auto leaked = resources_.remove_all();
  const std::optional<std::string> abandoned =
      active_.empty() ? std::nullopt : std::optional(active_.front()->id);
  lock.unlock();
  if (abandoned) {
    log(LogLevel::warning,
        fmt::format("operation \"{}\" was stopped, but the future that it returned is not ready at "
                    "shutdown; its function and the tracked resources are kept until it is",
                    *abandoned));
  }
  for (auto& [id, resource] : leaked) {
    log(LogLevel::warning,
        fmt::format("resource \"{}\" ({}, {} bytes) leaked: it was still tracked at shutdown", id,
                    resource.type, resource.bytes));
    if (!abandoned) {
      release({.resource = std::move(resource)});
      continue;
    }
    const Transaction transaction(*this);
    releases_.push_back({totals_.submitted, std::move(resource)});
  }
  closed_.set_value();
}

}  // namespace headrace::detail
