#pragma once

#include <span>

#include "kernels/cpu/gemm.hpp"

namespace headrace::kernels::cpu {

/// One patch of a Winograd convolution.
struct WinogradPatch {
  Index size = 0;
  std::span<const float* const> pixels;  ///< Its (size + 2)^2 input pixels.
  Index rows = 0, columns = 0;           ///< How many of its outputs lie inside the image.
  Index width = 0;                       ///< Of the output image.
  Destination destination;
};

/// The transforms mix a patch's pixels, so one NaN or infinity spoils outputs whose windows never
/// read it. This makes the outputs again as plain sums, from the taps that the packed filters hold.
/// Like the output transform, it applies no activation but `clip`.
void repair_patch(const WinogradPatch& patch, const float* filters, const Panels& layout,
                  const WinogradRoutines& routines);

}  // namespace headrace::kernels::cpu
