#include <deque>
#include <mutex>

#include "c/calls.hpp"

namespace headrace::c {

/// Callbacks that are due, for a thread of the application's to call.
class Loop {
 public:
  Loop() = default;
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  // Each callback is promised one call, in which it frees its pointer.
  ~Loop() {
    while (!due_.empty()) {
      try {
        run(std::chrono::seconds(0));
      } catch (...) {  // NOLINT(bugprone-empty-catch): nobody is left to tell.
      }
    }
  }

  void post(std::function<void()> callback) {
    std::unique_lock lock(mutex_);
    due_.push_back(std::move(callback));
    const std::uint64_t count = taken_ + due_.size();
    lock.unlock();
    posted_.signal(count);
  }

  std::size_t run(Timeout limit) {
    std::unique_lock lock(mutex_);
    if (due_.empty()) {
      const std::uint64_t next = taken_ + 1;
      lock.unlock();
      posted_.wait_for(next, limit);
      lock.lock();
    }
    // Only those that are due now, so that the call ends however fast more arrive.
    std::size_t called = 0;
    for (const std::size_t most = due_.size(); called < most && !due_.empty(); ++called) {
      const std::function<void()> callback = std::move(due_.front());
      due_.pop_front();
      ++taken_;
      lock.unlock();
      callback();
      lock.lock();
    }
    return called;
  }

 private:
  const Signal posted_{"hr_loop"};  // Counts the callbacks that were ever due.

  detail::Mutex mutex_;  // Guards the members below.
  std::deque<std::function<void()>> due_;
  std::uint64_t taken_ = 0;
};

}  // namespace headrace::c

using namespace headrace;
using namespace headrace::c;

hr_status* hr_loop_create(hr_loop** loop) {
  return give(__func__, loop, [] { return std::make_shared<Loop>(); });
}

hr_status* hr_loop_on_ready(hr_loop* loop, hr_future* future, hr_callback callback, void* user) {
  return call(__func__, [&] {
    // Weak, so that a future that is never ready does not hold back the other callbacks.
    const std::weak_ptr<Loop> target = get(loop);
    const AnyFuture any = get(future);
    when_ready(any, [target, function = calling(callback, user)](const Status& status) {
      const std::shared_ptr<Loop> live = target.lock();
      live ? live->post([function, status] { function(status); }) : function(status);
    });
  });
}

hr_status* hr_loop_run(hr_loop* loop, int64_t timeout_ns, size_t* called) {
  return give(__func__, called, [&] { return get(loop)->run(timeout_of(timeout_ns)); });
}
