#pragma once

// The launches of a GPU's plan that the CPU runs.

#include "executor/gpu/loaded_plan.hpp"

namespace headrace::detail {

/// Copies the operands to the host, runs the CPU's kernel, and copies the result back. It blocks,
/// and the device's queue must be empty.
void run_on_cpu(const LoadedLaunch& launch, driver::Device& device, const GpuMemory& memory,
                const StreamJob::Compute& compute);

/// Logs a warning if the plan has any such launch.
void report_fallbacks(const LoadedPlan& plan, const driver::Device& device);

}  // namespace headrace::detail
