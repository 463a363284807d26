// Rotary embedding: one pass over each head.

#include <algorithm>

#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {

KernelPointer make_kernel(const RotationProblem& problem, std::size_t workers) {
  const Index count = problem.sizes[0] * problem.sizes[1] * problem.sizes[2];
  const auto run = [problem, rotate = row_routines().rotate_row](Range heads,
                                                                 void* const* operands) {
    const Index outer = quotient(heads.first, problem.sizes[2]), turned = 2 * problem.pairs;
    std::array<Index, 3> place{outer / problem.sizes[1], outer % problem.sizes[1],
                               heads.first - outer * problem.sizes[2]};
    const auto at = [&](Slot slot, const std::array<Index, 3>& strides) {
      return static_cast<const float*>(operands[slot]) + place[0] * strides[0] +
             place[1] * strides[1] + place[2] * strides[2];
    };
    for (Index head = heads.first; head < heads.end(); ++head) {
      const float* const from = at(RotationProblem::input, problem.input_strides);
      float* const to =
          static_cast<float*>(operands[RotationProblem::output]) + head * problem.depth;
      rotate(from, at(RotationProblem::cosines, problem.cosine_strides),
             at(RotationProblem::sines, problem.sine_strides), problem.pairs, problem.interleaved,
             to);
      std::copy(from + turned, from + problem.depth, to + turned);
      for (int axis = 2; axis >= 0 && ++place[axis] == problem.sizes[axis]; --axis) place[axis] = 0;
    }
  };
  return make_loop("rotation", count, count_tiles(count, 12 * problem.depth, tile_bytes, workers),
                   run);
}

}  // namespace headrace::kernels::cpu
