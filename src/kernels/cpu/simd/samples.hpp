#pragma once

// The inner loops of sampling an image at computed points, with the points in the lanes.

#include <array>
#include <cstdint>

#include "kernels/problems.hpp"

namespace headrace::kernels::cpu {

/// The pixels that some points read. Both arrays are [tap, point], with rows of whole vectors.
struct SampleTaps {
  Index points = 0, taps = 0, stride = 0;
  std::int32_t* pixels = nullptr;  ///< In row-major order. A tap that counts as 0 is negative.
  float* weights = nullptr;
};

struct SampleRoutines {
  using Coordinates = std::array<const float*, SampleProblem::most_axes>;

  void (*locate)(const SampleProblem& problem, const Coordinates& coordinates,
                 const SampleTaps& taps) = nullptr;
  /// Samples one channel, whose pixels lie `step` apart.
  void (*gather)(const SampleTaps& taps, const float* channel, std::int32_t step,
                 float* output) = nullptr;
};
const SampleRoutines& sample_routines();

}  // namespace headrace::kernels::cpu
