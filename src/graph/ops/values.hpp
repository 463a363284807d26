#pragma once

// Where values come from and where they go. Each operator is a struct of attributes with a type
// rule, `infer`, which gives a type or one for each result, and throws on operands that are sure to
// be wrong. `shape_operands`, where an operator has it, is the first of its operands whose values
// decide the result's shape.

#include <memory>

#include "base/blob.hpp"
#include "base/scalar_op.hpp"
#include "base/tile_function.hpp"
#include "base/weight_format.hpp"
#include "graph/operands.hpp"
#include "graph/ops/attributes.hpp"

namespace headrace::ir {

/// A placeholder or a variable: its value comes with the run.
struct Input {
  int index = 0;
  HEADRACE_ATTRIBUTES(Input, index);
};

/// Dense, row-major and immutable.
struct Constant {
  std::shared_ptr<const Blob> data;
  /// The 16-bit type that the elements were stored in, if folding has widened them.
  std::optional<DType> widened_from = {};
  bool operator==(const Constant&) const = default;
};

/// A constant in the form that one kernel family reads, so that nothing else can.
struct Packed {
  std::shared_ptr<const Blob> data;
  WeightFormat format;
  bool operator==(const Packed&) const = default;
};

/// (value, variable): the value, checked to fit the variable.
struct Assign {
  static Type infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(Assign);
};

/// One scalar operation over broadcast operands.
struct Elementwise {
  ScalarOp op{};
  DType target{};  ///< For a cast.
  /// A cast to or from a 16-bit float that is part of another operator, and so need not round.
  bool implicit = false;

  Type infer(const Operands& operands) const;
  bool operator==(const Elementwise&) const = default;
};

/// (x): its bits, as another type of the same size.
struct BitCast {
  DType target{};

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(BitCast, target);
};

/// (x): x, which folding does not pass. What is computed from a constant behind it is computed in
/// each run. Only the compiler makes one.
struct Opaque {
  static Type infer(const Operands& operands) { return operands[0]; }
  HEADRACE_ATTRIBUTES(Opaque);
};

/// (inputs...) of the sizes that the function was made for.
struct Call {
  std::shared_ptr<const TileFunction> function;
  Type result;

  Type infer(const Operands& /*operands*/) const { return result; }
  bool operator==(const Call&) const = default;
};

/// (start, limit, step)
struct Range {
  static constexpr std::size_t shape_operands = 0;
  static Type infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(Range);
};

}  // namespace headrace::ir
