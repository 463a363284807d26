#pragma once

#include <functional>
#include <vector>

#include "base/resumable.hpp"
#include "headrace/custom_operator.hpp"

namespace headrace::compose {

using ResumableCompute = std::function<Resumable(CustomTile)>;

/// As `custom`, for an operator of the library's own whose tiles may take any time. `start` stands
/// in for its `compute`.
Value resumable(const CustomOperator& op, ResumableCompute start, const std::vector<Value>& inputs);

}  // namespace headrace::compose
