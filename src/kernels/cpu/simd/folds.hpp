#pragma once

#include <cstdint>

#include "kernels/problems.hpp"

namespace headrace::kernels::cpu {

/// Rows that are reduced to one. A dense line is one column with a stride of 1.
struct FoldBlock {
  static constexpr Index most_columns = 1024;

  const void* data = nullptr;
  Index stride = 1, rows = 0, columns = 1;
};

/// The inner loops of one reduction in one type. A mean is only summed.
struct FoldRoutines {
  /// Floats add up in f64, and a mean of integers in 64 bits. All else stays in its own type.
  DType total_type{};
  /// Writes a total for each column, which with no rows is the identity. An extreme is NaN if an
  /// element is.
  void (*fold)(const FoldBlock& block, void* totals) = nullptr;
  /// For sums and products of 32 or 64 bits: adds each row to the totals, and writes them to the
  /// same place of `output`, after that or else before.
  void (*scan)(const FoldBlock& block, void* totals, bool exclusive, void* output) = nullptr;

  // These are for extremes. An element reaches a bar if it is at least as extreme, or is NaN.
  /// The first or the last row in which each column reaches its own extreme.
  void (*locate)(const FoldBlock& block, const void* extremes, bool last, Index* rows) = nullptr;
  /// Lists the places of the values that reach one bar, and says how many they are.
  Index (*collect)(const void* values, Index count, const void* bar,
                   std::uint32_t* places) = nullptr;
};
/// They are empty for f16 and bf16.
FoldRoutines fold_routines(ReduceOp op, DType dtype);

}  // namespace headrace::kernels::cpu
