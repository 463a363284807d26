#include "executor/gpu/loaded_plan.hpp"

#include <utility>

#include "executor/gpu/cpu_fallback.hpp"

namespace headrace::detail {

LoadedPlan::LoadedPlan(const compiler::Plan& plan, std::vector<kernels::gpu::Tuner::Choice> choices,
                       GpuResources& resources)
    : device_(resources.device()) {
  std::vector<std::shared_ptr<const Blob>> needed(plan.constants.size());
  launches_.reserve(plan.launches.size());
  for (const compiler::Launch& planned : plan.launches) {
    launches_.push_back({planned, std::move(choices[launches_.size()]), planned.work});
    LoadedLaunch& launch = launches_.back();
    total_work_.flops += planned.work.flops;
    total_work_.bytes += planned.work.bytes;
    if (const auto& kernel = launch.choice.kernel) {
      launch.work.label = label_of(planned, kernel->name());
      call_count_ += kernel->launch_names().size();
      can_fail_ = can_fail_ || planned.kernel.gpu().emitted->can_fail;
      for (const compiler::Place& place : planned.operands) {
        if (place.kind == compiler::Place::Kind::constant)
          needed[place.index] = plan.constants[place.index];
      }
      continue;
    }
    falls_back_ = true;
    if (!planned.kernel.runs_on_host()) launch.substitute = make_substitute(planned.kernel.gpu());
    launch.work.label = label_of(planned, launch.cpu_kernel().name(), true);
  }
  constants_ = resources.upload(needed);
}

void LoadedPlan::throw_failure(const kernels::gpu::Failure& failure) const {
  try {
    kernels::gpu::throw_failure(failure);
  } catch (const Error& error) {
    launches_.at(failure.launch - 1).planned.origin->blame(error);
  }
}

void LoadedPlan::issue(driver::Queue& queue, const GpuMemory& memory,
                       const StreamJob::Compute& compute, trace::StepTimer* steps) const {
  if (can_fail_) queue.fill(memory.failure, 0, 4);
  std::vector<driver::Region> scratch;
  for (std::size_t index = 0; index < launches_.size(); ++index) {
    const LoadedLaunch& launch = launches_[index];
    if (steps != nullptr) steps->step(&launch.work);
    if (launch.choice.kernel) {
      issue_launch(queue, memory, index, scratch);
    } else {
      queue.synchronize();
      run_on_cpu(launch, device_, memory, compute);
    }
  }
  if (steps != nullptr) steps->step(nullptr);
}

void LoadedPlan::record(driver::Launcher& launcher, const GpuMemory& memory) const {
  if (can_fail_) launcher.fill(memory.failure, 0, 4);
  std::vector<driver::Region> scratch;
  for (std::size_t index = 0; index < launches_.size(); ++index)
    issue_launch(launcher, memory, index, scratch);
}

// `scratch` saves an allocation for each launch's list of operands.
void LoadedPlan::issue_launch(driver::Launcher& launcher, const GpuMemory& memory,
                              std::size_t index, std::vector<driver::Region>& scratch) const {
  const LoadedLaunch& launch = launches_[index];
  scratch.clear();
  driver::Region workspace;
  for (const compiler::Place& place : launch.planned.operands) {
    (place.role == kernels::Role::workspace ? workspace : scratch.emplace_back()) =
        place.kind == compiler::Place::Kind::constant
            ? operand_region(place, constants_[place.index].region)
            : memory.region_of(place);
  }
  launch.choice.kernel->issue(launcher,
                              {scratch, workspace, memory.failure, static_cast<int>(index) + 1});
}

}  // namespace headrace::detail
