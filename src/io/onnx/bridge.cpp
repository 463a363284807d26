// ONNX's operators for the builder, and the application's for models.

#include <algorithm>
#include <mutex>

#include "base/locks.hpp"
#include "io/onnx/catalogue.hpp"

namespace headrace {
namespace {

using onnx::AttributeProto;
using Type = AttributeProto::Type;

struct Registry {
  Mutex mutex;  // Guards `imports`.
  std::map<std::string, std::shared_ptr<const OnnxImport>> imports;
};

Registry& registry() {
  return made_once([] { return Registry(); });
}

OnnxAttribute read_attribute(const AttributeProto& attribute, onnx::TensorReader& tensors) {
  if (attribute.tensor) {
    const ir::Type type = onnx::TensorReader::type(*attribute.tensor);
    const auto data = tensors.read(*attribute.tensor);
    Tensor tensor = Tensor::zeros(type.dtype, type.sizes);
    std::copy_n(data->data(), data->size(), tensor.bytes().data());
    return tensor;
  }
  switch (attribute.type) {
    case Type::real:
      return attribute.f;
    case Type::integer:
      return attribute.i;
    case Type::text:
      return std::string(attribute.s);
    case Type::reals:
      return std::vector<double>(attribute.floats.begin(), attribute.floats.end());
    case Type::integers:
      return attribute.ints;
    case Type::texts:
      return std::vector<std::string>(attribute.strings.begin(), attribute.strings.end());
    default:
      fail(ErrorCode::unsupported, "the attribute {}, which is no number, text or tensor",
           attribute.name);
  }
}

std::vector<Value> import_registered(const OnnxImport& import, onnx::NodeImport& node) {
  OnnxNode view{
      node.around().graph.graph(), node.origin().name, node.inputs(0, node.input_count()), {},
      node.output_count(),         node.opset()};
  for (const AttributeProto& attribute : node.proto().attributes) {
    const std::string_view name = attribute.name;
    if (!view.attributes.emplace(name, read_attribute(*node.find(name), node.around().tensors))
             .second) {
      reject("it has the attribute {} twice", name);
    }
  }
  return import(view);
}

// The views point into `value`, or into `keep`.
AttributeProto write_attribute(const std::string& name, const OnnxAttribute& value,
                               std::vector<Tensor>& keep) {
  AttributeProto attribute{.name = name};
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    attribute.i = *integer;
    attribute.f = static_cast<float>(*integer);
  } else if (const auto* real = std::get_if<double>(&value)) {
    attribute.type = Type::real;
    attribute.f = static_cast<float>(*real);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    attribute.type = Type::text;
    attribute.s = *text;
  } else if (const auto* integers = std::get_if<std::vector<std::int64_t>>(&value)) {
    attribute.type = Type::integers;
    attribute.ints = *integers;
    attribute.floats.assign(integers->begin(), integers->end());
  } else if (const auto* reals = std::get_if<std::vector<double>>(&value)) {
    attribute.type = Type::reals;
    attribute.floats.assign(reals->begin(), reals->end());
  } else if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) {
    attribute.type = Type::texts;
    attribute.strings.assign(texts->begin(), texts->end());
  } else {
    const Tensor& tensor = keep.emplace_back(std::get<Tensor>(value).to_host());
    const std::span<const std::byte> bytes = tensor.bytes();
    attribute.type = Type::tensor;
    attribute.tensor = {
        .data_type = onnx::data_type_of(tensor.dtype()),
        .shape = tensor.shape(),
        .raw = std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size())};
  }
  return attribute;
}

}  // namespace

std::map<std::string, onnx::Operator> onnx::registered_operators() {
  const std::lock_guard guard(registry().mutex);
  std::map<std::string, Operator> operators;
  for (const auto& [name, import] : registry().imports) {
    operators[name] =
        Operator([import = import](NodeImport& node) { return import_registered(*import, node); });
  }
  return operators;
}

void register_onnx_operator(const std::string& domain, const std::string& op, OnnxImport import) {
  if (op.empty()) reject("register_onnx_operator: the operator's name is empty");
  const std::string name = onnx::operator_name({.op_type = op, .domain = domain});
  // The one that it replaces goes after the lock.
  auto entry = import ? std::make_shared<const OnnxImport>(std::move(import)) : nullptr;
  const std::lock_guard guard(registry().mutex);
  registry().imports[name].swap(entry);
  if (!registry().imports[name]) registry().imports.erase(name);
}

std::vector<std::string> onnx_operators() {
  std::vector<std::string> names;
  for (const auto& [name, op] : onnx::operator_table()) names.emplace_back(name);
  return names;
}

std::vector<Value> onnx_node(const Graph& graph, const std::string& op,
                             const std::vector<Value>& inputs, const OnnxAttributes& attributes,
                             const OnnxNodeOptions& options) {
  const auto found = onnx::operator_table().find(op);
  if (found == onnx::operator_table().end())
    fail(ErrorCode::unsupported, "onnx_node: Headrace has no operator \"{}\"", op);
  if (const std::string gap = onnx::unsupported_opset(options.opset); !gap.empty())
    fail(ErrorCode::unsupported, "onnx_node: {}", gap);
  onnx::NodeProto proto{.op_type = op,
                        .outputs = std::vector<std::string_view>(options.outputs, op)};
  std::vector<Tensor> kept;
  for (const auto& [name, value] : attributes)
    proto.attributes.push_back(write_attribute(name, value, kept));

  detail::GraphState& state = detail::GraphState::of(graph);
  const std::lock_guard lock(state.mutex);
  const compose::Scope scope(state, state.builder(op).origin_pointer());
  for (const Value& each : inputs) {
    if (each) state.id(each);  // Refuses a value of another graph.
  }
  onnx::TensorReader tensors({}, nullptr);
  onnx::NodeImport node(proto, {state, tensors, options.opset}, inputs);
  if (const std::string gap = unsupported_use(found->second, proto, node); !gap.empty())
    fail(ErrorCode::unsupported, "onnx_node: {}", gap);
  std::vector<Value> outputs = import_outputs(found->second, node);
  if (const auto name = node.unread())
    reject("{}: it has no attribute {} in opset {}", node.origin().describe(), *name,
           options.opset);
  outputs.resize(options.outputs);
  return outputs;
}

}  // namespace headrace
