#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "base/locks.hpp"
#include "executor/gpu/loaded_plan.hpp"

namespace headrace::detail {

/// Loads a plan onto its GPU once, for whichever run comes first. Any thread may call it.
class PlanLoader {
 public:
  struct Options {
    bool tune = true;
    bool shapes_vary = false;  ///< If so, it also builds what other shapes would need.
  };

  /// `plan` must outlive it.
  PlanLoader(const compiler::Plan& plan, std::shared_ptr<GpuResources> resources,
             const Options& options)
      : plan_(plan), resources_(std::move(resources)), options_(options) {}

  /// Builds and chooses the kernels and uploads the constants, unless that is done. It blocks. A
  /// caller whose stream's `priority` is above the default waits for no tuning, not even another's.
  /// Once `stops` gives true, it returns early, and the plan may not be loaded.
  void load(int priority = 0, const std::function<bool()>& stops = nullptr);
  /// Only after `load` has run to its end.
  const LoadedPlan& loaded() const { return *loaded_; }

 private:
  std::vector<kernels::gpu::Tuner::Choice> choose_kernels(
      int priority, const std::function<void()>& checkpoint) const;
  void install(std::vector<kernels::gpu::Tuner::Choice> choices);

  const compiler::Plan& plan_;
  const std::shared_ptr<GpuResources> resources_;
  const Options options_;

  Mutex tuning_mutex_;   // Held by a caller that may tune, so that others like it wait their turn.
  Mutex install_mutex_;  // Guards `loaded_`, which never changes once `is_loaded_` is set.
  std::optional<LoadedPlan> loaded_;
  std::atomic<bool> is_loaded_ = false;
};

}  // namespace headrace::detail
