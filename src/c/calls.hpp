#pragma once

// The border between C and C++, in both directions: exceptions become statuses and the reverse.

#include <algorithm>
#include <cstring>

#include "c/arguments.hpp"

namespace headrace::c {

/// Null for success. It never fails: with no memory, it gives a status that says so.
hr_status* make_status(const Status& status) noexcept;
/// The same for the exception that is being handled.
hr_status* current_status(const char* function) noexcept;
/// The exception that a status stands for.
Error error_of(hr_status* status);
/// Takes over what a function of the application's returned, and throws it unless it is null.
void throw_if_failed(hr_status* returned);

/// The body of every function that returns a status.
template <class Body>
hr_status* call(const char* function, Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return current_status(function);
  }
}

/// Where a result goes. It is zero if the call fails.
template <class T>
T& output(T* place) {
  return *required(place, "the pointer for a result") = T();
}

/// `call`, for a function with one result. If that is a handle, `make` gives its object.
template <class T, class Make>
hr_status* give(const char* function, T* result, Make make) noexcept {
  return call(function, [&] {
    T& place = output(result);
    if constexpr (requires { Kind<std::remove_pointer_t<T>>::name; }) {
      place = make_handle<std::remove_pointer_t<T>>(make());
    } else {
      place = static_cast<T>(make());
    }
  });
}

/// `call`, for a function that fills as much of a struct as the caller has room for.
template <class Struct, class Make>
hr_status* fill(const char* function, Struct* result, Make make) noexcept {
  return call(function, [&] {
    const std::size_t size = declared_size(required(result, "the struct for the result"));
    Struct known = make();
    known.struct_size = size;
    std::memset(result, 0, size);
    std::memcpy(result, &known, std::min(size, sizeof(known)));
  });
}

/// `call`, for a wait. `wait_for` takes the limit, and is false if it runs out.
template <class WaitFor>
hr_status* timed(const char* function, std::int64_t timeout_ns, std::int32_t* in_time,
                 WaitFor wait_for) noexcept {
  return call(function, [&] {
    if (in_time != nullptr) *in_time = 1;
    if (wait_for(timeout_of(timeout_ns))) return;
    if (in_time == nullptr) {
      throw BadArgument(ErrorCode::timeout, fmt::format("not done after {} ns", timeout_ns));
    }
    *in_time = 0;
  });
}

/// The application's pointer, which its `cleanup` gets when the last holder goes.
class UserData {
 public:
  UserData(void* user, hr_cleanup cleanup) : user_(user), cleanup_(cleanup) {}
  UserData(const UserData&) = delete;
  UserData& operator=(const UserData&) = delete;
  ~UserData() {
    if (accepted_ && cleanup_ != nullptr) cleanup_(user_);
  }

  void* get() const { return user_; }

  /// Calls `submit` with a holder. If that throws, the pointer stays the application's.
  template <class Submit>
  static auto hand_over(void* user, hr_cleanup cleanup, Submit submit) {
    struct Accept {
      std::shared_ptr<UserData> data;
      int exceptions = std::uncaught_exceptions();
      ~Accept() { data->accepted_ = std::uncaught_exceptions() == exceptions; }
    } const accept{std::make_shared<UserData>(user, cleanup)};
    return submit(accept.data);
  }

 private:
  void* user_;
  hr_cleanup cleanup_;
  bool accepted_ = false;
};
using User = std::shared_ptr<UserData>;

/// What calls an `hr_callback` with the outcome of some work.
std::function<void(const Status&)> calling(hr_callback callback, void* user);

/// Calls `function` on a host thread once the future is ready, and gives a future of that call.
Future<void> when_ready(const AnyFuture& future, std::function<void(const Status&)> function);

/// The future, which must be of the kind that `what` names.
template <class FutureType>
FutureType future_as(hr_future* future, const char* what) {
  AnyFuture any = get(future);
  if (FutureType* const typed = std::get_if<FutureType>(&any)) return std::move(*typed);
  refuse("the future is not {}", what);
}

/// The library's names are literals, and so end with a zero.
template <class Enum>
const char* name_in_c(Enum value) {
  return &to_string(value).front();
}

inline hr_percentiles to_c(const TimePercentiles& times) {
  return {times.p50.count(), times.p95.count(), times.p99.count(), times.max.count()};
}

}  // namespace headrace::c
