#pragma once

// Operators that rearrange elements without computing on them.

#include <limits>

#include "graph/operands.hpp"
#include "graph/ops/attributes.hpp"

namespace headrace::ir {

/// What is known of `x` with axes added (`sign` 1) or removed (-1), if only the type of their list
/// is.
Type with_axes_changed(const Type& x, const Type& axes, Index sign);

/// (x): its sizes from axis `start` up to `end`, as i64. Both are clamped.
struct ShapeOf {
  Index start = 0, end = std::numeric_limits<Index>::max();

  std::span<const Index> select(const Indices& sizes) const;
  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(ShapeOf, start, end);
};

/// (x, sizes): one size may be -1, to be worked out.
struct Reshape {
  bool zero_copies = false;  ///< A size of 0 stands for the operand's size on that axis.

  static constexpr std::size_t shape_operands = 1;
  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(Reshape, zero_copies);
};

/// (x): a matrix, whose columns are the axes from `axis` on.
struct Flatten {
  Index axis = 1;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(Flatten, axis);
};

/// (x, optional axes): without axes, every axis of size 1 goes.
struct Squeeze {
  static constexpr std::size_t shape_operands = 1;
  static Type infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(Squeeze);
};

/// (x, axes of the result)
struct Unsqueeze {
  static constexpr std::size_t shape_operands = 1;
  static Type infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(Unsqueeze);
};

/// (x)
struct Transpose {
  Indices axes;  ///< The operand's axis for each of the result's. Empty reverses them.

  Indices permutation(Index rank) const;
  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(Transpose, axes);
};

/// (x, sizes): broadcasts both ways.
struct Expand {
  static constexpr std::size_t shape_operands = 1;
  static Type infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(Expand);
};

/// (x, starts, ends, optional axes, optional steps), with ONNX's rules.
struct Slice {
  struct Axis {
    Index axis = 0, start = 0, step = 1, count = 0;
  };

  /// What is taken from each axis that is named, if the operands that say so are constants.
  static std::optional<std::vector<Axis>> resolve(const Operands& operands);

  static constexpr std::size_t shape_operands = 1;
  static Type infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(Slice);
};

/// (x): spreads `axis` into [count, size], where window w has the elements from `w * stride` on,
/// `dilation` apart. They must all lie in x.
struct Unfold {
  Index axis = 0, count = 0, size = 1, stride = 1, dilation = 1;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(Unfold, axis, count, size, stride, dilation);
};

/// (x, total): x, checked to be as long on `axis` as the parts that are cut from it.
struct CheckParts {
  Index axis = 0;

  static constexpr std::size_t shape_operands = 1;
  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(CheckParts, axis);
};

/// (parts...)
struct Concat {
  Index axis = 0;
  /// A part that is empty along the axis may have any other sizes, and an empty one fewer axes.
  bool skips_empty = false;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(Concat, axis, skips_empty);
};

/// (x, fill value, amounts): the amounts before each axis, then those after. A negative one crops.
struct Pad {
  static constexpr std::size_t shape_operands = 2;
  static Type infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(Pad);
};

}  // namespace headrace::ir
