// Block-quantised weights as a GPU reads them, for a device that cannot run its own kernels for
// them. The CPU's plans pack their weights instead, so these loops are plain.

#include <cmath>

#include "kernels/cpu/gemm.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

// What decoding one weight costs, in the unit of `tile_bytes`.
constexpr Index unpacked_weight_cost = 16;

class UnpackedBlocks {
 public:
  UnpackedBlocks(const WeightFormat& format, Index k, const BlockRowsProblem::Matrix& slots,
                 void* const* operands)
      : format_(format),
        blocks_(divide_up(k, Index{format.blocks.length})),
        codes_(static_cast<const std::uint8_t*>(operands[slots.codes])),
        zero_points_(static_cast<const std::uint8_t*>(operands[slots.zero_points])),
        scales_(operands[slots.scales]) {}

  float at(Index depth, Index column) const {
    const int bits = format_.blocks.bits;
    const Index block = column * blocks_ + depth / format_.blocks.length;
    const Index place = (column * blocks_ * format_.blocks.length + depth) * bits;
    const int code = codes_[place / 8] >> place % 8 & ((1 << bits) - 1);
    const int zero = format_.blocks.zero_points ? zero_points_[block] : 1 << (bits - 1);
    const float scale = format_.storage == DType::f32
                            ? static_cast<const float*>(scales_)[block]
                            : static_cast<float>(static_cast<const Float16*>(scales_)[block]);
    return static_cast<float>(code - zero) * scale;
  }

 private:
  WeightFormat format_;
  Index blocks_;
  const std::uint8_t *codes_, *zero_points_;
  const void* scales_;
};

float sum_block_row(const BlockRowsProblem& problem, const BlockRowsProblem::Matrix& slots,
                    Index row, Index column, void* const* operands) {
  const UnpackedBlocks weights(problem.format, problem.k, slots, operands);
  const float* const x =
      static_cast<const float*>(operands[GemmSlots::input]) + row * problem.row_stride;
  const auto* const gains = static_cast<const float*>(operands[BlockRowsProblem::norm_scale]);
  double sum = 0, squares = 0;
  for (Index depth = 0; depth < problem.k; ++depth) {
    const double term = x[depth];
    sum += term * (gains != nullptr ? gains[depth] : 1) * weights.at(depth, column);
    squares += term * term;
  }
  if (problem.epsilon)
    sum /= std::sqrt(squares / static_cast<double>(problem.k) + *problem.epsilon);
  return static_cast<float>(sum);
}

}  // namespace

KernelPointer make_kernel(const WidenBlocksProblem& problem, std::size_t workers) {
  using Slots = WidenBlocksProblem;
  const Index depth = round_up(problem.k, Index{problem.format.blocks.length});
  const Index count = problem.n * depth;
  return make_loop(
      "widen blocks", count, count_tiles(count, unpacked_weight_cost, tile_bytes, workers),
      [=](Range items, void* const* operands) {
        const UnpackedBlocks weights(problem.format, problem.k,
                                     {Slots::codes, Slots::scales, Slots::zero_points}, operands);
        auto* const widened = static_cast<float*>(operands[Slots::widened]);
        for (Index item = items.first; item < items.end(); ++item)
          widened[item] = weights.at(item % depth, item / depth);
      });
}

KernelPointer make_kernel(const BlockRowsProblem& problem, std::size_t workers) {
  const Index count = problem.m * problem.n;
  const Index cost = (problem.gated ? 2 : 1) * problem.k * unpacked_weight_cost;
  const auto multiply = [problem](Range items, void* const* operands) {
    const Destination all = destination_of(problem.epilogue, problem.n, operands);
    for (Index item = items.first; item < items.end(); ++item) {
      const Index row = item / problem.n, column = item % problem.n;
      const Destination to = all.at(row, column);
      const float sum = sum_block_row(problem, BlockRowsProblem::weights, row, column, operands);
      gemm_routines().finish(&sum, 1, 1, 1, to);
      if (problem.gated)
        *to.data *= sum_block_row(problem, BlockRowsProblem::gated_weights, row, column, operands);
    }
  };
  return make_loop("block rows", count, count_tiles(count, cost, tile_bytes, workers), multiply);
}

}  // namespace headrace::kernels::cpu
