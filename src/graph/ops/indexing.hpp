#pragma once

// Operators that look elements up, or find them.

#include <optional>

#include "base/scalar_op.hpp"
#include "graph/operands.hpp"

namespace headrace::ir {

/// (data, indices): the indices' axes take the place of `axis`.
struct Gather {
  Index axis = 0;

  Type infer(const Operands& operands) const;
  bool operator==(const Gather&) const = default;
};

/// (data, indices) of one rank: each index replaces its own coordinate on `axis`.
struct GatherElements {
  Index axis = 0;

  Type infer(const Operands& operands) const;
  bool operator==(const GatherElements&) const = default;
};

/// (data, indices): the indices' last axis holds coordinates, which follow the shared batch axes.
struct GatherND {
  Index batch_axes = 0;

  Type infer(const Operands& operands) const;
  bool operator==(const GatherND&) const = default;
};

/// (data, indices, updates): the data, with the updates in the places that a gather would read.
struct Scatter {
  std::optional<Index> axis;  ///< That of a `GatherElements`. Without one, it is a `GatherND`.
  std::optional<ScalarOp> combine = {};

  Type infer(const Operands& operands) const;
  bool operator==(const Scatter&) const = default;
};

/// (x, count): the i64 places on the last axis of its `count` least or greatest elements, in order.
/// Equal ones keep their order, and NaN is the greatest.
struct Sort {
  bool descending = false;

  static constexpr std::size_t shape_operands = 1;
  static Type infer(const Operands& operands);
  bool operator==(const Sort&) const = default;
};

/// (bool x, the number of its true elements): their coordinates, as i64 [rank, count].
struct NonZero {
  static constexpr std::size_t shape_operands = 1;
  static Type infer(const Operands& operands);
  bool operator==(const NonZero&) const = default;
};

}  // namespace headrace::ir
