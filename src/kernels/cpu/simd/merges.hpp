#pragma once

// Inner loops that make each value from a few taps, with neighbouring values in the lanes.
// Resizing, separable pooling, sampling and planar convolution are built on them.

#include <cstdint>

#include "kernels/problems.hpp"

namespace headrace::kernels::cpu {

/// What becomes of the taps. `pick` moves the bits of its only one.
enum class Merge : std::uint8_t { pick, weigh, sum, max };

/// Rows of one length that are merged element by element.
struct RowTaps {
  Merge merge{};
  const void* const* rows = nullptr;
  Index count = 0;  ///< Only `weigh` may have none.
  /// For `weigh`: one for each row, and what the sums start from, which is `addend` if it is there.
  /// That may be the output itself if the length is a whole number of vectors.
  const float* weights = nullptr;
  float offset = -0.0F;
  const float* addend = nullptr;
  float divisor = 1;  ///< For `sum`.
};

/// Lines that are each merged along their length, in pieces. A piece is a pixel, or where pixels
/// are narrower than a vector, a vector of outputs. The last vector ends where the output does.
struct LineTaps {
  Merge merge{};
  const float* const* lines = nullptr;
  Index line_count = 0;
  const float* line_divisors = nullptr;
  Index taps = 1, step = 0;
  const std::int32_t* starts = nullptr;  ///< Where in a line each piece has its first tap.
  /// [piece, tap] for `weigh`, and a divisor for each piece for `sum`. A vector has one in each
  /// lane.
  const float* factors = nullptr;
  Index pixel = 1;  ///< Its elements.
  /// For vectors: how far from the start each lane's first tap lies. All are within `reach`
  /// vectors, which are read whole. With a reach of 0 the lanes are gathered.
  const std::int32_t* offsets = nullptr;
  Index reach = 0;
  float* const* outputs = nullptr;  ///< One for each line.
  Index length = 0;
};

struct MergeRoutines {
  using Rows = void (*)(const RowTaps& taps, Index length, float* output);

  Rows float_rows = nullptr, byte_rows = nullptr;
  void (*pixels)(const LineTaps& taps) = nullptr;
  void (*vectors)(const LineTaps& taps) = nullptr;
  /// Rounds with ties to even, and clamps.
  void (*to_bytes)(const float* from, Index count, std::uint8_t* to) = nullptr;
  void (*add_to)(const float* from, Index count, float* sums) = nullptr;
  /// Offers `from[i * stride]` as tap number `tap` to each window, whose `winners[i]` is negative
  /// until it has had one. The first NaN wins, or else the first of the greatest.
  void (*offer_tap)(const float* from, std::int32_t stride, Index count, std::int32_t tap,
                    float* maxima, std::int32_t* winners) = nullptr;
};
const MergeRoutines& merge_routines();

}  // namespace headrace::kernels::cpu
