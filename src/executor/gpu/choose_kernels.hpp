#pragma once

#include <functional>
#include <span>
#include <vector>

#include "compiler/plan.hpp"
#include "executor/gpu/gpu_resources.hpp"

namespace headrace::detail {

struct ChoiceOptions {
  bool tune = true;
  bool shapes_vary = false;  ///< If so, what other shapes would need is built too.
  // These two are as for the tuner.
  int priority = 0;
  std::function<void()> checkpoint;
};

/// Builds what the launches need, all at once, and then gives the kernel for each. That is absent
/// if the CPU has to run the launch. It blocks.
std::vector<kernels::gpu::Tuner::Choice> choose_kernels(std::span<const compiler::Launch> launches,
                                                        GpuResources& device,
                                                        const ChoiceOptions& options);

}  // namespace headrace::detail
