#pragma once

#include "kernels/problems.hpp"

namespace headrace::kernels::cpu {

/// Moves between a few planes of `count` elements, which lie `stride` apart, and one array in which
/// they alternate, as the channels of pixels do.
struct Interleaving {
  static constexpr Index most_planes = 4;
  using Move = void (*)(const void* from, void* to, Index stride, Index count);

  Move join = nullptr;
  /// It writes the first plane last, so with a stride of 0 that one remains.
  Move split = nullptr;
};

using FindInterleaving = Interleaving (*)(Index planes, Index element_bytes);
/// For 2 to `most_planes` planes.
FindInterleaving interleaving_routines();

}  // namespace headrace::kernels::cpu
