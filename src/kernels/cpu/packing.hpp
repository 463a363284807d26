#pragma once

// Puts both factors of a GEMM into the forms that the micro-kernels read.

#include "kernels/cpu/gemm.hpp"
#include "kernels/cpu/prologue.hpp"
#include "kernels/loop_nest.hpp"

namespace headrace::kernels::cpu {

/// Weights as the right-hand matrices of some GEMMs. The terms of a column go by tap and then by
/// channel, in runs that are each padded to whole steps.
struct WeightMatrices {
  DType dtype{};
  Index groups = 1, n = 0;
  Index channels = 0, taps = 1, run_taps = 1;
  Index column_stride = 0, channel_stride = 0;  ///< In the given weights, whose taps adjoin.

  Index run_steps(const Gemm& gemm) const {
    return divide_up(channels * run_taps, gemm.step().terms);
  }
  Panels layout(const Gemm& gemm) const {
    return gemm.layout(taps / run_taps * run_steps(gemm), n);
  }
};

/// What follows the panels of all groups in `quads`, as offsets in bytes.
struct QuadTrailer {
  QuadTrailer(const Gemm& gemm, const WeightMatrices& weights);

  Index safe_steps(Index group) const { return first_safe + group * group_bytes; }

  Index column_sums;              ///< An i32 for each column of each group.
  Index first_safe, group_bytes;  ///< The `SafeSteps`, which most micro-kernels do without.
};

/// For `pairs`, `quads`, and `panels` of 16 bits. It packs the panels that start in `columns`.
KernelPointer make_narrow_packer(const WeightMatrices& weights, const WeightFormat& format,
                                 Range columns, std::size_t workers);

/// Takes f32 rows of A, each of `length`, through the micro-kernel's `prepare`. They come out
/// dense, in whole steps. `rows` has the strides of one operand.
Prologue make_input_prologue(const WeightFormat& format, const LoopNest& rows, Index length,
                             std::size_t workers);

/// Whether bf16 products would beat f32, for a matrix of this depth and width.
bool gains_from_bf16(Index k, Index n);

}  // namespace headrace::kernels::cpu
