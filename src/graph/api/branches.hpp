#pragma once

// Control flow for the ONNX reader: the two halves of `if_else`, since it guards a branch's values
// before it reads the branch, and a loop that can grow a sequence.

#include "graph/api/compose.hpp"
#include "headrace/control_flow.hpp"

namespace headrace::compose {

/// Checks that it is one bool, and gives it rank 0.
Value as_condition(const Value& condition);

/// `x` for use in a branch. A constant needs no guard, and is given back.
Value guard(const Value& x, const Value& condition, bool taken_if);

/// A null value stands for a branch that has failed, for the reason in `op`.
Value choose(const ir::Choose& op, const Value& if_true, const Value& if_false,
             const Value& condition);

struct JoiningStep : LoopStep {
  Values joined = {};  ///< Lists, whose lengths may change from step to step.
};

/// As `loop`. Behind the collected values it gives each list of all the steps, end to end.
LoopResults joining_loop(const Operand& count, const Values& initial,
                         const std::function<JoiningStep(const Value&, const Values&)>& body);

}  // namespace headrace::compose
