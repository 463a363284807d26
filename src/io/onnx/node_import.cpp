#include "io/onnx/node_import.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "base/text.hpp"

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

ValueId NodeImport::input(std::size_t index) const {
  if (optional_input(index) == absent) refuse(fmt::format("input {} is missing", index + 1));
  return inputs_[index];
}

std::vector<ValueId> NodeImport::all_inputs() const {
  for (std::size_t index = 0; index < std::max<std::size_t>(inputs_.size(), 1); ++index)
    input(index);
  return inputs_;
}

ValueId NodeImport::list_input(std::string_view name, Index since, std::size_t index) {
  if (opset() >= since) return optional_input(index);
  const AttributeProto* attribute = find(name);
  return attribute != nullptr ? integers(attribute->ints) : absent;
}

const AttributeProto& NodeImport::required(std::string_view name) {
  const AttributeProto* attribute = find(name);
  if (attribute == nullptr) refuse(fmt::format("the attribute {} is missing", name));
  return *attribute;
}

ValueId NodeImport::tensor(const TensorProto& proto) {
  try {
    return constant(TensorReader::type(proto), around_.tensors.read(proto));
  } catch (const Error& error) {
    origin().blame(error);
  }
}

Values NodeImport::inputs_from(std::size_t first) const {
  Values values;
  for (std::size_t index = first; index < inputs_.size(); ++index) values.push_back((*this)[index]);
  return values;
}

std::unique_ptr<Subgraph> NodeImport::subgraph(std::string_view name) {
  if (!around_.subgraph) refuse("it has a graph as an attribute; use if_else or loop instead");
  return around_.subgraph(required(name).graph);
}

DType NodeImport::element_type(std::string_view name, DType fallback) {
  const Index number = integer(name, 0);
  if (number == 0) return fallback;
  if (const auto dtype = find_dtype(number)) return *dtype;
  fail(ErrorCode::unsupported, "{}: the element type {}", origin().describe(), type_name(number));
}

std::size_t NodeImport::find_choice(std::string_view name,
                                    std::initializer_list<std::string_view> names) {
  const std::string_view given = text(name, *names.begin());
  const auto* const found = std::ranges::find(names, given);
  if (found == names.end())
    refuse(fmt::format("{} is \"{}\", but must be one of {}", name, given,
                       quoted_list(names, std::identity())));
  return found - names.begin();
}

Index NodeImport::count(std::string_view name) {
  constexpr Index limit = 1 << 24;
  const Index number = required(name).i;
  if (number < 1 || number > limit)
    refuse(fmt::format("{} must be from 1 to {}, but is {}", name, limit, number));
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

std::vector<ValueId> import_outputs_now(const Operator& op, NodeImport& node) try {
  const ValueId first_new = node.program().size();
  if (node.opset() < 6) node.find("consumed_inputs");  // A hint for working in place.
  std::vector<ValueId> outputs{op.import(node)};
  outputs.insert(outputs.end(), node.more_outputs.begin(), node.more_outputs.end());
  outputs.resize(std::max(outputs.size(), node.output_count()), absent);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (!node.has_output(index)) continue;
    if (outputs[index] == absent) node.refuse(fmt::format("it has no output {}", index + 1));
    // An operator that passes its input on still gives a value of its own, under its own name.
    if (outputs[index] < first_new) outputs[index] = node.identity(outputs[index]);
  }
  return outputs;
} catch (const Error& error) {
  node.origin().blame(error);
}

Operator on_values(std::function<Value(NodeImport&)> import) {
  return {[import = std::move(import)](NodeImport& node) { return node.id(import(node)); }};
}

Operator on_values(std::function<Values(NodeImport&)> import) {
  return {[import = std::move(import)](NodeImport& node) {
    const Values outputs = import(node);
    for (std::size_t index = 1; index < outputs.size(); ++index)
      node.more_outputs.push_back(node.id(outputs[index]));
    return outputs.empty() ? absent : node.id(outputs.front());
  }};
}

const OperatorTable& operator_table() {
  return made_once([] {
    OperatorTable all;
    for (const auto add :
         {add_activation_operators,   add_attention_operators,     add_control_operators,
          add_convolution_operators,  add_detection_operators,     add_elementwise_operators,
          add_experimental_operators, add_layout_operators,        add_loss_operators,
          add_matrix_operators,       add_normalization_operators, add_quantization_operators,
          add_random_operators,       add_recurrent_operators,     add_reduction_operators,
          add_resize_operators,       add_sampling_operators,      add_search_operators,
          add_shape_operators,        add_signal_operators,        add_transposed_convolution}) {
      add(all);
    }
    return all;
  });
}

}  // namespace headrace::onnx
