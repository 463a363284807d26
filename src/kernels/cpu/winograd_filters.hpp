#pragma once

// The packed filters of Winograd's algorithm. Each position of the transform has an [input channel,
// output channel] matrix, in f32 or in pairs of bf16. Filters that came in 16 bits would grow 3.6
// or 8 times that way, so they keep their taps, and a position's matrix is made as it is used.

#include "kernels/cpu/convolution.hpp"

namespace headrace::kernels::cpu {

class WinogradFilters {
 public:
  static constexpr Index taps = 9, most_positions = 36;

  explicit WinogradFilters(const FilterProblem& filter);

  bool keeps_taps() const { return is_half(format_.storage) && !in_pairs(); }
  bool in_pairs() const { return format_.layout == WeightFormat::Layout::winograd_pairs; }

  std::size_t packed_bytes() const;
  KernelPointer make_packer(std::size_t workers) const;
  /// From kept taps to what f32 filters are packed as. Its operands are the `PackSlots`.
  KernelPointer make_transform(std::size_t workers) const;

  /// For kept taps: runs the GEMMs of one row of positions, which read the same taps. `product` is
  /// the first of them, but for its `b`, the start of the packed filters. The others' inputs and
  /// sums lie so many floats further each. It uses the scratch slots `left` and `right`.
  void multiply_row(Index row, const PackedGemm& product, Index input_stride,
                    Index sum_stride) const;
  /// Writes some input channels of a panel as [tap, channel, column]. Uses the scratch slot `left`.
  void restore(const void* packed, Index panel, Range channels, float* to) const;

  Index size, positions;
  WinogradRoutines routines;
  Gemm gemm;      ///< For a position's matrix.
  Panels layout;  ///< Of that in f32, where a step is an input channel.

 private:
  // Kept taps lie as a direct convolution's do.
  Panels kept() const { return {taps * layout.k, layout.n, layout.width, layout.lanes, 2}; }
  const std::uint16_t* kept_at(const void* packed, Index panel, Index tap, Index channel) const {
    return static_cast<const std::uint16_t*>(packed) +
           kept().offset(panel, tap * layout.k + channel);
  }
  void transform_row(const void* packed, Index row, Index panel, Range channels, float* to,
                     Index position_stride) const;
  void pack_block(const void* filters, Index panel, Range channels, void* packed) const;

  DType given_;
  WeightFormat format_;
};

}  // namespace headrace::kernels::cpu
