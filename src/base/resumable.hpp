#pragma once

#include <coroutine>
#include <cstdint>
#include <utility>

namespace headrace {

/// A tile that may take any time, written as a coroutine. It says `co_yield steps` as it goes, and
/// gives its worker back whenever those add up to a turn. Another thread may take the next turn, so
/// it must keep nothing of a thread's own, such as scratch memory, across a `co_yield`.
class Resumable {
 public:
  /// The steps of a turn. A step is a few scalar instructions, so this is about 100 microseconds.
  static constexpr std::int64_t turn = 65'536;

  struct promise_type {  // NOLINT(readability-identifier-naming): the language's name.
    struct Pause : std::suspend_always {
      bool goes_on;
      bool await_ready() const noexcept { return goes_on; }
    };

    Resumable get_return_object() { return Resumable(Handle::from_promise(*this)); }
    static std::suspend_always initial_suspend() noexcept { return {}; }
    static std::suspend_always final_suspend() noexcept { return {}; }
    Pause yield_value(std::int64_t steps) noexcept { return {{}, (steps_left -= steps) > 0}; }
    static void return_void() noexcept {}
    [[noreturn]] static void unhandled_exception() { throw; }

    std::int64_t steps_left = 0;
  };

  Resumable() = default;
  Resumable(Resumable&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Resumable& operator=(Resumable&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Resumable() {
    if (handle_) handle_.destroy();
  }

  explicit operator bool() const { return static_cast<bool>(handle_); }

  /// Runs it for one turn, and says whether work is left. It throws what the coroutine throws.
  bool take_turn() {
    handle_.promise().steps_left = turn;
    handle_.resume();
    return !handle_.done();
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;

  explicit Resumable(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace headrace
