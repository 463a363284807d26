#include "base/blocking.hpp"

#include "base/fail.hpp"

namespace headrace {

AdaptiveSpin& spin_of_waiting_thread() noexcept {
  constinit thread_local AdaptiveSpin spin;
  return spin;
}

void refuse_to_block_a_worker() {
  if (on_compute_worker()) {
    fail(ErrorCode::deadlock,
         "a CPU kernel tried to wait for other work; use Stream::enqueue for code that blocks");
  }
}

}  // namespace headrace
