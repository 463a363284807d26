#pragma once

// What survives a fork, and what must be made again in the child.

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

#include "headrace/export.hpp"

namespace headrace {

namespace detail {
extern HEADRACE_INTERNAL std::atomic<std::uint32_t> generation;
}

/// Never 0, and different in each forked child from what it was in the parent.
inline std::uint32_t process_generation() noexcept {
  // Relaxed: it changes only in a new child, which has one thread.
  return detail::generation.load(std::memory_order_relaxed);
}

/// The process's one `T`. A forked child gets a new one, since the threads of the old one are gone.
/// It is never destroyed, so that exit waits for nothing and late users find it intact.
template <class T>
T& process_instance() {
  struct Holder {
    T value;
    std::uint32_t generation = process_generation();
    Holder* inherited = nullptr;  // Keeps it reachable for leak checkers.
  };
  static std::atomic<Holder*> current = nullptr;
  Holder* holder = current;
  while (holder == nullptr || holder->generation != process_generation()) {
    auto* fresh = new Holder;
    fresh->inherited = holder;
    if (current.compare_exchange_strong(holder, fresh)) return fresh->value;
    delete fresh;
  }
  return holder->value;
}

/// Offers the core to other threads.
void yield_thread() noexcept;

/// Whether the calling thread came from `start_thread`.
bool on_library_thread() noexcept;

/// Starts a thread that nobody joins, and that receives none of the process's signals. It may run
/// on every core that the process may, whatever its creator is pinned to. Throws `unavailable` if
/// the system has no thread to give.
void start_thread(const std::string& name, std::function<void()> body);

}  // namespace headrace
