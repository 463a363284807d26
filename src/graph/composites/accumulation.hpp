#pragma once

// Running totals other than sums. graph/api/composite.hpp says what the members are for.

#include "graph/api/composite.hpp"

namespace headrace::compose {

/// Combines each element with all those before it on `axis`. The sizes must be known.
Value accumulate_along(Value x, Index axis, double neutral,
                       Value (*combine)(const Value&, const Value&));

/// (x, axis)
struct CumulativeProduct {
  bool exclusive = false, backwards = false;

  static constexpr std::size_t shape_operands = 1;
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(CumulativeProduct, exclusive, backwards);
};

}  // namespace headrace::compose
