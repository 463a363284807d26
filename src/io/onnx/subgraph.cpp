#include "graph/api/branches.hpp"
#include "io/onnx/importer.hpp"

namespace headrace::onnx {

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
    if (id < 0 || guards.values.contains(name)) return;
    guards.values[name] = state.id(guard(state.value(id), condition, taken_if));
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
  if (inputs.size() != proto_.inputs.size())
    reject("its graph takes {} inputs, but is given {}", proto_.inputs.size(), inputs.size());
  detail::GraphState& state = importer_.state_;
  importer_.import_initializers(proto_, frame);
  for (std::size_t index = 0; index < inputs.size(); ++index)
    frame.values[proto_.inputs[index].name] = state.id(inputs[index]);
  for (const NodeProto& node : proto_.nodes) importer_.import_node(node, frame);
  Values outputs;
  for (const ValueInfoProto& output : proto_.outputs) {
    const ValueId id = frame.at(output.name, "the list of its graph's outputs");
    if (id == lacking) throw Lacking();
    if (id == absent)
      reject("the output \"{}\" of its graph is an input that is left out", output.name);
    outputs.push_back(state.value(id));
  }
  return outputs;
}

}  // namespace headrace::onnx
