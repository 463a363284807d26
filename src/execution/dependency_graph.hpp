#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "execution/task.hpp"

namespace headrace::detail {

/// Ids, their history, and the edges between tasks. It is not thread-safe. A call that throws has
/// changed nothing.
class DependencyGraph {
 public:
  DependencyGraph(std::size_t history, std::size_t max_pending_edges)
      : max_history_(history), max_pending_edges_(max_pending_edges) {}

  /// The task for a new submission, with `needs` complete. The caller moves it on from `expected`.
  TaskPtr submit(std::string id, const std::vector<const std::string*>& depends_on);

  /// Gives the task that got the edge, which is then last in its `needs`; null if it had it
  /// already.
  TaskPtr add_edge(const std::string& dependent, const std::string& dependency);

  /// Moves a task that has just settled into the history, and gives its dependents.
  std::vector<TaskPtr> settle(const TaskPtr& task);

  /// Forgets all that was never submitted. Gives each task that waited for one, with that one's id.
  std::vector<std::pair<TaskPtr, std::string>> abandon_expected();

 private:
  struct Name {
    TaskPtr latest;
    std::vector<std::weak_ptr<Task>> consumed;  // What submissions under this id have depended on.
  };

  TaskPtr latest(const std::string& id) const;
  TaskPtr expected(const std::string& id) const;
  bool has_consumed(const std::string& id, const TaskPtr& dependency) const;
  void link(const TaskPtr& dependent, const TaskPtr& dependency);

  const std::size_t max_history_;
  const std::size_t max_pending_edges_;
  std::unordered_map<std::string, Name> names_;
  std::unordered_map<std::string, TaskPtr> expected_;
  std::deque<TaskPtr> history_;
  std::size_t pending_edges_ = 0;  // Those with an expected task at either end.
};

}  // namespace headrace::detail
