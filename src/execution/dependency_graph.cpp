#include "execution/dependency_graph.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"

namespace headrace::detail {
namespace {

bool is_expected(const TaskPtr& task) { return task->phase == Task::Phase::expected; }

/// A breadth-first search along one direction of the edges, taken a task at a time.
class Search {
 public:
  Search(const Task& start, std::vector<TaskPtr> Task::* edges)
      : edges_(edges), queue_{&start}, came_from_{{&start, nullptr}} {}

  bool exhausted() const { return next_ == queue_.size(); }
  bool reached(const Task& task) const { return came_from_.contains(&task); }
  void step() {
    const Task* const task = queue_[next_++];
    for (const TaskPtr& other : task->*edges_) {
      if (!other->settled && came_from_.emplace(other.get(), task).second)
        queue_.push_back(other.get());
    }
  }
  /// From `task` back to the start.
  std::vector<const Task*> path_from(const Task& task) const {
    std::vector<const Task*> path;
    for (const Task* at = &task; at != nullptr; at = came_from_.at(at)) path.push_back(at);
    return path;
  }

 private:
  std::vector<TaskPtr> Task::* const edges_;
  std::vector<const Task*> queue_;
  std::size_t next_ = 0;
  std::unordered_map<const Task*, const Task*> came_from_;
};

// Searching from both ends costs only as much as the smaller side, so a long chain is built in
// linear time in either order.
void refuse_cycle(const Task& dependent, const Task& dependency) {
  if (dependent.dependents.empty() || dependency.needs.empty()) return;
  Search down(dependency, &Task::needs);
  Search up(dependent, &Task::dependents);
  while (!down.reached(dependent) && !up.reached(dependency)) {
    if (down.exhausted() || up.exhausted()) return;
    down.step();
    up.step();
  }
  std::vector<const Task*> path;
  if (up.reached(dependency)) {
    path = up.path_from(dependency);
  } else {
    path = down.path_from(dependent);
    std::reverse(path.begin(), path.end());
  }
  std::string text = dependent.id;
  for (const Task* task : path) text += " -> " + task->id;
  fail(ErrorCode::deadlock, R"("{}" cannot depend on "{}": that would close the cycle {})",
       dependent.id, dependency.id, text);
}

bool are_linked(const TaskPtr& dependent, const TaskPtr& dependency) {
  const auto has = [](const std::vector<TaskPtr>& list, const TaskPtr& task) {
    return std::find(list.begin(), list.end(), task) != list.end();
  };
  const bool use_needs =
      dependency->settled || dependent->needs.size() < dependency->dependents.size();
  return use_needs ? has(dependent->needs, dependency) : has(dependency->dependents, dependent);
}

}  // namespace

TaskPtr DependencyGraph::latest(const std::string& id) const {
  const auto name = names_.find(id);
  return name != names_.end() ? name->second.latest : nullptr;
}

TaskPtr DependencyGraph::expected(const std::string& id) const {
  const auto entry = expected_.find(id);
  return entry != expected_.end() ? entry->second : nullptr;
}

bool DependencyGraph::has_consumed(const std::string& id, const TaskPtr& dependency) const {
  const auto name = names_.find(id);
  if (name == names_.end()) return false;
  const auto& consumed = name->second.consumed;
  return std::any_of(consumed.begin(), consumed.end(),
                     [&](const std::weak_ptr<Task>& task) { return task.lock() == dependency; });
}

void DependencyGraph::link(const TaskPtr& dependent, const TaskPtr& dependency) {
  dependent->needs.push_back(dependency);
  if (dependency->settled) return;
  std::vector<TaskPtr>& dependents = dependency->dependents;
  if (dependents.size() == dependents.capacity()) {
    // Or a long-lived task would collect every dependent that was ever cancelled.
    std::erase_if(dependents, [](const TaskPtr& task) { return task->settled; });
    dependents.reserve(std::max<std::size_t>(4, 2 * dependents.size()));
  }
  dependents.push_back(dependent);
}

TaskPtr DependencyGraph::submit(std::string id, const std::vector<const std::string*>& depends_on) {
  if (const TaskPtr previous = latest(id); previous && !previous->settled) {
    reject("operation \"{}\" is still live; an id can be reused once it has finished", id);
  }
  std::vector<TaskPtr> added;
  added.reserve(depends_on.size());
  for (const std::string* const name : depends_on) {
    if (added.emplace_back(latest(*name))) continue;
    fail(ErrorCode::not_found,
         R"(operation "{}" depends on "{}", which is neither live nor among the last {} finished; )"
         "use add_dependency for one that is yet to come",
         id, *name, max_history_);
  }
  TaskPtr task = expected(id);
  if (task) {
    // An edge made in advance follows its dependency to a submission that has come since.
    const auto newer_than = [this](const TaskPtr& need) {
      const TaskPtr now = need->settled ? latest(need->id) : nullptr;
      return now != need ? now : nullptr;
    };
    for (const TaskPtr& need : task->needs) {
      if (TaskPtr newer = newer_than(need)) added.push_back(std::move(newer));
    }
    for (const TaskPtr& dependency : added) refuse_cycle(*task, *dependency);

    for (const TaskPtr& need : task->needs) pending_edges_ -= is_expected(need) ? 0 : 1;
    for (const TaskPtr& dependent : task->dependents) {
      pending_edges_ -= dependent->settled || is_expected(dependent) ? 0 : 1;
    }
    std::erase_if(task->needs, [&](const TaskPtr& need) { return newer_than(need) != nullptr; });
    expected_.erase(id);
  } else {
    task = std::make_shared<Task>(std::move(id));
  }
  task->needs.reserve(task->needs.size() + added.size());
  for (const TaskPtr& dependency : added) link(task, dependency);

  Name& name = names_[task->id];
  name.latest = task;
  std::erase_if(name.consumed, [this](const std::weak_ptr<Task>& weak) {
    const TaskPtr consumed = weak.lock();
    return !consumed || latest(consumed->id) != consumed;
  });
  for (const TaskPtr& need : task->needs) {
    // One that is depended on again and again must not be listed each time.
    if (name.consumed.size() >= task->needs.size() && has_consumed(task->id, need)) continue;
    if (name.consumed.empty()) name.consumed.reserve(task->needs.size());
    name.consumed.push_back(need);
  }
  return task;
}

TaskPtr DependencyGraph::add_edge(const std::string& dependent_id,
                                  const std::string& dependency_id) {
  if (dependent_id == dependency_id) {
    fail(ErrorCode::deadlock, "\"{0}\" cannot depend on itself: that is the cycle {0} -> {0}",
         dependent_id);
  }
  TaskPtr dependent = latest(dependent_id);
  if (!dependent || dependent->settled || dependent->started()) dependent = expected(dependent_id);
  TaskPtr dependency = latest(dependency_id);
  const TaskPtr next = expected(dependency_id);
  for (const TaskPtr& candidate : {dependency, next}) {
    if (dependent && candidate && are_linked(dependent, candidate)) return nullptr;
  }
  if (!dependency || has_consumed(dependent_id, dependency)) dependency = next;
  if (dependent && dependency) refuse_cycle(*dependent, *dependency);

  if (!dependent || !dependency || is_expected(dependent) || is_expected(dependency)) {
    if (pending_edges_ >= max_pending_edges_) {
      fail(ErrorCode::unavailable,
           R"("{}" cannot depend on "{}": the limit of {} edges already wait for a submission)",
           dependent_id, dependency_id, max_pending_edges_);
    }
    ++pending_edges_;
  }
  if (!dependent) dependent = expected_[dependent_id] = std::make_shared<Task>(dependent_id);
  if (!dependency) dependency = expected_[dependency_id] = std::make_shared<Task>(dependency_id);
  link(dependent, dependency);
  ++dependency->edges_in;
  if (!is_expected(dependent)) names_.at(dependent_id).consumed.push_back(dependency);
  return dependent;
}

std::vector<TaskPtr> DependencyGraph::settle(const TaskPtr& task) {
  for (const TaskPtr& need : std::exchange(task->needs, {})) {
    if (!is_expected(need) || need->settled) continue;
    --pending_edges_;
    if (--need->edges_in == 0 && need->needs.empty()) expected_.erase(need->id);
  }
  history_.push_back(task);
  if (history_.size() > max_history_) {
    const auto name = names_.find(history_.front()->id);
    if (name != names_.end() && name->second.latest == history_.front()) names_.erase(name);
    history_.pop_front();
  }
  return std::exchange(task->dependents, {});
}

std::vector<std::pair<TaskPtr, std::string>> DependencyGraph::abandon_expected() {
  std::vector<std::pair<TaskPtr, std::string>> stranded;
  for (const auto& [id, task] : expected_) {
    task->settled = true;
    task->needs.clear();
    for (TaskPtr& dependent : std::exchange(task->dependents, {})) {
      if (!is_expected(dependent)) stranded.emplace_back(std::move(dependent), id);
    }
  }
  expected_.clear();
  pending_edges_ = 0;
  return stranded;
}

}  // namespace headrace::detail
