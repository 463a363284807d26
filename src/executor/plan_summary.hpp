#pragma once

#include "executor/plan_cache.hpp"

namespace headrace::detail {

/// Describes the plan's first stage. It loads a GPU's plan first, which blocks.
PlanSummary summarize(const RunPlan& plan);

}  // namespace headrace::detail
