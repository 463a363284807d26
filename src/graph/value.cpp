#include "headrace/value.hpp"

#include "graph/graph_state.hpp"

namespace headrace {

using detail::GraphState;

Graph Value::graph() const { return GraphState::of(*this).graph(); }

std::string Value::name() const {
  const std::lock_guard lock(GraphState::of(*this).mutex);
  return graph_->name(id_);
}

DType Value::dtype() const {
  const std::lock_guard lock(GraphState::of(*this).mutex);
  return graph_->program[id_].type.dtype;
}

std::optional<SymbolicShape> Value::shape() const {
  const std::lock_guard lock(GraphState::of(*this).mutex);
  return graph_->info(id_, {}).shape;
}

Value Value::named(const std::string& name) const {
  const std::lock_guard lock(GraphState::of(*this).mutex);
  graph_->add_name(name, id_);
  ir::Program& program = graph_->program;
  const ir::OriginPointer before = program[id_].origin;
  const auto after = std::make_shared<const ir::Origin>(ir::Origin{before->op, name});
  // The nodes of one operator's decomposition lie together, and end with its value.
  for (ir::ValueId id = id_; id >= 0 && program[id].origin == before; --id)
    program[id].origin = after;
  return *this;
}

}  // namespace headrace
