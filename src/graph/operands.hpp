#pragma once

#include <optional>
#include <span>

#include "graph/type.hpp"

namespace headrace::ir {

class Program;

/// A node of a program, and its value. A node with several results is read through `Result` nodes.
using ValueId = int;
/// Stands for an optional operand that is left out.
constexpr ValueId absent = -1;

/// A node's operands, as its type rule sees them.
class Operands {
 public:
  Operands(const Program& program, std::span<const ValueId> ids) : program_(program), ids_(ids) {}

  std::size_t size() const { return ids_.size(); }
  bool has(std::size_t index) const { return index < ids_.size() && ids_[index] != absent; }
  const Type& operator[](std::size_t index) const;

  /// Whether every operand's rank is known.
  bool ranked() const;
  /// Whether every operand's sizes are known.
  bool sized() const;
  bool is_constant(std::size_t index) const;
  /// Of an operand that has several results.
  const std::vector<Type>& results(std::size_t index) const;
  /// The elements of an integer operand of rank 0 or 1, if it is a constant.
  std::optional<Indices> integers(std::size_t index) const;
  /// The value of an operand with one element, if it is a constant.
  std::optional<double> scalar(std::size_t index) const;

  /// Throws unless the operands from `first` up to `end` have one element type, which it returns.
  DType common_dtype(std::size_t first, std::size_t end) const;
  /// Throws unless the first operand is floating-point.
  void require_floating() const;
  /// Throws if the first operand is bool.
  void require_number() const;

 private:
  const Program& program_;
  std::span<const ValueId> ids_;
};

}  // namespace headrace::ir
