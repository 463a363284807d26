#include "executor/plan_summary.hpp"

#include <set>
#include <string>
#include <utility>

#include "executor/gpu/gpu_plan.hpp"

namespace headrace::detail {
namespace {

// A kernel may take several calls. Its main one carries the launch's description.
void add_calls(const LoadedLaunch& launch, std::vector<PlanSummary::Launch>& calls) {
  const std::optional<kernels::gpu::LoadedKernel>& kernel = launch.choice.kernel;
  if (!kernel) {
    calls.emplace_back(summary_of(launch.planned, launch.cpu_kernel().name())).falls_back = true;
    return;
  }
  bool described = false;
  for (const std::string_view name : kernel->launch_names()) {
    if (name == kernel->name() && !std::exchange(described, true)) {
      calls.emplace_back(summary_of(launch.planned, name)).choice = launch.choice.reason;
    } else {
      calls.push_back({std::string(name), launch.planned.origin->describe()});
    }
  }
}

}  // namespace

PlanSummary summarize(const RunPlan& plan) {
  PlanSummary summary{.arena_bytes = plan.arena_bytes(), .complete = plan.is_complete()};
  for (const auto& data : std::set(plan.first.constants.begin(), plan.first.constants.end()))
    summary.constant_bytes += data->size();
  if (plan.gpu) {
    plan.gpu->loader.load();
    for (const LoadedLaunch& launch : plan.gpu->loader.loaded().launches())
      add_calls(launch, summary.launches);
  } else {
    for (const compiler::Launch& launch : plan.first.launches)
      summary.launches.push_back(summary_of(launch, launch.kernel.cpu().name()));
  }
  return summary;
}

}  // namespace headrace::detail
