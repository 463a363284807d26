#pragma once

#include <cstdint>

#include "headrace/dtype.hpp"

namespace headrace {

/// How the weights of a matmul or a convolution lie in memory. It travels with a packed constant
/// and with the problems that read it, so the kernel that packs and the one that reads agree.
struct WeightFormat {
  enum class Layout : std::uint8_t {
    plain,          ///< As in the graph: not packed.
    outputs_first,  ///< A matrix as [n, k], and filters as [outputs, height, width, inputs].
    taps_first,     ///< Filters as [height, width, inputs, outputs].
    // The CPU's own. They depend on the width of its vectors.
    panels,      ///< The columns of a GEMM's right-hand matrix, in strips.
    pairs,       ///< Panels with two bf16 along the depth in each lane. The input is rounded too.
    quads,       ///< Panels with four signed bytes in each lane, then a `QuadTrailer`.
    blocks,      ///< Panels of codes, with a scale for each block of a column.
    depthwise,   ///< Filters whose groups fit a vector.
    planes,      ///< Filters as they lie, in f32, for groups with few outputs.
    winograd_2,  ///< Filters transformed for output patches of 2 by 2,
    winograd_4,  ///< and of 4 by 4.
    winograd_pairs,  ///< As `winograd_2`, with each position's matrix in `pairs`.
  };

  struct Blocks {
    int bits = 0;               ///< Of a code: 2, 4 or 8.
    int length = 0;             ///< A power of two, from 16 to 256.
    bool zero_points = false;   ///< Whether each block has its own. If not, it is 2^(bits - 1).
    bool rounds_input = false;  ///< Whether each block of the input is rounded to 8 bits.

    bool operator==(const Blocks&) const = default;
  };

  /// The type of the packed elements, or for `blocks` of their scales. With `winograd_2` and
  /// `winograd_4`, 16 bits hold the filters' own taps, which are transformed as they are used.
  DType storage = DType::f32;
  Layout layout = Layout::plain;
  Blocks blocks = {};

  bool operator==(const WeightFormat&) const = default;
};

}  // namespace headrace
