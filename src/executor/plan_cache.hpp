#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/locks.hpp"
#include "compiler/planning.hpp"
#include "headrace/executable.hpp"

namespace headrace::detail {

struct GpuPlan;
class GpuResources;
class PlanCache;

/// Where a plan is to run.
struct PlanTarget {
  std::size_t workers = 1;  ///< Of the CPU.
  std::shared_ptr<GpuResources> gpu;
};

/// What the plan caches of one executable share. A plan has a cache for each of its later stages,
/// so without a common limit the caches could multiply with each level of nesting.
struct PlanCacheFamily {
  const CompileOptions options;
  std::atomic<std::size_t> caches = 0;
};

/// A program's plan for one set of inputs, ready to run. Runs share it. The programs of the later
/// stages have moved into `later_plans`.
struct RunPlan : compiler::StagedPlan {
  std::shared_ptr<GpuPlan> gpu = {};  ///< Of the first stage. Null on the CPU.
  std::vector<std::unique_ptr<PlanCache>> later_plans = {};

  bool is_complete() const { return later.empty(); }
  /// Of the first stage.
  std::size_t arena_bytes() const;
};

/// The most recently used plans of one prepared program. Any thread may call it.
class PlanCache {
 public:
  /// For a whole graph.
  PlanCache(ir::Program program, const CompileOptions& options);
  /// For a later stage, whose program it takes.
  PlanCache(compiler::Stage& stage, std::shared_ptr<PlanCacheFamily> family);
  ~PlanCache();

  /// Null if there is no such plan yet. It is quick enough for a compute worker.
  std::shared_ptr<const RunPlan> find(std::span<const compiler::PlanInput> inputs,
                                      const PlanTarget& target);
  /// Makes the plan if need be, which a compute worker must not do.
  std::shared_ptr<const RunPlan> plan(std::span<const compiler::PlanInput> inputs,
                                      const PlanTarget& target);
  std::size_t size() const;

 private:
  using Key = std::string;
  struct Entry {
    std::shared_ptr<const RunPlan> plan;
    std::list<const Key*>::iterator age;
  };

  std::shared_ptr<const RunPlan> find(const Key& key);
  std::shared_ptr<const RunPlan> make_plan(std::span<const compiler::PlanInput> inputs,
                                           const PlanTarget& target) const;
  bool is_over_capacity() const;

  ir::Program program_;
  const std::shared_ptr<PlanCacheFamily> family_;
  const std::size_t capacity_;
  const bool is_whole_graph_;

  mutable Mutex mutex_;  // Guards the two below. Plans are made and freed outside it.
  std::map<Key, Entry> plans_;
  std::list<const Key*> oldest_first_;
};

}  // namespace headrace::detail
