#include "headrace/detail/future_state.hpp"

#include <algorithm>
#include <utility>

#include "base/blocking.hpp"
#include "base/fail.hpp"
#include "base/future_tracer.hpp"
#include "base/host_pool.hpp"

namespace headrace {
namespace {

std::atomic<const FutureTracer*> active_tracer = nullptr;

}  // namespace

void trace_futures(const FutureTracer& tracer) noexcept { active_tracer = &tracer; }

namespace detail {

bool FutureCore::ready() const noexcept {
  if (!ready_) return false;
  if (observer_) {
    observer_->seen_ready();
  } else if (history_) {
    active_tracer.load()->learn(history_);
  }
  return true;
}

bool FutureCore::poll() {
  return ready() || (observer_ && observer_->work_has_ended() && wait({}));
}

bool FutureCore::wait(Timeout limit) {
  if (ready()) return true;
  if (limit.duration() == Clock::duration::zero()) return false;
  refuse_to_block_a_worker();
  const auto deadline = limit.deadline();
  if (observer_) observer_->before_wait(limit, ready_);
  const auto done = [this] { return ready_.load(); };
  if (!poll_before_sleeping(limit, done)) {
    const auto sleeper = std::make_shared<Sleeper>();
    const std::uint64_t ticket = subscribe([sleeper] { sleeper->wake(); });
    if (!sleeper->sleep(deadline, done)) unsubscribe(ticket);
  }
  return ready();
}

void FutureCore::publish(Status status) noexcept {
  status_ = std::move(status);
  if (const FutureTracer* const tracer = active_tracer) history_ = tracer->capture();
  std::unique_lock lock(mutex_);
  ready_ = true;
  const auto subscribers = std::exchange(subscribers_, {});
  const auto hook = std::exchange(cancel_hook_, nullptr);
  source_.reset();
  lock.unlock();
  for (const Subscriber& subscriber : subscribers) {
    if (subscriber.function) subscriber.function();
  }
}

bool FutureCore::fail(std::exception_ptr exception) noexcept {
  if (!claim()) return false;
  publish(exception ? Status(std::move(exception))
                    : Status(ErrorCode::invalid_argument, "a promise was given a null exception"));
  return true;
}

std::uint64_t FutureCore::subscribe(std::function<void()> function) {
  {
    const std::lock_guard guard(mutex_);
    if (!ready_) {
      subscribers_.push_back({++last_ticket_, std::move(function)});
      return last_ticket_;
    }
  }
  function();
  return 0;
}

std::uint64_t FutureCore::continue_with(std::function<void()> function) {
  return subscribe([function = std::move(function)]() mutable {
    post_to_host(continuation_priority, std::move(function));
  });
}

void FutureCore::unsubscribe(std::uint64_t ticket) noexcept {
  std::function<void()> function;  // Freed outside the lock.
  const std::lock_guard guard(mutex_);
  const auto entry = std::ranges::lower_bound(subscribers_, ticket, {}, &Subscriber::ticket);
  if (entry == subscribers_.end() || entry->ticket != ticket) return;
  function.swap(entry->function);
  // Erasing each at once would make withdrawing many take quadratic time.
  if (2 * ++withdrawn_ < subscribers_.size()) return;
  std::erase_if(subscribers_, [](const Subscriber& each) { return !each.function; });
  withdrawn_ = 0;
}

std::shared_ptr<FutureSource> FutureCore::source() {
  const std::lock_guard guard(mutex_);
  return source_.lock();
}

void FutureCore::on_cancel(std::function<void()> hook) {
  const std::lock_guard guard(mutex_);
  if (!ready_) cancel_hook_.swap(hook);
}

void FutureCore::cancel() {
  if (claimed_) return;
  if (const std::shared_ptr<FutureSource> work = source(); work && work->cancel(*this)) return;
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

}  // namespace detail
}  // namespace headrace
