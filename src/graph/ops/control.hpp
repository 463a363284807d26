#pragma once

// Operators that no kernel runs: the planner resolves them, or plans around them.

#include <functional>
#include <memory>
#include <string>

#include "graph/operands.hpp"

namespace headrace::ir {

class Builder;

/// (sized..., known...): stands for nodes that can be written only once the sizes of the first
/// operands and the values of the others are known.
struct Deferred {
  using Expand = std::function<ValueId(Builder&, std::span<const ValueId> operands)>;

  std::shared_ptr<const Expand> expand;
  std::size_t shape_operands = 0;

  bool operator==(const Deferred&) const = default;
};

/// (x, condition): x, as a branch reads it. Both branches lie in the one program, where their
/// weights are packed like any others. A guard hides the sizes of x until the condition is known to
/// be `taken_if`, so the other branch is never planned and cannot fail.
struct Guard {
  bool taken_if = true;

  static constexpr std::size_t shape_operands = 1;
  bool operator==(const Guard&) const = default;
};

/// (value if true, value if false, condition)
struct Choose {
  /// Why a branch could not be built. That is an error only if it is taken.
  std::string true_failure = {}, false_failure = {};

  static constexpr std::size_t shape_operands = 2;
  bool operator==(const Choose&) const = default;
};

/// A bool that is true where the program is optimised for the CPU. It chooses between an operator
/// that only the CPU has a kernel for, and the same written out.
struct TunedForCpu {
  bool operator==(const TunedForCpu&) const = default;
};

/// A state of a loop whose body is being built.
struct Parameter {
  bool operator==(const Parameter&) const = default;
};

/// (states..., captures...): runs the body while the first state, a bool, is true. The body's
/// inputs are these operands. Its outputs are the next states, and then the values to collect.
struct While {
  std::shared_ptr<const Program> body;
  std::size_t states = 0;
  bool prepared = false;  ///< Whether the body has been optimised.

  bool operator==(const While&) const = default;
};

/// (loop): a last state, or the values of one of the body's other outputs along a new first axis.
struct LoopResult {
  std::size_t index = 0;

  bool operator==(const LoopResult&) const = default;
};

/// What holds of a value that has either type.
Type either(const Type& a, const Type& b);
/// Only the element type and the rank.
Type without_sizes(const Type& type);

}  // namespace headrace::ir
