#pragma once

// Copies whose input and output are contiguous along different axes.

#include "kernels/gpu/kernel.hpp"
#include "kernels/loop_nest.hpp"

namespace headrace::kernels::gpu {

/// `copy` has one step, which moves elements of `bytes` from operand 0 to operand 1 along `nest`,
/// whose axes are in the order of the output's memory. If that is a transpose and large enough, a
/// step that goes through tiles of shared memory replaces it.
void tile_if_transposed(Kernel& copy, const Target& target, LoopNest nest, std::size_t bytes);

}  // namespace headrace::kernels::gpu
