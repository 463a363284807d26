#include "io/onnx/containers/strings.hpp"

#include <algorithm>
#include <charconv>

#include "base/limits.hpp"
#include "io/onnx/containers/containers.hpp"

namespace headrace::onnx {
namespace {

constexpr Index numeral_limit = Index{1} << 62;  // Added to a numeral's code, it gives its number.

std::optional<Index> numeral_code(std::string_view text) {
  Index number = 0;
  const bool parsed =
      std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc();
  if (!parsed || number < -numeral_limit || number >= numeral_limit ||
      std::to_string(number) != text)
    return {};
  return number - numeral_limit;
}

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

Value import_cast_to_strings(NodeImport& node) {
  node.ignore("saturate");
  if (is_strings(node[0])) return node[0];
  require_tensor(node[0]);
  if (is_floating(node[0].dtype())) fail(ErrorCode::unsupported, "a cast of floats to strings");
  const Value numbers = cast(node[0], DType::i64);
  if (size_of(node[0].dtype()) < sizeof(Index)) return as_strings(numbers - numeral_limit);
  const Index least = node[0].dtype() == DType::u64 ? 0 : -numeral_limit;
  const Value too_long = logical_or(less(numbers, least), greater_equal(numbers, numeral_limit));
  return as_strings(only_if(numbers, equal(sum(cast(too_long, DType::i64)), 0),
                            "an integer of over 62 bits cannot become a string") -
                    numeral_limit);
}

}  // namespace

std::string StringTable::operator[](Index code) const {
  return code < 0 ? std::to_string(code + numeral_limit) : strings_[code];
}

std::optional<Index> StringTable::find(std::string_view text) const {
  const auto found = codes_.find(text);
  return found != codes_.end() ? found->second : numeral_code(text);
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
  add_case(cast, casts_to_strings, import_cast_to_strings);
}

}  // namespace headrace::onnx
