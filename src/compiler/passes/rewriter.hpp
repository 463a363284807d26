#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <vector>

#include "graph/builder.hpp"

namespace headrace::compiler {

using ir::absent;
using ir::Index;
using ir::Indices;
using ir::ValueId;

/// Visits each node after its operands and offers it to a list of rules. A rule gives a value to
/// use in the node's place, or `absent`. The nodes that a rule adds are offered too, and a node
/// that loses its last user is dropped at once, so that a weight and its rewritten form barely
/// coexist.
class Rewriter {
 public:
  using Rule = std::function<ValueId(Rewriter&, ValueId)>;

  /// Which nodes have their types inferred again before the rules see them.
  enum class Infer {
    all,
    changed  ///< Those that are new, or whose operands are. It is enough after another sweep.
  };
  static void sweep(ir::Program& program, std::vector<Rule> rules, Infer infer);

  const ir::Program& program() const { return program_; }
  const ir::Node& operator[](ValueId id) const { return program_[id]; }
  /// Adds nodes that take the origin of `id`.
  ir::Builder builder(ValueId id) { return {program_, program_[id].origin}; }

  /// For a rule that found its pattern but not all its conditions: leaves the reason, a literal,
  /// for whoever inspects the plan. Gives `absent`.
  ValueId decline(ValueId id, std::string_view reason) {
    program_[id].unfused = reason;
    return absent;
  }

  /// How many operands and outputs refer to the value.
  int uses(ValueId id) const { return uses_[id]; }

  /// The value of `id` if it is a constant of one element that cannot raise the rank of `other`.
  std::optional<double> scalar_beside(ValueId id, ValueId other) const;

  /// Gives the first result of `match(a, b)` that is not `absent`, trying the node's two operands
  /// in both orders.
  template <class Match>
  ValueId either_order(ValueId id, const Match& match) const {
    const ValueId a = program_[id].operands[0];
    const ValueId b = program_[id].operands[1];
    const ValueId result = match(a, b);
    return result != absent ? result : match(b, a);
  }

 private:
  Rewriter(ir::Program& program, std::vector<Rule> rules);

  void adopt_new_nodes();
  ValueId current(ValueId id) const;
  void update(ValueId id);
  void visit(ValueId id);
  void drop(ValueId id);

  ir::Program& program_;
  std::vector<Rule> rules_;
  std::vector<int> uses_;
  std::vector<ValueId> replacement_;
  std::vector<bool> changed_;      // New, or with a new type.
  std::vector<ValueId> dropping_;  // Kept for its memory.
};

}  // namespace headrace::compiler
