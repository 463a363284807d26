#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "execution/task.hpp"

namespace headrace::detail {

/// One task for each id. It probes a flat array, which spares each operation the allocation
/// and the cache misses of a standard map's nodes.
class TaskTable {
 public:
  /// Null if there is none. The reference lasts until the table changes.
  const TaskPtr& find(std::string_view id) const { return slots_[probe(id, hash_of(id))].task; }

  /// Gives the task that it replaces, or null.
  TaskPtr put(TaskPtr task) {
    if (2 * size_ >= slots_.size()) grow();
    const std::size_t hash = hash_of(task->id);
    Slot& slot = slots_[probe(task->id, hash)];
    if (!slot.task) ++size_;
    slot.hash = hash;
    return std::exchange(slot.task, std::move(task));
  }

  /// Does nothing if another task has taken its id.
  void erase(const Task& task) {
    std::size_t gap = probe(task.id, hash_of(task.id));
    if (slots_[gap].task.get() != &task) return;
    --size_;
    // Later entries move up, or the gap would end the searches that pass through it.
    for (std::size_t at = wrap(gap + 1); slots_[at].task; at = wrap(at + 1)) {
      if (wrap(at - slots_[at].hash) < wrap(at - gap)) continue;
      slots_[std::exchange(gap, at)] = std::move(slots_[at]);
    }
    slots_[gap] = {};
  }

 private:
  struct Slot {
    std::size_t hash = 0;
    TaskPtr task;
  };

  static std::size_t hash_of(std::string_view id) { return std::hash<std::string_view>()(id); }
  std::size_t wrap(std::size_t index) const { return index & (slots_.size() - 1); }

  /// The id's slot, or the empty one where it would go.
  std::size_t probe(std::string_view id, std::size_t hash) const {
    std::size_t at = wrap(hash);
    while (slots_[at].task && (slots_[at].hash != hash || slots_[at].task->id != id)) {
      at = wrap(at + 1);
    }
    return at;
  }

  void grow() {
    for (Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.task) slots_[probe(slot.task->id, slot.hash)] = std::move(slot);
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(64);  // A power of two, at most half full.
  std::size_t size_ = 0;
};

}  // namespace headrace::detail
