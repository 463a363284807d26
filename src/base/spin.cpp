#include "base/spin.hpp"

#include <thread>

namespace headrace {

void yield_thread() noexcept { std::this_thread::yield(); }

void SpinLock::lock_contended() noexcept {
  const auto take = [this, mine = process_generation()] {
    // The relaxed read only spares the cache line; the exchange decides.
    return holder_.load(std::memory_order_relaxed) != mine &&
           holder_.exchange(mine, std::memory_order_acquire) != mine;
  };
  // Sleeping lets a holder of lower scheduling priority run, which yielding does not.
  while (!spin_until(std::chrono::microseconds(50), take)) {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

}  // namespace headrace
