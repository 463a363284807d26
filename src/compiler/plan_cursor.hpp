#pragma once

#include "base/tile_job.hpp"
#include "compiler/plan.hpp"
#include "kernels/cpu/kernel_run.hpp"

namespace headrace::compiler {

/// The memory of one run of a plan.
struct PlanMemory {
  std::byte* arena = nullptr;
  std::vector<std::byte*> inputs, outputs;
};

/// Steps through a plan's launches. An error in a kernel names the node.
class PlanCursor final : public TileJob {
 public:
  /// The plan must outlive the cursor.
  PlanCursor(const Plan& plan, PlanMemory memory, trace::StepTimer* steps = nullptr)
      : plan_(plan), memory_(std::move(memory)), steps_(steps) {}

  std::size_t next_phase() override;
  void run_tile(std::size_t tile) override;

 private:
  std::byte* address(const Place& place) const;

  const Plan& plan_;
  PlanMemory memory_;
  trace::StepTimer* const steps_;
  const Launch* launch_ = nullptr;
  std::size_t next_launch_ = 0;
  std::vector<void*> operands_;
  kernels::cpu::KernelRun run_;
};

}  // namespace headrace::compiler
