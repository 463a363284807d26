#pragma once

#include <optional>
#include <vector>

#include "compiler/cpu_substitute.hpp"
#include "executor/gpu/arena_layout.hpp"
#include "executor/gpu/gpu_resources.hpp"
#include "runtime/job.hpp"

namespace headrace::detail {

/// The runtime lets a run into a queue that has any room. A run with more entries than this might
/// fill the queue and block, so only a host thread may issue it.
inline constexpr std::size_t max_entries_at_once = 448;

/// A launch with the kernel that was chosen for it.
struct LoadedLaunch {
  const compiler::Launch& planned;
  kernels::gpu::Tuner::Choice choice;  ///< It has no kernel if the CPU runs the launch.
  trace::Work work;
  /// Set if the GPU's kernel turned out not to fit the device.
  std::optional<compiler::CpuSubstitute> substitute = {};

  const kernels::cpu::TiledKernel& cpu_kernel() const {
    return substitute ? *substitute->kernel : planned.kernel.cpu();
  }
};

/// A plan whose kernels and constants are on a GPU, so that it can be issued. It is immutable.
class LoadedPlan {
 public:
  /// Takes a choice for each launch, and uploads the constants. `plan` must outlive it.
  LoadedPlan(const compiler::Plan& plan, std::vector<kernels::gpu::Tuner::Choice> choices,
             GpuResources& resources);

  const std::vector<LoadedLaunch>& launches() const { return launches_; }
  /// Whether the CPU runs any launch.
  bool falls_back() const { return falls_back_; }
  /// How many calls of the driver or of a library one run takes.
  std::size_t call_count() const { return call_count_; }
  const trace::Work& total_work() const { return total_work_; }

  /// Whether a kernel may record a failure, which a run must then read.
  bool can_fail() const { return can_fail_; }
  [[noreturn]] void throw_failure(const kernels::gpu::Failure& failure) const;

  /// It blocks, and calls `compute`, only if the plan falls back.
  void issue(driver::Queue& queue, const GpuMemory& memory, const StreamJob::Compute& compute,
             trace::StepTimer* steps) const;
  /// The same calls, for a capture. The plan must not fall back.
  void record(driver::Launcher& launcher, const GpuMemory& memory) const;

 private:
  void issue_launch(driver::Launcher& launcher, const GpuMemory& memory, std::size_t index,
                    std::vector<driver::Region>& scratch) const;

  driver::Device& device_;
  std::vector<LoadedLaunch> launches_;
  std::vector<GpuResources::Constant> constants_;
  bool falls_back_ = false, can_fail_ = false;
  std::size_t call_count_ = 0;
  trace::Work total_work_;
};

}  // namespace headrace::detail
