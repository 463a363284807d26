#pragma once

#include <coroutine>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "headrace/detail/future_state.hpp"
#include "headrace/detail/fwd.hpp"
#include "headrace/error.hpp"
#include "headrace/timeout.hpp"

namespace headrace {

template <class T>
class Promise;

namespace detail {
template <class T>
struct CoroutinePromise;
}

/// A result that arrives later. Copies share it, and dropping them neither blocks nor cancels.
/// A coroutine may await a future and may return one; it resumes on a host thread.
template <class T>
class Future {
 public:
  using value_type = T;
  using promise_type = detail::CoroutinePromise<T>;

  /// An empty handle. Using it throws `invalid_argument`.
  Future() = default;
  bool valid() const noexcept { return state_ != nullptr; }

  bool ready() const { return core().poll(); }
  /// The failure, if there has been one; ok while pending.
  Status status() const { return ready() ? core().status() : Status(); }
  /// Blocks until ready. It does not throw the result's failure.
  void wait() const { core().wait({}); }
  /// True if ready within the limit.
  bool wait_for(Timeout limit) const { return core().wait(limit) || ready(); }

  /// Blocks, then gives the value or throws the failure as it was thrown. It may be repeated.
  decltype(auto) get() const& {
    wait();
    status().throw_if_failed();
    if constexpr (!std::is_void_v<T>) return std::as_const(*state_->value);
  }
  /// A temporary gives the value itself, so that no reference outlives it.
  T get() && {
    std::as_const(*this).get();
    if constexpr (!std::is_void_v<T>) {
      if constexpr (std::is_copy_constructible_v<T>) {
        // Counted through a copy, whose release orders the move after other handles' reads.
        if (std::shared_ptr(state_).use_count() > 2) return *state_->value;
      }
      return std::move(*state_->value);
    }
  }

  /// Asks for the work to stop. Unless it is too late, the future then fails with `cancelled`.
  void cancel() const { core().cancel(); }

  /// Runs `function` on a host thread once ready, and gives a future of its result; a future that
  /// it returns is awaited. If it takes the value (or nothing, for `void`), a failure skips it and
  /// passes on. If it takes this `Future`, it always runs.
  template <class Function>
  auto then(Function function) const {
    return then([](const std::function<void()>& task) { task(); }, std::move(function));
  }
  /// As above, but hands the call to `executor`, which takes a `std::function<void()>`.
  template <class Executor, class Function>
  auto then(Executor executor, Function function) const;

  auto operator co_await() const {
    struct Awaiter {
      Future future;
      bool await_ready() const { return future.ready(); }
      void await_suspend(std::coroutine_handle<> coroutine) const {
        // The coroutine may resume, and destroy this awaiter, before the call returns.
        Future(future).core().continue_with([coroutine] { coroutine.resume(); });
      }
      T await_resume() { return std::move(future).get(); }
    };
    return Awaiter{*this};
  }

  /// For the library's own use.
  detail::FutureCore& core() const {
    if (!state_) detail::throw_empty_future();
    return *state_;
  }

 private:
  friend class Promise<T>;
  explicit Future(std::shared_ptr<detail::FutureState<T>> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::FutureState<T>> state_;
};

/// The producing side of a future. Copies share it. The first result wins, and later ones return
/// false. If the last copy goes without giving one, the future fails with `cancelled`.
template <class T>
class Promise {
 public:
  Promise() : state_(std::make_shared<detail::FutureState<T>>()) { state_->add_promise(); }
  Promise(const Promise& other) noexcept : state_(other.state_) {
    if (state_) state_->add_promise();
  }
  Promise(Promise&&) noexcept = default;
  Promise& operator=(Promise other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~Promise() {
    if (state_) state_->drop_promise();
  }

  Future<T> future() const { return Future<T>(state_); }

  bool set_value() const
    requires std::is_void_v<T>
  {
    return complete();
  }
  template <class Value = T>
  bool set_value(Value&& value) const {
    return complete(std::forward<Value>(value));
  }
  bool set_exception(std::exception_ptr exception) const {
    return std::shared_ptr(state_)->fail(std::move(exception));
  }

  /// With a hook, `Future::cancel` only calls it, at most once and on the cancelling thread, and
  /// the producer completes the promise itself. The hook is dropped on completion.
  void on_cancel(std::function<void()> hook) const { state_->on_cancel(std::move(hook)); }

 private:
  template <class... Value>
  bool complete(Value&&... value) const {
    // A waiter may destroy this promise as soon as the result shows.
    const auto state = state_;
    if (!state->claim()) return false;
    Status status;
    try {
      state->value.emplace(std::forward<Value>(value)...);
    } catch (...) {
      status = Status(std::current_exception());
    }
    state->publish(std::move(status));
    return true;
  }

  std::shared_ptr<detail::FutureState<T>> state_;
};

}  // namespace headrace

#include "headrace/detail/future_chaining.hpp"
