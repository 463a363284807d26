// Rotary embedding: one pass over each head.

#include <algorithm>

#include "kernels/cpu/cursor.hpp"
#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {

KernelPointer make_kernel(const RotationProblem& problem, std::size_t workers) {
  const LoopNest nest{problem.shape,
                      {problem.input_strides, problem.cosine_strides, problem.sine_strides}};
  const Index count = product(nest.shape), turned = 2 * problem.pairs;
  const auto rotate = row_routines().rotate_row;
  const auto run = [=](Range heads, void* const* operands) {
    const auto floats = [&](Slot slot) { return static_cast<float*>(operands[slot]); };
    Cursor cursor(nest, nest.shape.size(), heads.first);
    for (Index head = heads.first; head < heads.end(); ++head, cursor.advance()) {
      const float* const from = floats(RotationProblem::input) + cursor.offset(0);
      float* const to = floats(RotationProblem::output) + head * problem.depth;
      rotate(from, floats(RotationProblem::cosines) + cursor.offset(1),
             floats(RotationProblem::sines) + cursor.offset(2), problem.pairs, problem.interleaved,
             to);
      std::copy(from + turned, from + problem.depth, to + turned);
    }
  };
  return make_loop("rotation", count, count_tiles(count, 12 * problem.depth, tile_bytes, workers),
                   run);
}

}  // namespace headrace::kernels::cpu
