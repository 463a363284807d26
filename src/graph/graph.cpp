// Building and describing a graph. Running one is the compiler's part.

#include "headrace/graph.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "graph/graph_state.hpp"
#include "runtime/job.hpp"

namespace headrace {
namespace {

using detail::GraphState;

std::shared_ptr<detail::VariableCell> make_cell(const Tensor& tensor) {
  const std::shared_ptr<Blob> copy = detail::copy_elements(tensor);
  auto cell = std::make_shared<detail::VariableCell>();
  cell->copies = {wrap_host_memory(copy->data(), copy->size(), copy)};
  return cell;
}

}  // namespace

Graph::Graph() : state_(std::make_shared<GraphState>()) {}

Value Graph::placeholder(const std::string& name, DType dtype, const SymbolicShape& shape) {
  GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  return state.value(state.add_placeholder({name, dtype, shape}));
}

Value Graph::placeholder(const std::string& name, DType dtype) {
  GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  return state.value(state.add_placeholder({name, dtype, {}}));
}

Value Graph::constant(const Tensor& tensor) {
  std::shared_ptr<Blob> data = detail::copy_elements(tensor);
  GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  return state.value(
      state.builder("constant").constant({tensor.dtype(), tensor.shape()}, std::move(data)));
}

Value Graph::variable(const std::string& name, const Tensor& initial) {
  auto variable = std::make_shared<detail::Variable>(
      detail::Variable{name, initial.dtype(), initial.shape(), make_cell(initial)});
  GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  const ir::ValueId id = state.program.size();
  state.add_name(name, id);
  state.program.append({ir::Input{id},
                        {},
                        {variable->dtype, variable->shape},
                        std::make_shared<ir::Origin>(ir::Origin{"variable", name})});
  state.variables.emplace(id, std::move(variable));
  return state.value(id);
}

Node Graph::assign(const Value& variable, const Value& value) {
  GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  const std::string& name = state.variable(state.id(variable))->name;
  ir::Builder builder(state.program, std::make_shared<ir::Origin>(ir::Origin{"assign", name}));
  return state.node(builder.add(ir::Assign{}, {state.id(value), state.id(variable)}));
}

void Graph::output(const std::string& name, const Value& value) {
  GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  if (std::ranges::count(state.outputs, name, &detail::NamedOutput::name) != 0) {
    reject("the graph already has an output named \"{}\"", name);
  }
  state.add_name(name, state.id(value));
  // Results go by the name of the output, but an input stays what its feeds call it.
  if (!state.program[state.id(value)].is<ir::Input>()) state.prefer_name(name, state.id(value));
  state.outputs.push_back({name, state.id(value)});
}

std::vector<ValueInfo> Graph::inputs() const {
  const GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  std::vector<ValueInfo> infos;
  for (const detail::Placeholder& placeholder : *state.placeholders)
    infos.push_back(placeholder.info);
  return infos;
}

std::vector<ValueInfo> Graph::outputs() const {
  const GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  std::vector<ValueInfo> infos;
  infos.reserve(state.outputs.size());
  for (const auto& [name, id] : state.outputs) infos.push_back(state.info(id, name));
  return infos;
}

Value Graph::value(std::string_view name) const {
  GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  return state.value(state.find(name));
}

void Graph::write_variable(const Value& variable, const Tensor& tensor) const {
  const GraphState& state = GraphState::of(*this);
  std::unique_lock graph_lock(state.mutex);
  const std::shared_ptr<detail::Variable> target = state.variable(state.id(variable));
  graph_lock.unlock();
  if (tensor.dtype() != target->dtype || tensor.shape() != target->shape) {
    reject("the variable \"{}\" is {} {}, but the tensor is {} {}", target->name,
           to_string(target->dtype), to_string(target->shape), to_string(tensor.dtype()),
           to_string(tensor.shape()));
  }
  std::shared_ptr<detail::VariableCell> cell = make_cell(tensor);
  const std::lock_guard lock(detail::use_order_mutex());
  target->cell.swap(cell);
}

}  // namespace headrace
