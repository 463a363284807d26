#pragma once

#include <initializer_list>
#include <mutex>
#include <string_view>

#include "base/locks.hpp"
#include "graph/graph_state.hpp"
#include "headrace/ops.hpp"

namespace headrace::detail {

/// One call of a builder function. It holds the graph's lock while the nodes are added.
class NewNode : private std::unique_lock<RecursiveMutex>, public ir::Builder {
 public:
  /// `anchor` gives the graph, and the type for operands that are numbers.
  NewNode(std::string_view op, const Value& anchor);
  /// The anchor is the first operand that is a value.
  NewNode(std::string_view op, std::initializer_list<const Operand*> operands);

  ir::ValueId operand(const Operand& operand);
  /// `absent` for a null handle.
  ir::ValueId optional(const Value& value) { return value ? operand(value) : ir::absent; }
  std::vector<ir::ValueId> optional(const std::vector<Value>& values);
  ir::ValueId anchor() const { return anchor_; }

  Value result(ir::ValueId id) { return state_.value(id); }
  Value result(ir::Op op, std::vector<ir::ValueId> operands) {
    return result(add(std::move(op), std::move(operands)));
  }
  /// Of a node with any number of results.
  std::vector<Value> results(ir::ValueId node);

 private:
  GraphState& state_;
  const ir::ValueId anchor_;
};

}  // namespace headrace::detail
