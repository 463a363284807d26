#pragma once

// The sort, for kernels that have it among their steps.

#include <optional>
#include <string_view>

#include "kernels/gpu/kernel.hpp"

namespace headrace::kernels::gpu {

/// Two dense [rows, count] arrays in the workspace.
struct SortedRows {
  Operand keys;    ///< For an ascending sort of u32 or u64, these are the elements themselves.
  Operand places;  ///< Where in its row each key came from.
  std::string_view place_type;
};

/// Appends the steps that sort `input`, and the workspace that they need. Given a `result`, the
/// last step writes the places there as i64, and leaves nothing in the workspace.
SortedRows append_sort(EmittedKernel& kernel, const EmitTarget& target, const SortProblem& problem,
                       Operand input, std::optional<Operand> result = {});

}  // namespace headrace::kernels::gpu
