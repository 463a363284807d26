#pragma once

// How gathers and scatters follow their indices. A run goes on after a bad index, and is failed
// when it has ended.

#include "kernels/gpu/kernel_call.hpp"

namespace headrace::kernels::gpu {

/// The largest count or offset in the data or the indices.
Index indexed_reach(const GatherProblem& problem);

/// Adds the indices and the macro `FOLLOW_ALL`. That moves `at_0` to the
/// element that the indices at `at_1` select, or records a bad index and clears the bool `valid`.
void add_indices(KernelCall& call, Slot indices, const GatherProblem& problem);

}  // namespace headrace::kernels::gpu
