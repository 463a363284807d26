#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

namespace headrace::platform {

/// Starts a thread that nobody joins, and that receives none of the process's signals. Its stack is
/// as large as a main thread's on Linux. Throws `std::system_error`.
void start_detached_thread(const std::string& name, std::function<void()> body);

/// Whether this is the main thread, on a system where `exit` destroys that thread's own objects
/// first, while other threads still run. It is never so on Windows.
bool thread_ends_first_at_exit() noexcept;

/// The processor time of the thread that made it. Any thread may read it while that one lives.
class ThreadTime {
 public:
  ThreadTime() noexcept;
  std::chrono::nanoseconds used() const noexcept;

 private:
  std::int64_t handle_ = 0;
};

}  // namespace headrace::platform
