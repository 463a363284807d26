#pragma once

// Operators on images that only the compiler makes, for static shapes and a target with their
// kernels.

#include "graph/ops/linear.hpp"

namespace headrace::ir {

/// (x, then for each of `axes` its starts and its optional weights). Output i of an axis is the sum
/// of `weights[i, t]` times input `starts[i] + t`, where the inputs beyond an end repeat it. Each
/// window holds at least one input. With weights x is f32 or u8, and without, it is only moved.
struct Resample {
  static constexpr std::size_t shape_operands = 1;

  Indices axes;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(Resample, axes);
};

/// (f32 x [batch, channels, spatial...], then coordinates [batch, points] on each spatial axis): a
/// `kernels::SampleProblem`, which gives [batch, channels, points].
struct Sample {
  Index taps = 1;
  bool zero_outside = false, reflects = false, corners_aligned = false;

  static Type infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(Sample, taps, zero_outside, reflects, corners_aligned);
};

/// (f32 x [batch, channels, spatial...]): a `kernels::PoolIndicesProblem`.
struct PoolIndices {
  Pool pool;
  bool column_major = false;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(PoolIndices, pool, column_major);
};

/// (f32 columns [batch, channels, taps, windows]): a `kernels::FoldProblem`, which gives
/// [batch, channels, image...].
struct Fold {
  Window window;
  Indices image, block;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(Fold, window, image, block);
};

}  // namespace headrace::ir
