#pragma once

// The GEMM that matmul, convolution and attention are built on. Its blocking and prefetching are
// the same for every format of weights, which only picks a `MicroKernel` and says what a step of
// the depth is.

#include "kernels/cpu/copy.hpp"
#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {

/// The packed form of a [k, n] matrix: panels of `width` columns, each row-major. The last panel
/// may be narrower, and is padded with zeros to a whole number of vectors. Here k counts steps.
struct Panels {
  Index k = 0, n = 0, width = 1, lanes = 1;
  Index unit = sizeof(float);  ///< The bytes of one step of a column, which the offsets count in.

  Index count() const { return divide_up(n, width); }
  Range columns(Index panel) const { return fixed_part(n, width, panel); }
  /// The lanes are a power of two.
  Index stride(Index panel) const { return (columns(panel).count + lanes - 1) & -lanes; }
  Index offset(Index panel, Index row) const { return panel * width * k + row * stride(panel); }
  Index size() const { return k * round_up(n, lanes); }
  Index bytes() const { return size() * unit; }
  /// Where a panel's `SafeSteps` start, among those of the matrix.
  Index safe_steps_before(Index panel) const { return panel * divide_up(k, SafeSteps::count); }
  const char* at(const void* matrix, Index offset) const {
    return static_cast<const char*>(matrix) + offset * unit;
  }
};

/// Some rows of A, times some panels of a packed B, over some range of the depth.
struct PackedGemm {
  const void* const* a = nullptr;  ///< [segment, row], as in `MicroGemm`.
  Index rows = 0, segments = 1, depth = 0;
  const void* b = nullptr;  ///< The whole matrix.
  Panels layout;
  Range panels;
  Index first_k = 0;
  Destination destination;  ///< Of the first of these rows, in column 0 of the whole matrix.

  /// True if B is expected in cache. If not, it streams from memory: each panel meets a band of
  /// `band_strips` strips, and each of those fetches its share of the next panel.
  bool resident = false;
  Index strips_before = 0, band_strips = 1;
  const void* following = nullptr;  ///< The panel that this thread needs after these, if known.
  Index all_rows = rows;  ///< Of the launch. How it was cut must not change how a row is summed.
  /// For bytes, in the place of `destination`: its row 0 is the first of these rows.
  const IntegerDestination* integers = nullptr;
  Index first_column = 0;           ///< Of the matrix, in `integers`.
  const SafeSteps* safe = nullptr;  ///< Of the whole matrix, if the micro-kernel wants them.
};

struct MatrixView {
  const float* data = nullptr;
  Steps steps;

  MatrixView at(Index row, Index column) const {
    return {data + row * steps.row + column * steps.column, steps};
  }
};

/// The destination that an epilogue describes, given the launch's optional operands.
Destination make_destination(const Epilogue& epilogue, const void* bias, const void* residual,
                             void* output, Index stride);

/// The same for a launch whose operands are the `GemmSlots`, and whose output has `n` columns.
inline Destination destination_of(const Epilogue& epilogue, Index n, void* const* operands) {
  return make_destination(epilogue, operands[GemmSlots::bias], operands[GemmSlots::residual],
                          operands[GemmSlots::output], n);
}

/// The destination for one of several ranges of the depth, which add up in the output.
Destination for_partial_sum(Destination destination, bool first, bool last);

class Gemm {
 public:
  /// A step of the depth.
  struct Step {
    Index terms = 1;
    Index a_bytes = sizeof(float), b_bytes = sizeof(float);  ///< In a row, and in a column.
    Index work = 1;  ///< The multiply-adds of f32 that take as long.
  };

  enum class Use : std::uint8_t { row, matrix, pointwise, direct };

  Gemm() = default;
  explicit Gemm(const WeightFormat& format);

  const GemmRoutines& routines() const { return *routines_; }
  const MicroKernel& kernel() const { return *kernel_; }
  const Step& step() const { return step_; }
  const BlockCopier& copier() const { return copier_; }

  /// The name, for plans and profiles, of a kernel that uses this GEMM in that way.
  std::string_view name(Use use) const;

  /// The multiply-adds of f32 that a tile has time for.
  Index tile_limit() const;

  Panels layout(Index steps, Index n) const;

  /// Writes `rows` of one f32 panel from `matrix`, which starts at that panel's first column.
  void pack(MatrixView matrix, Index rows, Index columns, float* packed) const;

  void multiply(const PackedGemm& gemm) const;

  /// Applies an activation other than `clip` to outputs that were stored without it.
  void activate_late(Destination destination, Index rows, Index columns) const {
    if (traits_of(destination.activation).is_clamp) return;
    destination.bias = destination.addend = nullptr;
    routines_->finish(destination.data, destination.stride, rows, columns, destination);
  }

  /// Multiplies strided f32 matrices. Uses the scratch slots `pointers`, `left` and `right`.
  void multiply(MatrixView a, MatrixView b, Index m, Index k, Index n,
                const Destination& destination) const;

 private:
  void multiply_expanded(const PackedGemm& gemm) const;
  bool multiply_by_dots(MatrixView a, MatrixView b, Index m, Index k, Index n,
                        const Destination& destination) const;

  const GemmRoutines* routines_ = &gemm_routines();
  WeightFormat format_;
  const MicroKernel* kernel_ = &routines_->floats;
  Step step_;
  BlockCopier copier_;
};

}  // namespace headrace::kernels::cpu
