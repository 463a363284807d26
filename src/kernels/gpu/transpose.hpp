#pragma once

// Copies whose input and output are contiguous along different axes.

#include "kernels/gpu/kernel.hpp"
#include "kernels/loop_nest.hpp"

namespace headrace::kernels::gpu {

/// `copy` has one step, which moves the one input of `problem` along `nest`, whose axes are in the
/// order of the output's memory. If that is a transpose and large enough, a step that goes through
/// tiles of shared memory replaces it.
void tile_if_transposed(EmittedKernel& copy, const EmitTarget& target,
                        const ElementwiseProblem& problem, LoopNest nest);

}  // namespace headrace::kernels::gpu
