#pragma once

#include <optional>
#include <span>

#include "graph/type.hpp"

namespace headrace::compiler {

using ir::Index;
using ir::Indices;

/// The axes of a tensor from the outermost in memory to the innermost.
using AxisOrder = Indices;

AxisOrder row_major(Index rank);
/// [batch, spatial..., channels] for a tensor whose axes are [batch, channels, spatial...].
AxisOrder channels_last(Index rank);

/// A value as it lies in a block of memory. Transposes, slices, broadcasts and most reshapes only
/// make a new view, and a layout is nothing but a view's strides.
struct View {
  int block = -1;  ///< Negative for an operand that is left out.
  DType dtype{};
  Index offset = 0;  ///< In elements, like the strides.
  Indices sizes, strides;

  static View dense(int block, const ir::Type& type, const AxisOrder& order);
  /// Row-major.
  static View dense(int block, DType dtype, std::span<const Index> sizes);

  Index rank() const { return std::ssize(sizes); }
  Index element_count() const { return ir::product(sizes); }
  /// Of its elements, with those that a broadcast repeats counted once.
  std::size_t distinct_bytes() const;
  bool is_dense(const AxisOrder& order) const;
  bool is_row_major() const;
  bool repeats_elements() const;
  /// The order that its strides suggest.
  AxisOrder order() const;

  View transposed(std::span<const Index> axes) const;
  View broadcast(std::span<const Index> target) const;
  View sliced(Index axis, Index start, Index count, Index step = 1) const;
  /// With a new axis of size 1.
  View unsqueezed(Index axis) const;
  /// Nothing if the elements would have to move.
  std::optional<View> reshaped(std::span<const Index> target) const;
};

}  // namespace headrace::compiler
