#pragma once

#include <span>
#include <vector>

#include "graph/api/compose.hpp"

namespace headrace::onnx {

/// Any sequence of tensors, as two lists. What reads it is planned once `shapes` is known.
struct PackedSequence {
  Value elements;  ///< Of all the tensors, end to end.
  Value shapes;    ///< For each tensor its rank and then its sizes, as i64.

  /// At least one.
  static PackedSequence of(const compose::Values& tensors);
  /// The parts of `x` between the `bounds` on an axis. Those that are `unstacked` lack the axis.
  static PackedSequence cut(const Value& x, const Value& bounds, ir::Index axis, bool unstacked);

  PackedSequence followed_by(const PackedSequence& more) const;
  Value length() const;
  Value at(const Value& position) const;
  /// With `tensor` in front of that position. For a null handle, without the one that is there.
  PackedSequence spliced(const Value& position, const Value& tensor) const;
  Value concatenated(ir::Index axis, bool new_axis) const;
};

/// The shapes in the list of that name. They must account for exactly that many elements.
std::vector<Shape> unpack_shapes(std::span<const ir::Index> shapes, ir::Index elements);

/// Counts a negative position from the end. With `may_be_end`, it may be `length`.
ir::Index checked_position(ir::Index position, ir::Index length, bool may_be_end = false);

}  // namespace headrace::onnx
