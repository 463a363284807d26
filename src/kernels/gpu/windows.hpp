#pragma once

// Windows that slide over images whose channels are last.

#include "kernels/gpu/kernel_call.hpp"

namespace headrace::kernels::gpu {

/// Adds the input `x`, of the type `T`, with the sizes of its images and windows, and:
/// - `Row`, the window of an output pixel, which `FIND_ROW(found, pixel)` sets.
/// - `INSIDE(found, down, right)`, whether the pixel so far from its corner is in the image.
/// - `PIXEL(down, right)`, the offset of that pixel from `found.corner`.
void add_windows(KernelCall& call, Slot image, Index channels, const Window& window,
                 const ImageSizes& sizes);

/// What bounds the offsets of such windows, those of the padding included.
Index reach_of(Index channels, const Window& window, const ImageSizes& sizes);

/// For a tuning key.
std::string describe(const Window& window);

}  // namespace headrace::kernels::gpu
