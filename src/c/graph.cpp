#include "c/graph.hpp"

#include "c/calls.hpp"

namespace headrace::c {

Shared<std::vector<Port>> ports_of(const std::vector<ValueInfo>& infos) {
  // The names point into each port's own info, so the ports are made where they stay.
  auto ports = std::make_shared<std::vector<Port>>(infos.size());
  for (std::size_t index = 0; index < infos.size(); ++index) {
    Port& port = (*ports)[index];
    port.info = infos[index];
    if (!port.info.shape) continue;
    for (const Dimension& axis : *port.info.shape) {
      port.sizes.push_back(axis.size().value_or(HR_ANY));
      port.size_names.push_back(axis.name().empty() ? nullptr : axis.name().c_str());
    }
  }
  return ports;
}

OnnxOptions onnx_options_of(const hr_onnx_options* given) {
  const hr_onnx_options known = options_of(given);
  const auto names = strings_of(known.size_names, known.size_count, "size_names");
  const std::span sizes = span_of(known.sizes, known.size_count, "sizes");
  OnnxOptions options{.threads = known.threads};
  for (std::size_t index = 0; index < names.size(); ++index)
    options.named_sizes[names[index]] = sizes[index];
  return options;
}

}  // namespace headrace::c

using namespace headrace;
using namespace headrace::c;

namespace {

SymbolicShape symbolic_shape_of(const hr_port& port) {
  if (port.rank < 0) refuse("a rank of {} is negative, and not HR_ANY", port.rank);
  SymbolicShape shape;
  for (const std::int64_t size : span_of(port.sizes, port.rank, "sizes")) {
    const char* const name = port.size_names != nullptr ? port.size_names[shape.size()] : nullptr;
    shape.push_back(size != HR_ANY ? Dimension(size) : Dimension(string_or_empty(name)));
  }
  return shape;
}

OnnxAttribute attribute_of(const hr_attribute& given) {
  const char* const what = "an attribute's data";
  const auto* const integers = static_cast<const std::int64_t*>(given.data);
  const auto* const floats = static_cast<const double*>(given.data);
  switch (given.kind) {
    case HR_ATTRIBUTE_INT:
      return *required(integers, what);
    case HR_ATTRIBUTE_FLOAT:
      return *required(floats, what);
    case HR_ATTRIBUTE_STRING:
      return string_of(static_cast<const char*>(given.data), what);
    case HR_ATTRIBUTE_INTS:
      return vector_of(integers, given.count, what);
    case HR_ATTRIBUTE_FLOATS:
      return vector_of(floats, given.count, what);
    case HR_ATTRIBUTE_STRINGS:
      return strings_of(static_cast<const char* const*>(given.data), given.count, what);
    case HR_ATTRIBUTE_TENSOR:
      return get(static_cast<hr_tensor*>(const_cast<void*>(given.data)));
    default:
      refuse("{} is not an hr_attribute_kind", given.kind);
  }
}

/// `call`, for a function whose result is `count` values. The caller gets all of them or none.
template <class Make>
hr_status* give_values(const char* function, hr_value** results, std::size_t count, Make make) {
  bool has_room = false;
  hr_status* const failure = call(function, [&] {
    const std::span places = span_of(results, count, "the array for the results");
    has_room = true;
    std::vector<Owned<hr_value>> handles;
    for (const Value& value : make()) handles.push_back(lend<hr_value>(value));
    for (std::size_t index = 0; index < count; ++index) places[index] = handles.at(index).release();
  });
  // Only now, since the array may also be that of the inputs.
  if (failure != nullptr && has_room) std::fill_n(results, count, nullptr);
  return failure;
}

}  // namespace

hr_status* hr_graph_create(hr_graph** graph) {
  return give(__func__, graph, [] { return Graph(); });
}

hr_status* hr_graph_load_onnx(const char* path, const hr_onnx_options* options, hr_graph** graph) {
  return give(__func__, graph, [&] { return load_onnx(path_of(path), onnx_options_of(options)); });
}

hr_status* hr_graph_load_onnx_bytes(const void* data, size_t bytes, const hr_onnx_options* options,
                                    hr_graph** graph) {
  return give(__func__, graph,
              [&] { return load_onnx(bytes_of(data, bytes), onnx_options_of(options)); });
}

hr_status* hr_graph_inputs(hr_graph* graph, hr_ports** inputs) {
  return give(__func__, inputs, [&] { return ports_of(get(graph).inputs()); });
}

hr_status* hr_graph_outputs(hr_graph* graph, hr_ports** outputs) {
  return give(__func__, outputs, [&] { return ports_of(get(graph).outputs()); });
}

hr_status* hr_value_describe(hr_value* value, hr_ports** description) {
  return give(__func__, description, [&] {
    const Value described = get(value);
    return ports_of({{described.name(), described.dtype(), described.shape()}});
  });
}

hr_status* hr_ports_count(hr_ports* ports, size_t* count) {
  return give(__func__, count, [&] { return get(ports)->size(); });
}

hr_status* hr_ports_at(hr_ports* ports, size_t index, hr_port* port) {
  return fill(__func__, port, [&] {
    const auto list = get(ports);
    const Port& found = element_at(*list, index);
    return hr_port{.name = found.info.name.c_str(),
                   .dtype = static_cast<hr_dtype>(found.info.dtype),
                   .rank = found.info.shape ? static_cast<int>(found.sizes.size()) : HR_ANY,
                   .sizes = found.sizes.data(),
                   .size_names = found.size_names.data()};
  });
}

hr_status* hr_graph_placeholder(hr_graph* graph, const hr_port* port, hr_value** value) {
  return give(__func__, value, [&] {
    Graph owner = get(graph);
    const hr_port given = options_of(required(port, "the port"));
    const std::string name = string_of(given.name, "the port's name");
    const DType dtype = to_dtype(given.dtype);
    return given.rank == HR_ANY ? owner.placeholder(name, dtype)
                                : owner.placeholder(name, dtype, symbolic_shape_of(given));
  });
}

hr_status* hr_graph_constant(hr_graph* graph, hr_tensor* tensor, hr_value** value) {
  return give(__func__, value, [&] { return get(graph).constant(get(tensor)); });
}

hr_status* hr_graph_add_output(hr_graph* graph, const char* name, hr_value* value) {
  return call(__func__, [&] { get(graph).output(string_of(name, "the name"), get(value)); });
}

hr_status* hr_graph_find(hr_graph* graph, const char* name, hr_value** value) {
  return give(__func__, value, [&] { return get(graph).value(string_of(name, "the name")); });
}

hr_status* hr_value_set_name(hr_value* value, const char* name) {
  return call(__func__, [&] { get(value).named(string_of(name, "the name")); });
}

hr_status* hr_graph_add_node(hr_graph* graph, const char* op, hr_value* const* inputs,
                             size_t input_count, const hr_node_options* options, hr_value** outputs,
                             size_t output_count) {
  return give_values(__func__, outputs, output_count, [&] {
    const Graph owner = get(graph);
    const hr_node_options given = options_of(options);
    std::vector<Value> operands;
    for (hr_value* input : span_of(inputs, input_count, "the array of inputs"))
      operands.push_back(get_optional(input).value_or(Value()));
    OnnxAttributes attributes;
    for (const hr_attribute& each : span_of(given.attributes, given.attribute_count, "attributes"))
      attributes.insert_or_assign(string_of(each.name, "an attribute's name"), attribute_of(each));
    OnnxNodeOptions node{.outputs = output_count};
    set_if_given(node.opset, given.opset);
    return onnx_node(owner, string_of(op, "the operator"), operands, attributes, node);
  });
}

hr_status* hr_value_gradients(hr_value* loss, hr_value* const* values, size_t count,
                              hr_value** gradients) {
  return give_values(__func__, gradients, count, [&] {
    return headrace::gradients(get(loss), get_all(values, count, "the array of values"));
  });
}

hr_status* hr_graph_variable(hr_graph* graph, const char* name, hr_tensor* initial,
                             hr_value** variable) {
  return give(__func__, variable,
              [&] { return get(graph).variable(string_of(name, "the name"), get(initial)); });
}

hr_status* hr_graph_assign(hr_graph* graph, hr_value* variable, hr_value* value,
                           hr_assignment** assignment) {
  return give(__func__, assignment, [&] { return get(graph).assign(get(variable), get(value)); });
}

hr_status* hr_graph_read_variable(hr_graph* graph, hr_value* variable, hr_tensor** tensor) {
  return give(__func__, tensor, [&] { return get(graph).read_variable(get(variable)); });
}

hr_status* hr_graph_write_variable(hr_graph* graph, hr_value* variable, hr_tensor* tensor) {
  return call(__func__, [&] { get(graph).write_variable(get(variable), get(tensor)); });
}

hr_status* hr_graph_save_variables(hr_graph* graph, const char* path, int64_t timeout_ns) {
  return call(__func__,
              [&] { save_variables(get(graph), path_of(path), {}, timeout_of(timeout_ns)); });
}

hr_status* hr_graph_load_variables(hr_graph* graph, const char* path) {
  return call(__func__, [&] { load_variables(get(graph), path_of(path)); });
}
