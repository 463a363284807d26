#pragma once

#include <atomic>
#include <memory>

#include "executor/gpu/arena_layout.hpp"
#include "executor/gpu/captures.hpp"
#include "executor/gpu/plan_loader.hpp"

namespace headrace::detail {

/// What the runs of one plan share on its GPU.
struct GpuPlan {
  /// `plan` must outlive it.
  GpuPlan(const compiler::Plan& plan, const std::shared_ptr<GpuResources>& resources,
          const PlanLoader::Options& options, bool may_replay)
      : loader(plan, resources, options),
        captures(plan, resources->device(), may_replay),
        layout(plan, captures.are_enabled()) {}

  PlanLoader loader;
  Captures captures;
  const ArenaLayout layout;
  /// Set after the first run, which loads the plan and may make a library load its own code. From
  /// then on, issuing a launch does not block.
  std::atomic<bool> is_warm = false;
};

}  // namespace headrace::detail
