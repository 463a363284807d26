#pragma once

#include <algorithm>

#include "base/spin.hpp"

namespace headrace {

/// One thread's spinning at one place, given up while it does not pay. That is so when waits are
/// long, and when the awaited thread shares this core, where spinning only keeps it from running.
class AdaptiveSpin {
 public:
  bool pays() const { return penalty_ == 0; }

  /// Polls `done` for up to `budget`. After a spin in vain, the next few calls look only once.
  template <class Predicate>
  bool until(Clock::duration budget, Predicate done) {
    if (done()) return true;
    if (calls_to_skip_ > 0) {
      --calls_to_skip_;
      return false;
    }
    // It never yields: on a busy machine that gives the core away for a whole time slice.
    bool succeeded = false;
    for (const Clock::time_point end = Clock::now() + budget; !succeeded && Clock::now() < end;) {
      cpu_relax();
      succeeded = done();
    }
    // One failure is forgiven, since the other thread may only have been asleep.
    calls_to_skip_ = succeeded ? 0 : penalty_;
    penalty_ = succeeded ? 0 : std::min(2 * penalty_ + 1, max_penalty);
    return succeeded;
  }

 private:
  static constexpr int max_penalty = 63;

  int penalty_ = 0;
  int calls_to_skip_ = 0;
};

}  // namespace headrace
