#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "base/locks.hpp"
#include "compiler/plan.hpp"
#include "compiler/target.hpp"
#include "headrace/executable.hpp"
#include "headrace/shape.hpp"

namespace headrace::compiler {

/// One input of a run. `data` is read only for an input that the planner takes by value.
struct PlanInput {
  const Shape* shape = nullptr;
  const std::byte* data = nullptr;
};

class GpuResources;

/// Where a plan is to run.
struct PlanTarget {
  std::size_t workers = 1;  ///< Of the CPU.
  std::shared_ptr<GpuResources> gpu;
};

/// Makes plans for a prepared program, and keeps those that were used last. Any thread may call it.
class Planner {
 public:
  /// Plans own planners, so their number could grow as a power of their depth. All the planners
  /// under one share this, which holds how many there may be; its count of owners is how many there
  /// are.
  using Census = std::shared_ptr<const std::size_t>;

  /// `by_value` marks the inputs whose elements decide shapes, and so tell plans apart.
  Planner(ir::Program program, const CompileOptions& options, std::vector<bool> by_value = {},
          Census census = {});
  ~Planner();

  std::shared_ptr<const Plan> plan(std::span<const PlanInput> inputs, const PlanTarget& target);
  /// The same if it has been made already, and otherwise null.
  std::shared_ptr<const Plan> find(std::span<const PlanInput> inputs, const PlanTarget& target);

  bool is_by_value(std::size_t input) const { return input < by_value_.size() && by_value_[input]; }
  std::size_t cached_plans() const;

 private:
  using Key = std::string;
  struct Entry {
    std::shared_ptr<const Plan> plan;
    std::list<const Key*>::iterator age;
  };

  std::shared_ptr<const Plan> find(const Key& key);
  Key key_for(std::span<const PlanInput> inputs, const PlanTarget& target) const;
  std::shared_ptr<const Plan> make_plan(std::span<const PlanInput> inputs,
                                        const PlanTarget& target) const;

  ir::Program program_;
  const CompileOptions options_;
  const std::vector<bool> by_value_;
  const Census census_;
  std::vector<DType> input_dtypes_;
  bool shapes_vary_ = false;

  mutable Mutex mutex_;  // Guards the two below. Plans are made and freed outside it.
  std::map<Key, Entry> plans_;
  std::list<const Key*> oldest_first_;
};

}  // namespace headrace::compiler
