// Building and describing a graph. Running one is the compiler's part.

#include "headrace/graph.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "graph/graph_state.hpp"

namespace headrace {

using detail::GraphState;

namespace {

std::vector<ValueInfo> list_inputs(const GraphState& state, bool with_defaults) {
  const std::lock_guard lock(state.mutex);
  std::vector<ValueInfo> infos;
  const auto placeholders = state.placeholders();
  for (const detail::Placeholder& placeholder : *placeholders) {
    if ((placeholder.default_data != nullptr) == with_defaults) infos.push_back(placeholder.info);
  }
  return infos;
}

}  // namespace

Graph::Graph() : state_(std::make_shared<GraphState>()) {}

Value Graph::placeholder(const std::string& name, DType dtype, const SymbolicShape& shape) {
  GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  return state.value(state.add_placeholders({{.info = {name, dtype, shape}}}));
}

Value Graph::placeholder(const std::string& name, DType dtype) {
  GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  return state.value(state.add_placeholders({{.info = {name, dtype, {}}}}));
}

Value Graph::constant(const Tensor& tensor) {
  std::shared_ptr<Blob> data = detail::copy_elements(tensor);
  GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  return state.value(
      state.builder("constant").constant({tensor.dtype(), tensor.shape()}, std::move(data)));
}

Value Graph::variable(const std::string& name, const Tensor& initial) {
  const std::shared_ptr<Blob> data = detail::copy_elements(initial);
  GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  return state.value(state.add_variable(name, {initial.dtype(), initial.shape()}, data));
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

std::vector<ValueInfo> Graph::inputs() const { return list_inputs(GraphState::of(*this), false); }

std::vector<ValueInfo> Graph::overridable_inputs() const {
  return list_inputs(GraphState::of(*this), true);
}

std::vector<ValueInfo> Graph::outputs() const {
  const GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  std::vector<ValueInfo> infos;
  infos.reserve(state.outputs.size());
  for (const auto& [name, id] : state.outputs) infos.push_back(state.declared_info(id, name));
  return infos;
}

std::vector<Value> Graph::variables() const {
  GraphState& state = GraphState::of(*this);
  const std::lock_guard lock(state.mutex);
  std::vector<Value> values;
  values.reserve(state.variables.size());
  for (const auto& [id, variable] : state.variables) values.push_back(state.value(id));
  return values;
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
  detail::write_together({target}, {tensor});
}

}  // namespace headrace
