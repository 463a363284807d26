#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "graph/program.hpp"

namespace headrace::ir {

/// Appends nodes to a program on behalf of one of the user's nodes. It is for the public builder's
/// own functions, for gradients and for the compiler. Importers use `Value`.
class Builder {
 public:
  Builder(Program& program, OriginPointer origin) : program_(program), origin_(std::move(origin)) {}

  const Program& program() const { return program_; }
  Program& program() { return program_; }
  const Origin& origin() const { return *origin_; }
  const OriginPointer& origin_pointer() const { return origin_; }
  const Type& type(ValueId id) const { return program_[id].type; }
  DType dtype(ValueId id) const { return program_[id].type.dtype; }
  /// Throws `unsupported`, naming the node, if the rank is not known.
  Index rank(ValueId id) const;

  /// Throws, naming the node, if the operands do not suit the operator.
  ValueId add(Op op, std::vector<ValueId> operands);
  /// Takes the type as it is given.
  ValueId add(Op op, std::vector<ValueId> operands, Type type);
  /// The same for any number of results.
  ValueId add_with_results(Op op, std::vector<ValueId> operands, std::vector<Type> results);
  /// The value of each result of a node.
  std::vector<ValueId> results_of(ValueId node);
  /// The reverse: a node that has these results.
  ValueId tuple(std::vector<ValueId> values);
  /// Adds a node with no operands.
  ValueId leaf(Op op, Type type);

  ValueId constant(Type type, std::shared_ptr<const Blob> data);
  /// An i64 list.
  ValueId integers(std::span<const Index> values);
  ValueId integers(std::initializer_list<Index> values) { return integers(std::span(values)); }
  /// A constant of rank 0. For an integer type the value must be in its range.
  ValueId scalar(DType dtype, double value);
  /// The same, with the element type of `like`. Beside a 16-bit float it keeps f32's digits.
  ValueId scalar_like(ValueId like, double value);

  ValueId apply(ScalarOp op, ValueId x) { return add(Elementwise{op}, {x}); }
  ValueId apply(ScalarOp op, ValueId x, ValueId y) { return add(Elementwise{op}, {x, y}); }
  ValueId select(ValueId condition, ValueId if_true, ValueId if_false);
  /// An implicit cast. Gives `x` itself if it has that type.
  ValueId cast(ValueId x, DType target);
  /// A new node with the value of `x`.
  ValueId identity(ValueId x);
  ValueId shape_of(ValueId x) { return add(ShapeOf{}, {x}); }
  ValueId reshape(ValueId x, std::span<const Index> sizes);
  /// The part of one axis from `start` up to `end`.
  ValueId slice(ValueId x, Index axis, Index start, Index end);
  /// Exchanges the last two axes.
  ValueId transpose_matrices(ValueId x);

  /// Throws `invalid_argument`, naming the node.
  [[noreturn]] void refuse(const std::string& why) const;

 private:
  Program& program_;
  OriginPointer origin_;
};

}  // namespace headrace::ir
