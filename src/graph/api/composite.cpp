#include "graph/api/composite.hpp"

#include <utility>

#include "graph/api/new_node.hpp"

namespace headrace::compose {
namespace {

/// Lends a program's nodes to a temporary graph, since the public builder needs a graph.
class BorrowedProgram {
 public:
  explicit BorrowedProgram(ir::Program& program) : program_(program) { swap(); }
  BorrowedProgram(const BorrowedProgram&) = delete;
  BorrowedProgram& operator=(const BorrowedProgram&) = delete;
  ~BorrowedProgram() { swap(); }

  detail::GraphState& graph() const { return detail::GraphState::of(graph_); }

 private:
  // References to the nodes stay valid.
  void swap() { std::swap(program_.nodes, graph().program.nodes); }

  ir::Program& program_;
  const Graph graph_;
};

// All that the type rule and the decomposition know of a result.
ir::Type refined(const ir::Type& by_rule, ir::Type found) {
  if (found.dtype != by_rule.dtype) {
    fail(ErrorCode::internal, "its type rule gives {}, but its decomposition {}",
         to_string(by_rule.dtype), to_string(found.dtype));
  }
  if (!found.ranked) return by_rule;
  for (Index axis = 0; by_rule.rank() == found.rank() && axis < found.rank(); ++axis) {
    if (found.sizes[axis] == ir::unknown) found.sizes[axis] = by_rule.sizes[axis];
  }
  return found;
}

}  // namespace

Values composite_results(const ir::Composite& op, const Values& operands) {
  detail::NewNode node("", anchor_of("", operands));
  std::vector<ir::ValueId> ids = node.optional(operands);
  const ir::Operands given(node.program(), ids);
  try {
    std::vector<ir::Type> types = op.definition->infer(given);
    if (op.can_decompose(given)) {
      const ir::ValueId first_new = node.program().size();
      const Values results = op.definition->decompose(operands);
      for (std::size_t index = 0; index < types.size(); ++index)
        types[index] = refined(types[index], type_of(results[index]));
      node.program().nodes.truncate(first_new);
    }
    return node.results(node.add_with_results(op, std::move(ids), std::move(types)));
  } catch (const Error& error) {
    node.origin().blame(error);
  }
}

Value written_out(const ir::Composite& op, const Values& operands) {
  detail::NewNode node("", anchor_of("", operands));
  const std::vector<ir::ValueId> ids = node.optional(operands);
  if (!op.can_decompose({node.program(), ids})) return composite_results(op, operands).front();
  try {
    return op.definition->decompose(operands).front();
  } catch (const Error& error) {
    node.origin().blame(error);
  }
}

std::vector<ir::ValueId> with_values(ir::Builder& builder, std::span<const ir::ValueId> operands,
                                     const std::function<Values(const Values&)>& build) try {
  const BorrowedProgram borrowed(builder.program());
  detail::GraphState& graph = borrowed.graph();
  const Scope scope(graph, builder.origin_pointer());
  Values values;
  for (const ir::ValueId id : operands)
    values.push_back(id != ir::absent ? graph.value(id) : Value());
  std::vector<ir::ValueId> results;
  for (const Value& each : build(values)) results.push_back(each ? graph.id(each) : ir::absent);
  return results;
} catch (const Error& error) {
  builder.origin().blame(error);
}

std::vector<ir::ValueId> decompose(ir::Builder& builder, const ir::Composite& op,
                                   std::span<const ir::ValueId> operands) {
  return with_values(builder, operands,
                     [&](const Values& in) { return op.definition->decompose(in); });
}

}  // namespace headrace::compose
