#include "io/onnx/node_import.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "base/text.hpp"
#include "io/onnx/containers/containers.hpp"
#include "io/onnx/encoded_values.hpp"

namespace headrace::onnx {

const AttributeProto* Attributes::find(std::string_view name) {
  const auto found = std::ranges::find(node_.attributes, name, &AttributeProto::name);
  if (found == node_.attributes.end()) return nullptr;
  read_[found - node_.attributes.begin()] = true;
  return &*found;
}

const AttributeProto* Attributes::find(std::string_view name, AttributeProto::Type type,
                                       std::string_view expected) {
  const AttributeProto* const attribute = find(name);
  // Old models leave the type out.
  if (attribute == nullptr || attribute->type == AttributeProto::Type() || attribute->type == type)
    return attribute;
  reject("the attribute {} must be {}", name, expected);
}

Index Attributes::integer(std::string_view name, Index fallback) {
  const AttributeProto* attribute = find(name, AttributeProto::Type::integer, "an integer");
  return attribute != nullptr ? attribute->i : fallback;
}

double Attributes::real(std::string_view name, double fallback) {
  const AttributeProto* attribute = find(name, AttributeProto::Type::real, "a real number");
  return attribute != nullptr ? attribute->f : fallback;
}

std::string_view Attributes::text(std::string_view name, std::string_view fallback) {
  const AttributeProto* attribute = find(name, AttributeProto::Type::text, "text");
  return attribute != nullptr ? attribute->s : fallback;
}

Indices Attributes::list(std::string_view name) {
  const AttributeProto* attribute =
      find(name, AttributeProto::Type::integers, "a list of integers");
  return attribute != nullptr ? attribute->ints : Indices();
}

std::optional<std::string_view> Attributes::unread() const {
  for (std::size_t index = 0; index < read_.size(); ++index) {
    const std::string_view name = node_.attributes[index].name;
    if (!read_[index] && !name.starts_with("__")) return name;
  }
  return {};
}

Value NodeImport::operator[](std::size_t index) const {
  if (!maybe(index)) reject("input {} is missing", index + 1);
  return inputs_[index];
}

Values NodeImport::inputs(std::size_t required, std::size_t count) const {
  Values values;
  for (std::size_t index = 0; index < count; ++index)
    values.push_back(index < required ? (*this)[index] : maybe(index));
  return values;
}

Value NodeImport::list_input(std::string_view name, Index since, std::size_t index) {
  if (opset() >= since) return maybe(index);
  const AttributeProto* attribute = find(name);
  return attribute != nullptr ? integers((*this)[0], attribute->ints) : Value();
}

const AttributeProto& NodeImport::required(std::string_view name) {
  const AttributeProto* attribute = find(name);
  if (attribute == nullptr) reject("the attribute {} is missing", name);
  return *attribute;
}

Value NodeImport::constant(ir::Type type, std::shared_ptr<const Blob> data) const {
  return around_.graph.value(around_.graph.builder("").constant(std::move(type), std::move(data)));
}

Value NodeImport::tensor(const TensorProto& proto) const {
  return constant(TensorReader::type(proto), around_.tensors.read(proto));
}

Value NodeImport::scalar(DType dtype, double number) const {
  return around_.graph.value(around_.graph.builder("").scalar(dtype, number));
}

Values NodeImport::inputs_from(std::size_t first) const {
  Values values;
  for (std::size_t index = first; index < inputs_.size(); ++index) values.push_back((*this)[index]);
  return values;
}

void NodeImport::require_pair(std::size_t first, std::string_view names) const {
  if (static_cast<bool>(maybe(first)) != static_cast<bool>(maybe(first + 1)))
    reject("{} must come together", names);
}

std::unique_ptr<Subgraph> NodeImport::subgraph(std::string_view name) {
  if (!around_.subgraph) reject("it has a graph as an attribute; use if_else or loop instead");
  return around_.subgraph(required(name).graph);
}

DType NodeImport::element_type(std::string_view name, DType fallback) {
  const Index number = integer(name, 0);
  if (number == 0) return fallback;
  if (const auto dtype = find_dtype(number)) return *dtype;
  fail(ErrorCode::unsupported, "the element type {}", type_name(number));
}

std::size_t NodeImport::find_choice(std::string_view name,
                                    std::initializer_list<std::string_view> names) {
  const std::string_view given = text(name, *names.begin());
  const auto* const found = std::ranges::find(names, given);
  if (found == names.end())
    reject("{} is \"{}\", but must be one of {}", name, given, quoted_list(names, std::identity()));
  return found - names.begin();
}

Index NodeImport::count(std::string_view name) {
  constexpr Index limit = 1 << 24;
  const Index number = required(name).i;
  if (number < 1 || number > limit)
    reject("{} must be from 1 to {}, but is {}", name, limit, number);
  return number;
}

ir::Window NodeImport::window() {
  ir::Window window{list("strides"), list("dilations"), list("pads")};
  if (text("auto_pad", "").empty()) return window;
  const int padding = choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  if (padding != 0) window.pads.clear();
  if (padding == 1) window.padding = ir::Window::Padding::extra_after;
  if (padding == 2) window.padding = ir::Window::Padding::extra_before;
  return window;
}

Value NodeImport::as_standard(std::string_view op, Values inputs, Index opset) {
  std::swap(inputs_, inputs);
  std::swap(around_.opset, opset);
  Value result = operator_table().at(op).import(*this).front();
  inputs_ = std::move(inputs);
  around_.opset = opset;
  return result;
}

Value NodeImport::as_standard(std::string_view op, Values inputs, Index opset,
                              std::vector<AttributeProto> attributes) const {
  const NodeProto proto{.op_type = op, .outputs = {op}, .attributes = std::move(attributes)};
  return NodeImport(proto, around_, {}).as_standard(op, std::move(inputs), opset);
}

Operator::Operator(std::function<Value(NodeImport&)> import)
    : import([one = std::move(import)](NodeImport& node) { return Values{one(node)}; }) {}

Values import_outputs(const Operator& op, NodeImport& node) try {
  const detail::GraphState& graph = node.around().graph;
  const ir::ValueId first_new = graph.program.size();
  if (node.opset() < 6) node.ignore("consumed_inputs");  // A hint for working in place.
  for (std::size_t index = 0; index < node.input_count(); ++index) {
    const std::optional<Encoding> encoding = encoding_of(node.maybe(index));
    if (encoding && op.encoded_inputs == Operator::EncodedInputs::refused)
      fail(ErrorCode::unsupported, "an input of the element type {}", type_name(*encoding));
    if (!op.takes_containers) require_tensor(node.maybe(index));
  }
  Values outputs = op.import(node);
  if (op.encoded_inputs == Operator::EncodedInputs::moved) {
    if (const auto encoding = encoding_of(node[0])) outputs[0] = as_encoded(outputs[0], *encoding);
  }
  outputs.resize(std::max(outputs.size(), node.output_count()));
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (!node.has_output(index)) continue;
    if (!outputs[index]) reject("it has no output {}", index + 1);
    // An operator that passes its input on still gives a value of its own, under its own name.
    if (graph.id(outputs[index]) < first_new && !is_container(outputs[index]))
      outputs[index] = identity(outputs[index]);
  }
  return outputs;
} catch (const Error& error) {
  node.origin().blame(error);
}

const OperatorTable& operator_table() {
  return made_once([] {
    OperatorTable all;
    for (const auto add : {add_activation_operators,
                           add_attention_operators,
                           add_control_operators,
                           add_convolution_operators,
                           add_roi_align,
                           add_suppression,
                           add_elementwise_operators,
                           add_experimental_operators,
                           add_layout_operators,
                           add_loss_operators,
                           add_matrix_operators,
                           add_normalization_operators,
                           add_packing_operators,
                           add_quantization_operators,
                           add_random_operators,
                           add_recurrent_operators,
                           add_reduction_operators,
                           add_resize_operators,
                           add_sampling_operators,
                           add_search_operators,
                           add_shape_operators,
                           add_signal_operators,
                           add_decoder_layers,
                           add_transposed_convolution,
                           add_block_quantization_operators,
                           add_quantized_layers,
                           add_encoder_layers,
                           add_fused_layers,
                           add_sequence_operators,
                           add_category_operators,
                           add_feature_operators,
                           add_linear_models,
                           add_support_vector_machines,
                           add_tree_ensembles,
                           extend_to_strings}) {
      add(all);
    }
    for (const char* const name : {"Cast", "Shape", "Size"})
      all.at(name).encoded_inputs = Operator::EncodedInputs::read;
    for (const char* const name :
         {"Flatten", "Gather", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"})
      all.at(name).encoded_inputs = Operator::EncodedInputs::moved;
    return all;
  });
}

}  // namespace headrace::onnx
