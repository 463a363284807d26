#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "base/process.hpp"

namespace headrace {

using Clock = std::chrono::steady_clock;

inline constexpr std::size_t cache_line = 64;

inline void cpu_relax() noexcept {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

void yield_thread() noexcept;

/// Polls `done` for about `budget`, and says whether it came true. Past the first microseconds it
/// offers the core to other threads, one of which may be the thread that it waits for.
template <class Predicate>
bool spin_until(Clock::duration budget, Predicate done) {
  constexpr auto selfish_time = std::chrono::microseconds(3);
  constexpr int polls_per_clock_read = 8;
  if (done()) return true;
  const Clock::time_point start = Clock::now();
  for (;;) {
    for (int poll = 0; poll < polls_per_clock_read; ++poll) {
      cpu_relax();
      if (done()) return true;
    }
    const Clock::duration spent = Clock::now() - start;
    if (spent >= budget) return false;
    if (spent >= selfish_time) yield_thread();
  }
}

/// For sections of a few instructions, where sleeping in the kernel would cost more than the work.
/// In a forked child, a lock that a thread of the parent held counts as free.
class SpinLock {
 public:
  // Acquire and release, as for any lock.
  void lock() noexcept {
    const std::uint32_t mine = process_generation();
    if (holder_.exchange(mine, std::memory_order_acquire) == mine) lock_contended();
  }
  void unlock() noexcept { holder_.store(0, std::memory_order_release); }

 private:
  void lock_contended() noexcept;

  std::atomic<std::uint32_t> holder_ = 0;
};

}  // namespace headrace
