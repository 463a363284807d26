#pragma once

// The library's locks. It uses no others, and no function-local static that has a guard, because
// these alone are safe across a fork: `fork` first waits until no other thread holds any of them,
// so the child finds every lock free and all that they guard whole. If a thread still holds one
// after a second, as in a GPU's compiler, the fork goes ahead and the child takes that lock as
// free.

#include <atomic>
#include <cstdint>
#include <mutex>
#include <type_traits>

#include "headrace/detail/mutex.hpp"
#include "headrace/export.hpp"

namespace headrace {

using detail::Mutex;

/// For sections of a few instructions, where sleeping in the kernel would cost more than the work.
class HEADRACE_INTERNAL SpinLock {
 public:
  void lock() noexcept;
  void unlock() noexcept;

 private:
  std::atomic<std::uint32_t> holder_ = 0;  // 0, or the generation of the holder's process.
};

class HEADRACE_INTERNAL RecursiveMutex {
 public:
  void lock() noexcept;
  void unlock() noexcept;

 private:
  Mutex mutex_;
  std::atomic<const void*> owner_ = nullptr;
  int depth_ = 0;
};

/// Stands in for a function-local static: what `make` gives, made on first use and never destroyed.
/// Each lambda has a value of its own. If `make` throws, the next call tries again.
template <class Make>
std::invoke_result_t<Make>& made_once(Make make) {
  using Value = std::invoke_result_t<Make>;
  static constinit std::atomic<Value*> made = nullptr;
  static constinit Mutex mutex;
  if (Value* const value = made) return *value;
  const std::lock_guard guard(mutex);
  if (made == nullptr) made = new Value(make());
  return *made;
}

}  // namespace headrace
