#include "io/onnx/containers/strings.hpp"

#include <algorithm>

#include "base/limits.hpp"
#include "io/onnx/containers/containers.hpp"

namespace headrace::onnx {
namespace {

// The operator then runs on the codes, and its results are strings if its input `source` is.
void run_on_codes(Operator& op, std::optional<std::size_t> source) {
  op.takes_containers = true;
  op.import = [inner = std::move(op.import), source](NodeImport& node) {
    Values inputs = node.inputs(0, node.input_count());
    if (std::ranges::none_of(inputs, is_container)) return inner(node);
    std::ranges::transform(inputs, inputs.begin(), without_strings);
    const Values given = node.exchange_inputs(std::move(inputs));
    Values outputs = inner(node);
    node.exchange_inputs(given);
    for (Value& each : outputs) each = source ? with_strings_of(node[*source], each) : each;
    return outputs;
  };
}

// `import` takes the nodes that `applies` to.
void add_case(Operator& op, bool (*applies)(Attributes&), Value (*import)(NodeImport&)) {
  op.import = [=, other = std::move(op.import)](NodeImport& node) {
    return applies(node) ? Values{import(node)} : other(node);
  };
  op.unsupported = [=, other = std::move(op.unsupported)](Attributes& node) {
    return applies(node) ? "" : other(node);
  };
}

bool is_string_constant(Attributes& node) {
  const AttributeProto* value = node.find("value");
  return node.find("value_string") != nullptr || node.find("value_strings") != nullptr ||
         (value != nullptr && value->tensor && value->tensor->data_type == string_type);
}

Value import_string_constant(NodeImport& node) {
  if (const auto* one = node.find("value_string")) return string_constant(node, {&one->s, 1}, {});
  if (const auto* many = node.find("value_strings"))
    return string_constant(node, many->strings, {many->strings.size()});
  return any_constant(node, node.required("value").tensor.value());
}

bool casts_to_strings(Attributes& node) {
  const AttributeProto* to = node.find("to");
  return to != nullptr && to->i == string_type;
}

}  // namespace

std::optional<Index> StringTable::find(std::string_view text) const {
  const auto found = codes_.find(text);
  return found != codes_.end() ? std::optional(found->second) : std::nullopt;
}

Index StringTable::code_of(std::string_view text) {
  if (const std::optional<Index> known = find(text)) return *known;
  const Index code = size();
  codes_.emplace(strings_.emplace_back(text), code);
  return code;
}

Value StringTable::constant(detail::GraphState& graph, std::span<const std::string_view> texts,
                            const Shape& shape) {
  limits::check_rank(shape.size());
  if (shape.element_count() != std::ssize(texts)) {
    reject("its shape {} takes {} strings, but it has {}", to_string(shape), shape.element_count(),
           texts.size());
  }
  Indices codes;
  codes.reserve(texts.size());
  for (const std::string_view text : texts) codes.push_back(code_of(text));
  return as_strings(graph.value(graph.builder("").constant(
      {DType::i64, shape}, Blob::copy_of(codes.data(), codes.size() * sizeof(Index)))));
}

Value string_constant(const NodeImport& node, std::span<const std::string_view> texts,
                      const Shape& shape) {
  if (node.around().strings == nullptr) fail(ErrorCode::unsupported, "strings outside a model");
  return node.around().strings->constant(node.around().graph, texts, shape);
}

Value any_constant(const NodeImport& node, const TensorProto& tensor) {
  return tensor.data_type == string_type ? string_constant(node, tensor.strings, tensor.shape)
                                         : node.tensor(tensor);
}

void extend_to_strings(OperatorTable& table) {
  for (const char* const name :
       {"Compress", "Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND",
        "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze",
        "ai.onnx.ml.ArrayFeatureExtractor"})
    run_on_codes(table.at(name), 0);
  run_on_codes(table.at("Where"), 1);
  for (const char* const name : {"Equal", "Shape", "Size"}) run_on_codes(table.at(name), {});
  table.at("Identity").takes_containers = true;
  add_case(table.at("Constant"), is_string_constant, import_string_constant);

  Operator& cast = table.at("Cast");
  cast.takes_containers = true;
  cast.import = [numbers = std::move(cast.import)](NodeImport& node) {
    require_tensor(node[0]);
    return numbers(node);
  };
  add_case(cast, casts_to_strings, [](NodeImport& node) {
    node.ignore("saturate");
    if (!is_strings(node[0])) fail(ErrorCode::unsupported, "a cast of numbers to strings");
    return node[0];
  });
}

}  // namespace headrace::onnx
