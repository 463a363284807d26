#pragma once

// Operators that look elements up, or find them.

#include <optional>

#include "base/scalar_op.hpp"
#include "graph/operands.hpp"
#include "graph/ops/attributes.hpp"

namespace headrace::ir {

/// (data, indices): the indices' axes take the place of `axis`.
struct Gather {
  Index axis = 0;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(Gather, axis);
};

/// (data, indices) of one rank: each index replaces its own coordinate on `axis`.
struct GatherElements {
  Index axis = 0;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(GatherElements, axis);
};

/// (data, indices): the indices' last axis holds coordinates, which follow the shared batch axes.
struct GatherND {
  Index batch_axes = 0;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(GatherND, batch_axes);
};

/// (data, indices, updates): the data, with the updates in the places that a gather would read.
struct Scatter {
  std::optional<Index> axis;  ///< That of a `GatherElements`. Without one, it is a `GatherND`.
  std::optional<ScalarOp> combine = {};

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(Scatter, axis, combine);
};

/// (x, count): the i64 places on the last axis of its `count` least or greatest elements, in order.
/// Equal ones keep their order, and NaN is the greatest.
struct Sort {
  bool descending = false;

  static constexpr std::size_t shape_operands = 1;
  static Type infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(Sort, descending);
};

/// (logits, rules, seen): a `kernels::TokenChoiceProblem`, whose structs are rows of i32. `seen`
/// has no columns if nothing is penalised. Only a language model makes one.
struct ChooseToken {
  static Type infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(ChooseToken);
};

/// (bool x, the number of its true elements): their coordinates, as i64 [rank, count].
struct NonZero {
  static constexpr std::size_t shape_operands = 1;
  static Type infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(NonZero);
};

}  // namespace headrace::ir
