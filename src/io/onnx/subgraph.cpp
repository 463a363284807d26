#include <set>

#include "graph/api/branches.hpp"
#include "io/onnx/containers/containers.hpp"
#include "io/onnx/encoded_values.hpp"
#include "io/onnx/importer.hpp"
#include "io/onnx/node_order.hpp"

namespace headrace::onnx {

Importer::Body::Body(Importer& importer, const Frame& outer, std::string_view bytes)
    : importer_(importer), outer_(outer), proto_(parse_graph(bytes)) {
  sort_nodes(proto_.nodes, [&](std::string_view name) { return outer.find(name).has_value(); });
}

// IR version 3 lists the initializers among the inputs.
std::vector<ValueInfoProto> Importer::Body::parameters(std::size_t count) const {
  std::vector<ValueInfoProto> inputs = proto_.inputs;
  if (inputs.size() > count) {
    std::set<std::string_view> weights;
    for (const TensorProto& tensor : proto_.initializers) weights.insert(tensor.name);
    std::erase_if(inputs, [&](const ValueInfoProto& each) { return weights.contains(each.name); });
  }
  if (inputs.size() != count)
    reject("its graph takes {} inputs, but is given {}", inputs.size(), count);
  return inputs;
}

Values Importer::Body::call(const Values& inputs, const Value& step) {
  Frame frame = outer_.inner();
  if (step) frame.steps.push_back(step);
  return build(frame, inputs);
}

Values Importer::Body::branch(const Value& condition, bool taken_if) {
  Frame guards = outer_.inner();
  guard_names(proto_, condition, taken_if, guards, guards.depth);
  Frame frame = guards.inner();
  frame.depth = guards.depth;
  return build(frame, {});
}

// All at the start, so that no guard comes to lie within a loop of the branch.
void Importer::Body::guard_names(const GraphProto& graph, const Value& condition, bool taken_if,
                                 Frame& guards, int depth) {
  check_nesting(depth);
  detail::GraphState& state = importer_.state_;
  const auto visit = [&](std::string_view name) {
    const ValueId id = outer_.find(name).value_or(absent);
    // Like any constant, packed weights need no guard.
    if (id < 0 || guards.values.contains(name) || is_encoded_tensor(state.value(id))) return;
    guards.values[name] = state.id(change_tensors(
        state.value(id), [&](const Value& x) { return guard(x, condition, taken_if); }));
  };
  for (const NodeProto& node : graph.nodes) {
    for (const std::string_view name : node.inputs) visit(name);
    for (const AttributeProto& attribute : node.attributes) {
      if (!attribute.graph.empty())
        guard_names(parse_graph(attribute.graph), condition, taken_if, guards, depth + 1);
    }
  }
  for (const ValueInfoProto& output : graph.outputs) visit(output.name);
}

Values Importer::Body::build(Frame& frame, const Values& inputs) {
  check_nesting(frame.depth);
  if (proto_.has_sparse_initializers) fail(ErrorCode::unsupported, "sparse initializers");
  const std::vector<ValueInfoProto> declared = parameters(inputs.size());
  detail::GraphState& state = importer_.state_;
  importer_.import_initializers(proto_, frame);
  for (std::size_t index = 0; index < inputs.size(); ++index)
    frame.values[declared[index].name] = state.id(inputs[index]);
  for (const NodeProto& node : proto_.nodes) importer_.import_node(node, frame);
  Values outputs;
  for (const ValueInfoProto& output : proto_.outputs) {
    const ValueId id = frame.at(output.name, "the list of its graph's outputs");
    if (id == lacking) throw Lacking();
    if (id == absent)
      reject("the output \"{}\" of its graph is an input that is left out", output.name);
    outputs.push_back(state.value(id));
    if (const auto encoding = encoding_of(outputs.back()))
      fail(ErrorCode::unsupported, "an output of the element type {}", type_name(*encoding));
  }
  return outputs;
}

}  // namespace headrace::onnx
