#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "base/host_pool.hpp"

namespace headrace::detail {

/// Runs tasks on host threads, one at a time and in order. They must not throw, and may destroy it.
class SerialQueue {
 public:
  explicit SerialQueue(int priority) : priority_(priority) {}

  void post(std::function<void()> task) const {
    {
      const std::lock_guard lock(state_->mutex);
      state_->tasks.push_back(std::move(task));
      if (std::exchange(state_->draining, true)) return;
    }
    post_to_host(priority_, [state = state_] {
      while (const std::function<void()> next = state->take()) next();
    });
  }

 private:
  struct State {
    std::mutex mutex;  // Guards the two below.
    std::deque<std::function<void()>> tasks;
    bool draining = false;

    std::function<void()> take() {
      const std::lock_guard lock(mutex);
      draining = !tasks.empty();
      if (!draining) return {};
      std::function<void()> task = std::move(tasks.front());
      tasks.pop_front();
      return task;
    }
  };

  int priority_;
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace headrace::detail
