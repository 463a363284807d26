#pragma once

// Operators that lead from windows back to the places of an image. graph/api/composite.hpp says
// what the members are for.

#include "graph/api/composite.hpp"

namespace headrace::compose {

/// (x, its maxima): where in all of x the maximum of each window lies.
struct MaxPoolIndices {
  ir::Pool op;
  bool column_major = false;

  static ir::Type infer(const ir::Operands& in) { return {DType::i64, in[1].sizes, in[1].ranked}; }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(MaxPoolIndices, op, column_major);
};

/// (columns, sizes of the image, sizes of a block): adds each tap to the place that it was read
/// from.
struct Col2Im {
  ir::Window window;

  static constexpr std::size_t shape_operands = 1;
  static ir::Type infer(const ir::Operands& in) {
    return ir::with_axes_changed(ir::Type::of_rank(in[0].dtype, 2), in[1], 1);
  }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(Col2Im, window);

  /// Checks the operands, and gives the columns as [batch, channels, block..., windows...].
  Value split_columns(const Values& in) const;
};

}  // namespace headrace::compose
