// Nodes whose operator needs a rank that only a plan will know.

#include <algorithm>
#include <deque>

#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

constexpr Index highest_tried_rank = 6;

/// A node that outlives its model's bytes.
struct KeptNode {
  explicit KeptNode(NodeProto source) : node(std::move(source)) {
    const auto keep = [&](std::string_view& text) { text = texts.emplace_back(text); };
    node = {.outputs = std::move(node.outputs), .attributes = std::move(node.attributes)};
    for (std::string_view& output : node.outputs) keep(output);
    for (AttributeProto& attribute : node.attributes) {
      keep(attribute.name);
      keep(attribute.s);
      for (std::string_view& text : attribute.strings) keep(text);
    }
  }

  NodeProto node;
  std::deque<std::string> texts;
};

// The element types do not depend on the ranks, so any for which the node can be read will tell.
std::vector<ValueId> probe(const Operator& op, NodeImport& node) {
  for (Index rank = 0; rank <= highest_tried_rank; ++rank) {
    std::vector<ValueId> inputs;
    for (std::size_t index = 0; index < node.input_count(); ++index) {
      const ValueId id = node.optional_input(index);
      inputs.push_back(id == absent || node.type(id).ranked
                           ? id
                           : node.leaf(ir::Parameter{}, ir::Type::of_rank(node.dtype(id), rank)));
    }
    NodeImport trial(node.proto(), node.around(), std::move(inputs));
    try {
      std::vector<ValueId> outputs = import_outputs_now(op, trial);
      for (const AttributeProto& attribute : node.proto().attributes) {
        if (trial.unread() != attribute.name) node.find(attribute.name);
      }
      return outputs;
    } catch (const Error&) {
      continue;
    }
  }
  return {};
}

}  // namespace

std::vector<ValueId> import_outputs(const Operator& op, NodeImport& node) try {
  return import_outputs_now(op, node);
} catch (const Error& error) {
  Values inputs;
  while (inputs.size() < node.input_count()) inputs.push_back(node.maybe(inputs.size()));
  const auto is_unranked = [](const Value& each) { return each && !type_of(each).ranked; };
  const auto is_plain = [](const AttributeProto& each) {
    return each.graph.empty() && !each.tensor;
  };
  if (error.code() != ErrorCode::unsupported || std::ranges::none_of(inputs, is_unranked) ||
      !std::ranges::all_of(node.proto().attributes, is_plain))
    throw;
  std::vector<ValueId> outputs = probe(op, node);
  if (outputs.empty()) throw;

  const auto kept = std::make_shared<const KeptNode>(node.proto());
  for (std::size_t index = 0; index < node.output_count(); ++index) {
    if (!node.has_output(index)) continue;
    const auto build = [op, kept, index, opset = node.opset()](const Values& in) {
      detail::GraphState& graph = detail::GraphState::of(anchor_of("", in));
      std::vector<ValueId> ids;
      for (const Value& each : in) ids.push_back(each ? graph.id(each) : absent);
      TensorReader tensors({}, nullptr);
      NodeImport sized(kept->node, {graph, tensors, opset}, std::move(ids));
      return graph.value(import_outputs_now(op, sized)[index]);
    };
    outputs[index] =
        node.id(when_sized(inputs, {}, ir::Type::unranked(node.dtype(outputs[index])), build));
  }
  return outputs;
}

}  // namespace headrace::onnx
