#pragma once

// Operators that look elements up, or find them.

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

/// (bool x, the number of its true elements): their coordinates, as i64 [rank, count].
struct NonZero {
  static constexpr std::size_t shape_operands = 1;
  static Type infer(const Operands& operands);
  bool operator==(const NonZero&) const = default;
};

}  // namespace headrace::ir
