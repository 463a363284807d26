#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "execution/task.hpp"

namespace headrace::detail {

/// Holds a scheduler's lock. At its end it starts the tasks and releases that have become due, lets
/// go of the lock, and then runs the application's code, which must not run under it.
class Transaction {
 public:
  explicit Transaction(TaskScheduler& scheduler);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  void afterwards(std::function<void()> call) { calls_.push_back(std::move(call)); }
  /// Takes what the application owns out of an ended task, to destroy it afterwards.
  void dispose_of(Task& task) {
    remains_.emplace_back(std::move(task.body), std::move(task.extras));
  }

  /// Whether this thread is destroying what ended operations owned, which a shutdown waits for.
  static bool disposing_here() noexcept;

  bool caller_serves_next = false;  ///< Then no other thread need be called for the next task.

 private:
  using Remains = std::pair<std::unique_ptr<OperationBody>, std::unique_ptr<Task::Extras>>;

  TaskScheduler& scheduler_;
  std::vector<std::function<void()>> calls_;
  std::vector<Remains, CachedAllocator<Remains>> remains_;
};

}  // namespace headrace::detail
