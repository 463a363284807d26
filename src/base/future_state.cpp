#include "headrace/detail/future_state.hpp"

#include <utility>

#include "base/blocking.hpp"
#include "base/fail.hpp"
#include "base/host_pool.hpp"

namespace headrace::detail {

bool FutureCore::ready() const noexcept {
  if (!ready_) return false;
  if (observer_) observer_->seen_ready();
  return true;
}

bool FutureCore::wait(Timeout limit) {
  if (ready()) return true;
  if (limit.duration() == Clock::duration::zero()) return false;
  refuse_to_block_a_worker();
  if (observer_) observer_->before_wait();
  const auto done = [this] { return ready_.load(); };
  if (!poll_before_sleeping(limit, done)) {
    std::unique_lock lock(mutex_);
    sleep_until(became_ready_, lock, limit.deadline(), done);
  }
  return ready();
}

void FutureCore::publish(Status status) noexcept {
  status_ = std::move(status);
  std::unique_lock lock(mutex_);
  ready_ = true;
  const auto subscribers = std::exchange(subscribers_, {});
  const auto hook = std::exchange(cancel_hook_, nullptr);
  lock.unlock();
  became_ready_.notify_all();
  for (const auto& subscriber : subscribers) subscriber();
}

bool FutureCore::fail(std::exception_ptr exception) noexcept {
  if (!claim()) return false;
  publish(exception ? Status(std::move(exception))
                    : Status(ErrorCode::invalid_argument, "a promise was given a null exception"));
  return true;
}

void FutureCore::subscribe(std::function<void()> function) {
  {
    const std::lock_guard guard(mutex_);
    if (!ready_) {
      subscribers_.push_back(std::move(function));
      return;
    }
  }
  function();
}

void FutureCore::continue_with(std::function<void()> function) {
  subscribe([function = std::move(function)]() mutable {
    post_to_host(continuation_priority, std::move(function));
  });
}

void FutureCore::on_cancel(std::function<void()> hook) {
  const std::lock_guard guard(mutex_);
  if (!ready_) cancel_hook_.swap(hook);
}

void FutureCore::cancel() {
  if (claimed_) return;
  std::function<void()> hook;
  {
    const std::lock_guard guard(mutex_);
    // The hook left in its place keeps later calls from completing the future themselves.
    if (cancel_hook_) hook = std::exchange(cancel_hook_, [] {});
  }
  if (hook) {
    hook();
  } else if (claim()) {
    publish(Status(ErrorCode::cancelled, "the future was cancelled"));
  }
}

void FutureCore::drop_promise() noexcept {
  if (--promises_ == 0 && !claimed_ && claim()) {
    publish(Status(ErrorCode::cancelled, "the promise was dropped without a result"));
  }
}

void throw_empty_future() { reject("this Future is empty: it was moved from, or never given one"); }

}  // namespace headrace::detail
