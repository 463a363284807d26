#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "compiler/device/device_resources.hpp"
#include "compiler/plan.hpp"

namespace headrace::compiler {

struct ChoiceOptions {
  bool tune = true;
  bool shapes_vary = false;                  ///< If so, what other shapes would need is built too.
  const std::atomic<bool>* hurry = nullptr;  ///< As for the tuner, but never null.
};

/// Builds what the launches need, all at once, and then gives the kernel for each. That is absent
/// if the CPU has to run the launch. It blocks.
std::vector<kernels::gpu::Tuner::Choice> choose_kernels(std::span<const Launch> launches,
                                                        DeviceResources& device,
                                                        const ChoiceOptions& options);

}  // namespace headrace::compiler
