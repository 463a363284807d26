#pragma once

// The end of future.hpp: continuations and coroutines.

#include "headrace/future.hpp"

namespace headrace {
namespace detail {

template <class T>
concept IsFuture = std::is_base_of_v<Future<typename T::value_type>, T>;

/// `T` for a future of `T`, and any other type as it is.
template <class T>
struct Awaited {
  using type = T;
};
template <IsFuture T>
struct Awaited<T> {
  using type = typename T::value_type;
};

/// Completes `promise` with what `function` returns or throws, awaiting a future.
template <class T, class Function>
void fulfil(const Promise<T>& promise, Function&& function) {
  using Result = std::decay_t<std::invoke_result_t<Function&>>;
  try {
    if constexpr (IsFuture<Result>) {
      const Future<T> inner = function();
      inner.core().continue_with([promise, inner = inner]() mutable {
        fulfil(promise, [&]() -> T { return std::move(inner).get(); });
      });
    } else if constexpr (std::is_void_v<Result>) {
      function();
      promise.set_value();
    } else {
      promise.set_value(function());
    }
  } catch (...) {
    promise.set_exception(std::current_exception());
  }
}

template <class T, class Function>
auto call_continuation(Function& function, const Future<T>& ready) {
  if constexpr (std::is_void_v<T>) {
    if constexpr (std::is_invocable_v<Function&>) {
      ready.get();
      return function();
    } else {
      return function(ready);
    }
  } else if constexpr (std::is_invocable_v<Function&, const T&>) {
    return function(ready.get());
  } else {
    return function(ready);
  }
}

template <class T>
struct CoroutinePromiseBase {
  Promise<T> promise;

  Future<T> get_return_object() const { return promise.future(); }
  std::suspend_never initial_suspend() const noexcept { return {}; }
  std::suspend_never final_suspend() const noexcept { return {}; }
  void unhandled_exception() const { promise.set_exception(std::current_exception()); }
};

template <class T>
struct CoroutinePromise : CoroutinePromiseBase<T> {
  void return_value(T value) const { this->promise.set_value(std::move(value)); }
};

template <>
struct CoroutinePromise<void> : CoroutinePromiseBase<void> {
  void return_void() const { promise.set_value(); }
};

}  // namespace detail

template <class T>
template <class Executor, class Function>
auto Future<T>::then(Executor executor, Function function) const {
  using Result = decltype(detail::call_continuation(function, *this));
  const Promise<typename detail::Awaited<Result>::type> promise;
  promise.future().core().set_source(core().source());
  std::function<void()> task =
      detail::copyable([promise, ready = *this, function = std::move(function)]() mutable {
        if (promise.future().core().claimed()) return;
        detail::fulfil(promise, [&] { return detail::call_continuation(function, ready); });
      });
  core().continue_with(
      detail::copyable([promise, executor = std::move(executor), task = std::move(task)]() mutable {
        try {
          executor(std::move(task));
        } catch (...) {
          promise.set_exception(std::current_exception());
        }
      }));
  return promise.future();
}

}  // namespace headrace
