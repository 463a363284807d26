#pragma once

#include <atomic>
#include <cstdint>

#include "headrace/export.hpp"

namespace headrace::detail {

/// The library's lock. Unlike `std::mutex`, it is safe to use in the child of a fork.
class HEADRACE_API Mutex {
 public:
  void lock() noexcept;
  bool try_lock() noexcept;
  void unlock() noexcept;

 private:
  // 0, or twice the generation of the holder's process, plus 1 if others may be asleep on it.
  std::atomic<std::uint32_t> state_ = 0;
};

}  // namespace headrace::detail
