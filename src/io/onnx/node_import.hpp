#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/api/composite.hpp"
#include "io/onnx/proto.hpp"
#include "io/onnx/tensor_reader.hpp"

namespace headrace::onnx {

using namespace compose;

class StringTable;

/// A node's attributes. It notes which were read, since ignoring one could give a wrong answer.
class Attributes {
 public:
  explicit Attributes(const NodeProto& node) : node_(node), read_(node.attributes.size()) {}

  const NodeProto& proto() const { return node_; }
  const AttributeProto* find(std::string_view name);
  /// For an attribute that cannot change the result.
  void ignore(std::string_view name) { find(name); }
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
  /// The first attribute that nobody has read. One whose name begins with "__" is a tool's own
  /// note, and need not be.
  std::optional<std::string_view> unread() const;

 private:
  const AttributeProto* find(std::string_view name, AttributeProto::Type type,
                             std::string_view expected);

  const NodeProto& node_;
  std::vector<bool> read_;
};

/// A graph that is an attribute of a node, and can read the values around that node.
class Subgraph {
 public:
  virtual ~Subgraph() = default;

  /// The inputs that it declares for a call with that many values.
  virtual std::vector<ValueInfoProto> parameters(std::size_t count) const = 0;
  /// Adds its nodes, and gives its outputs. `step` tells apart the steps of a loop.
  virtual Values call(const Values& inputs, const Value& step) = 0;
  /// The same for a branch, which reads what is around it through guards.
  virtual Values branch(const Value& condition, bool taken_if) = 0;
};

/// Where a node stands.
struct Surroundings {
  detail::GraphState& graph;
  TensorReader& tensors;
  Index opset = 0;    ///< Of its own domain.
  Values steps = {};  ///< Of the loops around it.
  std::function<std::unique_ptr<Subgraph>(std::string_view bytes)> subgraph = {};
  StringTable* strings = nullptr;  ///< Only a model has one.
};

/// One ONNX node on its way into the graph. An operator calls the public builder on its inputs. The
/// nodes that this adds, and its errors, belong to the ONNX node.
class NodeImport : public Attributes {
 public:
  NodeImport(const NodeProto& node, Surroundings around, Values inputs)
      : Attributes(node), around_(std::move(around)), inputs_(std::move(inputs)) {}

  const Surroundings& around() const { return around_; }
  const ir::Origin& origin() const { return *around_.graph.origin; }
  Index opset() const { return around_.opset; }

  std::size_t input_count() const { return inputs_.size(); }
  /// An input. Throws if it is left out.
  Value operator[](std::size_t index) const;
  /// A null handle if it is left out.
  Value maybe(std::size_t index) const { return index < inputs_.size() ? inputs_[index] : Value(); }
  /// The first `count` inputs, of which those from `required` on may be left out.
  Values inputs(std::size_t required, std::size_t count) const;
  Values inputs_from(std::size_t first) const;
  /// Throws if only one of the inputs `first` and `first + 1` is left out. `names` names the two.
  void require_pair(std::size_t first, std::string_view names) const;
  /// Replaces the inputs, and returns the earlier ones.
  Values exchange_inputs(Values inputs) { return std::exchange(inputs_, std::move(inputs)); }
  /// A list that was an attribute before opset `since` and is an input from then on; maybe null.
  Value list_input(std::string_view name, Index since, std::size_t index);

  const AttributeProto& required(std::string_view name);
  std::unique_ptr<Subgraph> subgraph(std::string_view name);
  /// An attribute that names an element type, where 0 stands for `fallback` too.
  DType element_type(std::string_view name, DType fallback);
  /// A text attribute, as its place among `names`, the first of which is the default.
  template <class Enum = int>
  Enum choice(std::string_view name, std::initializer_list<std::string_view> names) {
    return static_cast<Enum>(find_choice(name, names));
  }
  /// An integer attribute that must be there, from 1 up to a limit that no real model comes near.
  Index count(std::string_view name);
  Index count(std::string_view name, Index fallback) {
    return find(name) != nullptr ? count(name) : fallback;
  }
  ir::Window window();

  /// The first output of an operator of the default domain, with this node's attributes.
  Value as_standard(std::string_view op, Values inputs, Index opset = 21);

  /// The same with these attributes instead, for a node that stands for several.
  Value as_standard(std::string_view op, Values inputs, Index opset,
                    std::vector<AttributeProto> attributes) const;

  // Constants, also for a node that has no inputs.
  Value tensor(const TensorProto& proto) const;
  Value scalar(DType dtype, double number) const;
  template <class T>
  Value constant(std::span<const T> elements, Indices sizes) const {
    return constant({dtype_of<T>(), std::move(sizes)},
                    Blob::copy_of(elements.data(), elements.size_bytes()));
  }

 private:
  Value constant(ir::Type type, std::shared_ptr<const Blob> data) const;
  std::size_t find_choice(std::string_view name, std::initializer_list<std::string_view> names);

  Surroundings around_;
  Values inputs_;
};

struct Operator {
  Operator() = default;
  /// An output that the node does not ask for may be a null handle.
  explicit Operator(std::function<Values(NodeImport&)> import) : import(std::move(import)) {}
  explicit Operator(std::function<Value(NodeImport&)> import);

  std::function<Values(NodeImport&)> import;
  /// What the node asks for that is not supported, or nothing. It sees no inputs, so it can also be
  /// asked of nodes that lie behind an unsupported one.
  std::function<std::string(Attributes&)> unsupported;
  /// What it does with an input whose element type is an encoding (encoded_values.hpp). One that
  /// moves them gives the elements of its first input, and so their type.
  enum class EncodedInputs { refused, read, moved } encoded_inputs = EncodedInputs::refused;
  /// Whether an input may be strings, a sequence, a map or an optional (containers/containers.hpp).
  bool takes_containers = false;
};

using OperatorTable = std::map<std::string_view, Operator>;

/// Every operator that can be imported, with its domain in front unless that is the default one.
const OperatorTable& operator_table();

/// The node's outputs, which may be more than it asks for.
Values import_outputs(const Operator& op, NodeImport& node);

void add_activation_operators(OperatorTable& table);
void add_attention_operators(OperatorTable& table);
void add_block_quantization_operators(OperatorTable& table);
void add_category_operators(OperatorTable& table);
void add_control_operators(OperatorTable& table);
void add_convolution_operators(OperatorTable& table);
void add_decoder_layers(OperatorTable& table);
void add_elementwise_operators(OperatorTable& table);
void add_encoder_layers(OperatorTable& table);
void add_experimental_operators(OperatorTable& table);
void add_feature_operators(OperatorTable& table);
void add_fused_layers(OperatorTable& table);
void add_layout_operators(OperatorTable& table);
void add_linear_models(OperatorTable& table);
void add_loss_operators(OperatorTable& table);
void add_matrix_operators(OperatorTable& table);
void add_normalization_operators(OperatorTable& table);
void add_packing_operators(OperatorTable& table);
void add_quantization_operators(OperatorTable& table);
void add_quantized_layers(OperatorTable& table);
void add_random_operators(OperatorTable& table);
void add_recurrent_operators(OperatorTable& table);
void add_reduction_operators(OperatorTable& table);
void add_resize_operators(OperatorTable& table);
void add_roi_align(OperatorTable& table);
void add_sampling_operators(OperatorTable& table);
void add_search_operators(OperatorTable& table);
void add_sequence_operators(OperatorTable& table);
void add_shape_operators(OperatorTable& table);
void add_signal_operators(OperatorTable& table);
void add_support_vector_machines(OperatorTable& table);
void add_suppression(OperatorTable& table);
void add_transposed_convolution(OperatorTable& table);
void add_tree_ensembles(OperatorTable& table);
/// Changes entries that the others have made.
void extend_to_strings(OperatorTable& table);

}  // namespace headrace::onnx
