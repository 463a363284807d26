#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "execution/task.hpp"

namespace headrace::detail {

/// The tasks that wait for a slot: the most urgent first, and then the oldest. A task leaves by
/// changing its phase, and its entry is dropped later. It is not thread-safe.
class ReadyQueue {
 public:
  /// `live` is how many tasks are in the phase `queued`, with this one.
  void push(const TaskPtr& task, std::size_t live) {
    if (heap_.size() >= 2 * live) {
      std::erase_if(heap_, [&](const Entry& entry) {
        return entry.task->phase != Task::Phase::queued || entry.task == task;
      });
      std::make_heap(heap_.begin(), heap_.end());
    }
    heap_.push_back({task->priority, task->serial, task});
    std::push_heap(heap_.begin(), heap_.end());
  }

  // These two need a task that is still queued.
  int top_priority() const { return heap_.front().priority; }
  TaskPtr pop() {
    for (;;) {
      std::pop_heap(heap_.begin(), heap_.end());
      TaskPtr task = std::move(heap_.back().task);
      heap_.pop_back();
      if (!heap_.empty()) prefetch_whole(heap_.front().task.get());
      if (task->phase == Task::Phase::queued) return task;
    }
  }

 private:
  struct Entry {
    int priority;
    std::uint64_t serial;
    TaskPtr task;

    bool operator<(const Entry& other) const {
      return priority != other.priority ? priority > other.priority : serial > other.serial;
    }
  };

  std::vector<Entry> heap_;
};

}  // namespace headrace::detail
