#include "io/onnx/node_import.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace headrace::onnx {

const AttributeProto* Attributes::find(std::string_view name) {
  const auto found = std::ranges::find(node_.attributes, name, &AttributeProto::name);
  if (found == node_.attributes.end()) return nullptr;
  read_[found - node_.attributes.begin()] = true;
  return &*found;
}

Index Attributes::integer(std::string_view name, Index fallback) {
  const AttributeProto* attribute = find(name);
  return attribute != nullptr ? attribute->i : fallback;
}

double Attributes::real(std::string_view name, double fallback) {
  const AttributeProto* attribute = find(name);
  return attribute != nullptr ? attribute->f : fallback;
}

std::string_view Attributes::text(std::string_view name, std::string_view fallback) {
  const AttributeProto* attribute = find(name);
  return attribute != nullptr ? attribute->s : fallback;
}

Indices Attributes::list(std::string_view name) {
  const AttributeProto* attribute = find(name);
  return attribute != nullptr ? attribute->ints : Indices();
}

std::optional<std::string_view> Attributes::unread() const {
  const auto found = std::find(read_.begin(), read_.end(), false);
  if (found == read_.end()) return {};
  return node_.attributes[found - read_.begin()].name;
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
  if (opset_ >= since) return optional_input(index);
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
    return constant(TensorReader::type(proto), tensors_.read(proto));
  } catch (const Error& error) {
    origin().blame(error);
  }
}

const OperatorTable& operator_table() {
  static const OperatorTable table = [] {
    OperatorTable all;
    add_elementwise_operators(all);
    add_shape_operators(all);
    add_layer_operators(all);
    return all;
  }();
  return table;
}

}  // namespace headrace::onnx
