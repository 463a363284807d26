#pragma once

#include <functional>
#include <vector>

#include "base/resumable.hpp"
#include "headrace/custom_operator.hpp"

namespace headrace::compose {

using ResumableCompute = std::function<Resumable(CustomTile)>;
/// Gives `TileFunction::steps` for the shapes of the inputs.
using StepBound = std::function<double(const std::vector<Shape>&)>;

/// As `custom`, for an operator of the library's own whose tiles may take any time. `start` stands
/// in for its `compute`. Only with `steps` can a short run stay on the thread that waits for it.
Value resumable(const CustomOperator& op, ResumableCompute start, const std::vector<Value>& inputs,
                StepBound steps = {});

}  // namespace headrace::compose
