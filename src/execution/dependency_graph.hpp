#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "execution/task_table.hpp"

namespace headrace::detail {

/// Ids, their history, and the edges between tasks. It is not thread-safe. A call that throws has
/// changed nothing.
class DependencyGraph {
 public:
  DependencyGraph(std::size_t history, std::size_t max_pending_edges)
      : max_history_(history), max_pending_edges_(max_pending_edges) {}

  /// The task for a new submission, with `needs` complete. The caller moves it on from `expected`.
  /// `awaits` are the tasks behind the futures that it depends on.
  TaskPtr submit(std::string id, std::span<const std::string* const> depends_on,
                 const Tasks& awaits);

  /// A running task waits for a future of `source`, until `stop_awaiting`. A cycle throws.
  static void await(const TaskPtr& task, const TaskPtr& source);
  static void stop_awaiting(const TaskPtr& task);

  /// Gives the task that got the edge, which is then last in its `needs`; null if it had it
  /// already.
  TaskPtr add_edge(const std::string& dependent, const std::string& dependency);

  void prefetch_for_settling(const Task& task) const noexcept;
  /// Moves a task that has just settled into the history, and gives its dependents.
  Tasks settle(const TaskPtr& task);

  /// Forgets all that was never submitted. Gives each task that waited for one, with that one's id.
  std::vector<std::pair<TaskPtr, std::string>> abandon_expected();

 private:
  TaskPtr expected(const std::string& id) const;
  void take_over_expected(const TaskPtr& task, Tasks& added, const Tasks& awaits);
  void note_consumed(Task& task) const;
  void forget_oldest();

  const std::size_t max_history_;
  const std::size_t max_pending_edges_;
  TaskTable latest_;
  std::unordered_map<std::string, TaskPtr> expected_;
  std::deque<TaskPtr> history_;
  std::size_t pending_edges_ = 0;  // Those with an expected task at either end.
};

}  // namespace headrace::detail
