#pragma once

// Operators that no kernel runs: the planner resolves them, or plans around them.

#include <memory>
#include <string>
#include <vector>

#include "graph/operands.hpp"
#include "graph/ops/attributes.hpp"
#include "headrace/value.hpp"

namespace headrace::ir {

/// An operator that stands for other nodes. The compiler gives it to a kernel or decomposes it.
/// graph/api/composite.hpp makes one from a struct of attributes.
struct Composite {
  class Definition {
   public:
    virtual ~Definition() = default;

    /// The type of each result, from however little is known of the operands.
    virtual std::vector<Type> infer(const Operands& operands) const = 0;
    /// Whether enough is known of the operands' types to decompose it.
    virtual bool is_ready(const Operands& operands) const = 0;
    virtual std::vector<Value> decompose(const std::vector<Value>& operands) const = 0;
    virtual bool equals(const Definition& other) const = 0;
    virtual std::string describe() const = 0;
  };

  std::shared_ptr<const Definition> definition;
  std::size_t shape_operands = 0;

  /// Whether the definition is ready, and the shape operands are constants.
  bool can_decompose(const Operands& operands) const;
  bool operator==(const Composite& other) const { return definition->equals(*other.definition); }
};

/// (node with several results): one of them.
struct Result {
  std::size_t index = 0;

  Type infer(const Operands& operands) const { return operands.results(0)[index]; }
  HEADRACE_ATTRIBUTES(Result, index);
};

/// (values...): has them as its results. A rewrite puts it in the place of a node with several
/// results, and the same sweep removes it again.
struct Tuple {
  static std::vector<Type> infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(Tuple);
};

/// (x, condition): x, as a branch reads it. Both branches lie in the one program, where their
/// weights are packed like any others. A guard hides the sizes of x until the condition is known to
/// be `taken_if`, so the other branch is never planned and cannot fail.
struct Guard {
  bool taken_if = true;

  static constexpr std::size_t shape_operands = 1;
  HEADRACE_ATTRIBUTES(Guard, taken_if);
};

/// (value if true, value if false, condition)
struct Choose {
  /// Why a branch could not be built. That is an error only if it is taken.
  std::string true_failure = {}, false_failure = {};

  static constexpr std::size_t shape_operands = 2;
  HEADRACE_ATTRIBUTES(Choose, true_failure, false_failure);
};

/// A state of a loop whose body is being built.
struct Parameter {
  HEADRACE_ATTRIBUTES(Parameter);
};

/// (states..., captures...): runs the body while the first state, a bool, is true. The body's
/// inputs are these operands. Its outputs are the next states, and then the values to collect.
/// Its results are the last states, and then the collected values along a new first axis.
struct While {
  std::shared_ptr<const Program> body;
  std::size_t states = 0;
  /// How many of the last values to collect are lists of any length, which are joined end to end.
  std::size_t joined = 0;
  bool prepared = false;  ///< Whether the body has been optimised.

  bool operator==(const While&) const = default;
};

/// What holds of a value that has either type.
Type either(const Type& a, const Type& b);
/// Only the element type and the rank.
Type without_sizes(const Type& type);

}  // namespace headrace::ir
