#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <vector>

#include "headrace/error.hpp"
#include "headrace/timeout.hpp"

namespace headrace::detail {

/// Tells the producer of a future how the application uses it.
class FutureObserver {
 public:
  virtual ~FutureObserver() = default;
  /// A thread is about to block on the future. Throwing refuses the wait.
  virtual void before_wait() = 0;
  /// The application has learnt that the future is ready.
  virtual void seen_ready() noexcept = 0;
};

/// What a promise and its futures share, apart from the value.
class FutureCore {
 public:
  bool ready() const noexcept;
  bool wait(Timeout limit);
  Status status() const noexcept { return ready() ? status_ : Status(); }

  /// Wins the right to complete the future. The winner must then call `publish`.
  bool claim() noexcept { return !claimed_.exchange(true); }
  bool claimed() const noexcept { return claimed_; }
  void publish(Status status) noexcept;
  bool fail(std::exception_ptr exception) noexcept;

  /// Calls `function` on the completing thread, or here if the future is ready. It must not block
  /// or throw.
  void subscribe(std::function<void()> function);
  /// As `subscribe`, but on a host thread.
  void continue_with(std::function<void()> function);

  void on_cancel(std::function<void()> hook);
  void cancel();

  /// To be called before the future is handed out.
  void set_observer(std::shared_ptr<FutureObserver> observer) { observer_ = std::move(observer); }
  const std::shared_ptr<FutureObserver>& observer() const noexcept { return observer_; }

  void add_promise() noexcept { ++promises_; }
  void drop_promise() noexcept;

 private:
  std::atomic<bool> claimed_ = false;
  std::atomic<bool> ready_ = false;
  std::atomic<int> promises_ = 0;
  Status status_;  // Written once, before `ready_`.
  std::shared_ptr<FutureObserver> observer_;

  std::mutex mutex_;  // Guards the members below, and the change of `ready_`.
  std::condition_variable became_ready_;
  std::vector<std::function<void()>> subscribers_;
  std::function<void()> cancel_hook_;
};

struct Nothing {};

template <class T>
struct FutureState : FutureCore {
  std::optional<std::conditional_t<std::is_void_v<T>, Nothing, T>> value;
};

[[noreturn]] void throw_empty_future();

}  // namespace headrace::detail
