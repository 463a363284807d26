#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/builder.hpp"
#include "io/onnx/proto.hpp"
#include "io/onnx/tensor_reader.hpp"

namespace headrace::onnx {

using ir::absent;
using ir::Index;
using ir::Indices;
using ir::ValueId;

/// A node's attributes. It notes which were read, since ignoring one could give a wrong answer.
class Attributes {
 public:
  explicit Attributes(const NodeProto& node) : node_(node), read_(node.attributes.size()) {}

  const AttributeProto* find(std::string_view name);
  Index integer(std::string_view name, Index fallback);
  bool flag(std::string_view name, bool fallback = false) {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  double real(std::string_view name, double fallback);
  std::string_view text(std::string_view name, std::string_view fallback);
  /// Empty if the node lacks it.
  Indices list(std::string_view name);

  /// Whether the node asks for that output.
  bool has_output(std::size_t index) const {
    return index < node_.outputs.size() && !node_.outputs[index].empty();
  }
  std::size_t output_count() const { return node_.outputs.size(); }
  /// The first attribute that nobody has read.
  std::optional<std::string_view> unread() const;

 private:
  const NodeProto& node_;
  std::vector<bool> read_;
};

/// One ONNX node on its way into the graph.
class NodeImport : public Attributes, public ir::Builder {
 public:
  NodeImport(const NodeProto& node, const ir::Builder& builder, std::vector<ValueId> inputs,
             Index opset, TensorReader& tensors)
      : Attributes(node),
        Builder(builder),
        opset_(opset),
        inputs_(std::move(inputs)),
        tensors_(tensors) {}

  Index opset() const { return opset_; }
  std::size_t input_count() const { return inputs_.size(); }
  ValueId optional_input(std::size_t index) const {
    return index < inputs_.size() ? inputs_[index] : absent;
  }
  /// Throws if it is left out.
  ValueId input(std::size_t index = 0) const;
  std::vector<ValueId> all_inputs() const;
  /// A list that was an attribute before opset `since` and is an input from then on; maybe
  /// `absent`.
  ValueId list_input(std::string_view name, Index since, std::size_t index);
  const AttributeProto& required(std::string_view name);
  ValueId tensor(const TensorProto& proto);

  /// The outputs after the first, which is what an operator's import returns.
  std::vector<ValueId> more_outputs;

 private:
  Index opset_;
  std::vector<ValueId> inputs_;
  TensorReader& tensors_;
};

struct Operator {
  std::function<ValueId(NodeImport&)> import;
  /// What the node asks for that is not supported, or nothing. It sees no inputs, so it can also be
  /// asked of nodes that lie behind an unsupported one.
  std::function<std::string(Attributes&)> unsupported = {};
};

using OperatorTable = std::map<std::string_view, Operator>;

/// Every operator of the default domain that can be imported.
const OperatorTable& operator_table();

void add_elementwise_operators(OperatorTable& table);
void add_shape_operators(OperatorTable& table);
void add_layer_operators(OperatorTable& table);

}  // namespace headrace::onnx
