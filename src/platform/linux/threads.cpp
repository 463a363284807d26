#include "platform/threads.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

namespace headrace::platform {

// The glibc 2.28 that wheels are built on has no gettid().
bool thread_ends_first_at_exit() noexcept { return syscall(SYS_gettid) == getpid(); }

ThreadTime::ThreadTime() noexcept {
  clockid_t clock{};
  pthread_getcpuclockid(pthread_self(), &clock);
  handle_ = clock;
}

std::chrono::nanoseconds ThreadTime::used() const noexcept {
  timespec time{};
  clock_gettime(static_cast<clockid_t>(handle_), &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace headrace::platform
