#include "base/timer.hpp"

#include <condition_variable>
#include <map>
#include <mutex>

#include "base/host_pool.hpp"
#include "base/spin.hpp"

namespace headrace {

class TimerQueue {
 public:
  std::unique_lock<Mutex> lock_started() {
    std::unique_lock lock(mutex_);
    if (!started_) start_thread("headrace-timer", [this] { serve(); });
    started_ = true;
    return lock;
  }

  Timer add(Clock::time_point due, std::function<void()> function) {
    const std::unique_lock lock = lock_started();
    Timer timer;
    timer.due_ = due;
    timer.id_ = ++last_id_;
    calls_.emplace(Key{due, timer.id_}, std::move(function));
    if (due < asleep_until_) changed_.notify_one();
    return timer;
  }

  void cancel(const Timer& timer) {
    Calls::node_type call;  // Freed outside the lock, since it may own the application's objects.
    const std::lock_guard guard(mutex_);
    call = calls_.extract({timer.due_, timer.id_});
  }

 private:
  using Key = std::pair<Clock::time_point, std::uint64_t>;
  using Calls = std::map<Key, std::function<void()>>;

  void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      asleep_until_ = calls_.empty() ? Clock::time_point::max() : calls_.begin()->first.first;
      if (asleep_until_ == Clock::time_point::max()) {
        changed_.wait(lock);
      } else if (asleep_until_ > Clock::now()) {
        changed_.wait_until(lock, asleep_until_);
      } else {
        Calls::node_type call = calls_.extract(calls_.begin());
        lock.unlock();
        call.mapped()();
        call = {};
        lock.lock();
      }
    }
  }

  Mutex mutex_;  // Guards every member.
  std::condition_variable_any changed_;
  Calls calls_;
  Clock::time_point asleep_until_ = Clock::time_point::min();
  std::uint64_t last_id_ = 0;
  bool started_ = false;
};

void Timer::cancel() noexcept {
  if (id_ == 0) return;
  process_instance<TimerQueue>().cancel(*this);
  id_ = 0;
}

void start_timer_thread() { process_instance<TimerQueue>().lock_started(); }

Timer call_inline_at(Clock::time_point due, std::function<void()> function) {
  return process_instance<TimerQueue>().add(due, std::move(function));
}

Timer call_at(Clock::time_point due, std::function<void()> function) {
  return call_inline_at(due, [function = std::move(function)]() mutable {
    post_to_host(continuation_priority, std::move(function));
  });
}

}  // namespace headrace
