#pragma once

// Operators that stand for other nodes. Each is a struct of attributes with these members:
//
//   HEADRACE_ATTRIBUTES(Name, members...);
//   Value decompose(const Values& in) const;
//       It may give `Values` instead. An operand that is left out is a null handle.
//   ir::Type infer(const ir::Operands& in) const;
//       It may give a type for each result instead, and must work with unknown ranks. By default
//       the result has the first operand's element type and rank.
//   bool is_ready(const ir::Operands& in) const;
//       Whether `decompose` knows enough. By default, that is when all operands' sizes are known.
//   std::size_t shape_operands;
//       The operands from this one on must be constants before it is decomposed. By default none.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "graph/api/compose.hpp"

namespace headrace::compose {

template <class Op>
class Definition final : public ir::Composite::Definition {
 public:
  explicit Definition(Op op) : op(std::move(op)) {}

  std::vector<ir::Type> infer(const ir::Operands& in) const override {
    if constexpr (requires { op.infer(in); }) {
      return {op.infer(in)};
    } else {
      return {ir::without_sizes(in[0])};
    }
  }
  bool is_ready(const ir::Operands& in) const override {
    if constexpr (requires { op.is_ready(in); }) {
      return op.is_ready(in);
    } else {
      return in.sized();
    }
  }
  Values decompose(const Values& in) const override { return {op.decompose(in)}; }
  bool equals(const ir::Composite::Definition& other) const override {
    const auto* same_kind = dynamic_cast<const Definition*>(&other);
    return same_kind != nullptr && same_kind->op == op;
  }
  std::string describe() const override { return ir::attribute_text(op); }

  const Op op;
};

template <class Op>
ir::Composite define(Op op) {
  std::size_t shape_operands = SIZE_MAX;
  if constexpr (requires { op.shape_operands; }) shape_operands = op.shape_operands;
  return {std::make_shared<Definition<Op>>(std::move(op)), shape_operands};
}

/// The node's operator if that is the composite `Op`, and otherwise null.
template <class Op>
const Op* composite_of(const ir::Node& node) {
  const auto* composite = node.as<ir::Composite>();
  const auto* found = composite != nullptr
                          ? dynamic_cast<const Definition<Op>*>(composite->definition.get())
                          : nullptr;
  return found != nullptr ? &found->op : nullptr;
}

/// Adds the operator as one node, which stays until the compiler deals with it. If it can be
/// decomposed already, that is tried and undone, so that wrong operands are reported now and its
/// results have all the sizes that can be known.
Values composite_results(const ir::Composite& op, const Values& operands);
template <class Op>
Value composite(Op op, const Values& operands) {
  return composite_results(define(std::move(op)), operands).front();
}

/// For a mere step of another operator: adds the decomposition, or a node if that has to wait.
Value written_out(const ir::Composite& op, const Values& operands);
template <class Op>
Value written_out(Op op, const Values& operands) {
  const ir::Composite defined = define(std::move(op));
  return written_out(defined, operands);
}

/// Calls `build` with handles to nodes of the builder's program, so that it can add more with the
/// public builder. `absent` and a null handle stand for each other. An error names the origin.
std::vector<ir::ValueId> with_values(ir::Builder& builder, std::span<const ir::ValueId> operands,
                                     const std::function<Values(const Values&)>& build);
/// Adds the nodes that the operator stands for, and gives its results.
std::vector<ir::ValueId> decompose(ir::Builder& builder, const ir::Composite& op,
                                   std::span<const ir::ValueId> operands);

}  // namespace headrace::compose
