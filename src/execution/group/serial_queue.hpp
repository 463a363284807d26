#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "base/host_pool.hpp"
#include "base/spin.hpp"

namespace headrace::detail {

/// Runs tasks on host threads, one at a time and in order. They must not throw, and may destroy it.
class SerialQueue {
 public:
  explicit SerialQueue(int priority) : priority_(priority) {}

  void post(std::function<void()> task) const {
    {
      const std::lock_guard guard(state_->lock);
      state_->tasks.push_back(std::move(task));
      if (std::exchange(state_->drained_in, process_generation()) == process_generation()) return;
    }
    post_to_host(priority_, [state = state_] {
      while (const std::function<void()> next = state->take()) next();
    });
  }

 private:
  struct State {
    SpinLock lock;  // Guards the two below.
    std::deque<std::function<void()>> tasks;
    std::uint32_t drained_in = 0;  // The process that has a thread on it: a fork copies no thread.

    std::function<void()> take() {
      const std::lock_guard guard(lock);
      if (tasks.empty()) {
        drained_in = 0;
        return {};
      }
      std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      return task;
    }
  };

  int priority_;
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace headrace::detail
