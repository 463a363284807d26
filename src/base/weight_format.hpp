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
    depthwise,   ///< Filters whose groups fit a vector.
    winograd_2,  ///< Filters transformed for output patches of 2 by 2,
    winograd_4,  ///< and of 4 by 4.
  };

  /// It differs from the weights' type in the graph only where f32 is kept in 16 bits.
  DType storage = DType::f32;
  Layout layout = Layout::plain;

  bool operator==(const WeightFormat&) const = default;
};

}  // namespace headrace
