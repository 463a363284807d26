#pragma once

// The two halves of `if_else`, for the ONNX reader, which guards a branch's values before it reads
// it.

#include "graph/api/compose.hpp"

namespace headrace::compose {

/// Checks that it is one bool, and gives it rank 0.
Value as_condition(const Value& condition);

/// `x` for use in a branch. A constant needs no guard, and is given back.
Value guard(const Value& x, const Value& condition, bool taken_if);

/// A null value stands for a branch that has failed, for the reason in `op`.
Value choose(const ir::Choose& op, const Value& if_true, const Value& if_false,
             const Value& condition);

}  // namespace headrace::compose
