#include "execution/lifecycle.hpp"

#include <utility>

#include "base/fail.hpp"
#include "base/host_pool.hpp"
#include "execution/task_scheduler.hpp"

namespace headrace::detail {

Lifecycle::Lifecycle(TaskScheduler& scheduler) : scheduler_(scheduler) {
  closed_.on_cancel([] {});  // A shutdown cannot be called off.
}

void Lifecycle::check_open(const std::string& what) const {
  if (closing_)
    fail(ErrorCode::unavailable, "\"{}\" is refused: the ExecutionContext has been shut down",
         what);
}

void Lifecycle::advance(Transaction& transaction) {
  if (!pauses_.empty() && scheduler_.counters().count(Task::Phase::running) == 0) {
    for (const Promise<void>& pause : std::exchange(pauses_, {})) pause.set_value();
  }
  // Nothing can hurry the future of an abandoned task, so a shutdown does not wait for it.
  if (closing_ && scheduler_.all_abandoned() && !scheduler_.resources.is_releasing() &&
      !std::exchange(finishing_, true)) {
    transaction.afterwards([alive = scheduler_.shared_from_this()] {
      post_to_host(continuation_priority, [alive] { alive->lifecycle.finish_shutdown(); });
    });
  }
}

Future<void> Lifecycle::pause(const std::stop_token& stop_token) {
  const Promise<void> promise;
  cancel_on_stop(promise.future(), stop_token);
  Transaction transaction(scheduler_);
  check_open("pause");
  if (promise.future().ready()) return promise.future();
  paused_ = true;
  pauses_.push_back(promise);
  return promise.future();
}

void Lifecycle::resume() {
  Transaction transaction(scheduler_);
  paused_ = false;
  for (const Promise<void>& pause : std::exchange(pauses_, {})) {
    pause.set_exception(
        Status(ErrorCode::cancelled, "the ExecutionContext resumed before the pause was complete")
            .exception());
  }
}

Future<void> Lifecycle::shutdown() {
  {
    Transaction transaction(scheduler_);
    closing_ = true;
    scheduler_.cancel_orphans(transaction);
  }
  resume();
  return closed_.future();
}

void Lifecycle::finish_shutdown() {
  std::unique_lock lock = scheduler_.lock();
  auto leaked = scheduler_.resources.take_all();
  const TaskList& active = scheduler_.active();
  const std::optional<std::string> abandoned =
      active.empty() ? std::nullopt : std::optional(active.front()->id);
  lock.unlock();
  if (abandoned) {
    scheduler_.services.log(
        LogLevel::warning,
        fmt::format("operation \"{}\" was stopped, but the future that it returned is not ready at "
                    "shutdown; its function and the tracked resources are kept until it is",
                    *abandoned));
  }
  for (auto& [id, resource] : leaked)
    scheduler_.resources.release_leaked(std::move(resource), abandoned.has_value());
  closed_.set_value();
}

}  // namespace headrace::detail
