#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

#include "headrace/detail/mutex.hpp"
#include "headrace/error.hpp"
#include "headrace/export.hpp"
#include "headrace/timeout.hpp"

namespace headrace::detail {

/// Tells the producer of a future how the application uses it.
class HEADRACE_API FutureObserver {
 public:
  virtual ~FutureObserver() = default;
  /// A thread is about to block on the future. Throwing refuses the wait. It may first help the
  /// work along, for part of `limit` and only until `ready`.
  virtual void before_wait(Timeout limit, const std::atomic<bool>& ready) = 0;
  /// The application has learnt that the future is ready.
  virtual void seen_ready() noexcept = 0;
  /// Whether the work has ended, so that the future is about to be completed.
  virtual bool work_has_ended() { return false; }
};

class FutureCore;

/// The work that a future waits for, directly or through continuations.
class HEADRACE_API FutureSource {
 public:
  virtual ~FutureSource() = default;
  /// If this is the work's own future: stops the work, which then completes it. Else false.
  virtual bool cancel(const FutureCore& future) = 0;
};

/// What a promise and its futures share, apart from the value.
class HEADRACE_API FutureCore {
 public:
  bool ready() const noexcept;
  /// As `ready`, but it lets the producer finish if the work has ended already.
  bool poll();
  bool wait(Timeout limit);
  Status status() const noexcept { return ready() ? status_ : Status(); }

  /// Wins the right to complete the future. The winner must then call `publish`.
  bool claim() noexcept { return !claimed_.exchange(true); }
  bool claimed() const noexcept { return claimed_; }
  void publish(Status status) noexcept;
  bool fail(std::exception_ptr exception) noexcept;

  /// Calls `function` on the completing thread, or here if the future is ready. It must not block
  /// or throw. Gives a ticket for `unsubscribe`.
  std::uint64_t subscribe(std::function<void()> function);
  /// As `subscribe`, but on a host thread.
  std::uint64_t continue_with(std::function<void()> function);
  /// Frees the function, unless it is too late to keep it from running.
  void unsubscribe(std::uint64_t ticket) noexcept;

  void on_cancel(std::function<void()> hook);
  void cancel();

  /// To be called before the future is handed out.
  void set_observer(std::shared_ptr<FutureObserver> observer) { observer_ = std::move(observer); }

  /// To be called before the future is handed out. It is forgotten on completion.
  void set_source(std::weak_ptr<FutureSource> source) { source_ = std::move(source); }
  std::shared_ptr<FutureSource> source();

  void add_promise() noexcept { ++promises_; }
  void drop_promise() noexcept;

 private:
  struct Subscriber {
    std::uint64_t ticket;
    std::function<void()> function;  // Empty once withdrawn.
  };

  std::atomic<bool> claimed_ = false;
  std::atomic<bool> ready_ = false;
  std::atomic<int> promises_ = 0;
  Status status_;                        // Written once, before `ready_`.
  std::shared_ptr<const void> history_;  // Likewise: what the race checker knew of the completer.
  std::shared_ptr<FutureObserver> observer_;

  Mutex mutex_;                          // Guards the members below, and the change of `ready_`.
  std::vector<Subscriber> subscribers_;  // In order of their tickets.
  std::uint64_t last_ticket_ = 0;
  std::size_t withdrawn_ = 0;
  std::weak_ptr<FutureSource> source_;
  std::function<void()> cancel_hook_;
};

struct Nothing {};

template <class T>
struct FutureState : FutureCore {
  std::optional<std::conditional_t<std::is_void_v<T>, Nothing, T>> value;
};

[[noreturn]] HEADRACE_API void throw_empty_future();

}  // namespace headrace::detail
