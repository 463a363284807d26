#include "io/onnx/importer.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace headrace::onnx {
namespace {

// Before 7, operators broadcast by other rules. After the last, any of them may have changed.
constexpr Index first_opset = 7, last_opset = 29;
// How far subgraphs are searched for unsupported operators.
constexpr int depth_limit = 32;

std::string operator_name(const NodeProto& node) {
  return is_default_domain(node.domain) ? std::string(node.op_type)
                                        : fmt::format("{}.{}", node.domain, node.op_type);
}

// Many exporters leave nodes unnamed.
std::string node_name(const NodeProto& node) {
  return std::string(node.name.empty() && !node.outputs.empty() ? node.outputs.front() : node.name);
}

}  // namespace

Importer::Importer(const ModelProto& model, TensorReader& tensors)
    : state_(detail::GraphState::of(graph_)), tensors_(tensors) {
  info_.producer = model.producer;
  info_.opset = model.opset.value_or(0);
  if (model.opset && (info_.opset < first_opset || info_.opset > last_opset)) {
    info_.unsupported.push_back(
        fmt::format("opset {} (supported: {} to {})", info_.opset, first_opset, last_opset));
  }
  if (model.graph.has_sparse_initializers) info_.unsupported.emplace_back("sparse initializers");

  for (const TensorProto& tensor : model.graph.initializers) import_initializer(tensor);
  for (const ValueInfoProto& input : model.graph.inputs) import_input(input);
  for (const NodeProto& node : model.graph.nodes) import_node(node);
  for (const ValueInfoProto& output : model.graph.outputs) import_output(output);
  if (model.graph.outputs.empty()) reject("its graph has no outputs");

  for (const auto& [what, gap] : gaps_) {
    std::string& line = info_.unsupported.emplace_back(what);
    if (gap.count > 0) line += ", at " + gap.first_place;
    if (gap.count > 1) line += fmt::format(" and {} more", gap.count - 1);
  }
}

void Importer::import_initializer(const TensorProto& tensor) {
  ir::Builder builder(state_.program,
                      std::make_shared<ir::Origin>(ir::Origin{"initializer", tensor.name}));
  if (!find_dtype(tensor.data_type)) {
    note_gap("the element type " + type_name(tensor.data_type), builder.origin().describe());
    return define(tensor.name, absent);
  }
  try {
    const ir::Type type = TensorReader::type(tensor);
    define(tensor.name, builder.constant(type, tensors_.read(tensor)));
    info_.weight_bytes += type.bytes();
  } catch (const Error& error) {
    builder.origin().blame(error);
  }
}

void Importer::import_input(const ValueInfoProto& input) {
  // Older models list their weights among the inputs.
  if (values_.contains(input.name)) return;
  const auto dtype = declared_dtype(input, "input");
  if (dtype) info_.inputs.push_back({std::string(input.name), *dtype, input.shape});
  define(input.name, dtype ? state_.add_placeholder(info_.inputs.back()) : absent);
}

void Importer::import_node(const NodeProto& node) {
  const auto origin =
      std::make_shared<ir::Origin>(ir::Origin{operator_name(node), node_name(node)});
  // With an unknown opset, or sparse weights that were not read, any node could be misread.
  bool importable = info_.unsupported.empty();
  std::vector<ValueId> inputs;
  for (const std::string_view name : node.inputs) {
    inputs.push_back(name.empty() || !importable ? absent : find_value(name, origin->describe()));
    importable &= name.empty() || inputs.back() != absent;
  }

  NodeImport import(node, {state_.program, origin}, std::move(inputs), info_.opset, tensors_);
  std::vector<ValueId> outputs;
  if (const Operator* op = find_operator(node, import, 0); op != nullptr && importable) {
    try {
      const ValueId first_new = state_.program.size();
      outputs = {op->import(import)};
      outputs.insert(outputs.end(), import.more_outputs.begin(), import.more_outputs.end());
      // An operator that passes its input on still gives a value of its own, under its own name.
      if (outputs.front() < first_new) outputs.front() = import.identity(outputs.front());
      if (const auto attribute = import.unread()) {
        note_gap(fmt::format("{} with the attribute {}", origin->op, *attribute),
                 '"' + origin->name + '"');
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      gaps_.try_emplace(error.what());
    }
  }
  for (std::size_t index = 0; index < node.outputs.size(); ++index) {
    if (!import.has_output(index)) continue;
    if (!outputs.empty() && index >= outputs.size())
      import.refuse(fmt::format("it has no output {}", index + 1));
    define(node.outputs[index], outputs.empty() ? absent : outputs[index]);
  }
}

void Importer::import_output(const ValueInfoProto& output) {
  const std::string name(output.name);
  const ValueId id = info_.unsupported.empty() ? find_value(name, "the list of outputs") : absent;
  std::optional<DType> dtype;
  if (output.typed) dtype = declared_dtype(output, "output");
  if (id != absent && std::ranges::count(state_.outputs, name, &detail::NamedOutput::name) == 0) {
    state_.outputs.push_back({name, id});
    dtype = state_.program[id].type.dtype;
  }
  if (dtype) info_.outputs.push_back({name, *dtype, output.shape});
}

const Operator* Importer::find_operator(const NodeProto& node, Attributes& attributes, int depth) {
  const std::string name = operator_name(node);
  ++info_.operators[name];
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.graph.empty() || depth == depth_limit) continue;
    const GraphProto body = parse_graph(attribute.graph);
    for (const NodeProto& inner : body.nodes) {
      Attributes inner_attributes(inner);
      find_operator(inner, inner_attributes, depth + 1);
    }
  }

  const auto found = operator_table().find(name);
  const auto place = [&] { return '"' + node_name(node) + '"'; };
  if (found == operator_table().end()) {
    note_gap("the operator " + name, place());
    return nullptr;
  }
  if (info_.opset == 0) reject("it uses {}, but names no opset for it", name);
  const std::string gap = found->second.unsupported ? found->second.unsupported(attributes) : "";
  if (gap.empty()) return &found->second;
  note_gap(name + " with " + gap, place());
  return nullptr;
}

std::optional<DType> Importer::declared_dtype(const ValueInfoProto& value, std::string_view role) {
  const auto dtype = find_dtype(value.element_type);
  if (!dtype) {
    note_gap(value.element_type == 0 ? "a value that is not a tensor"
                                     : "the element type " + type_name(value.element_type),
             fmt::format("{} \"{}\"", role, value.name));
  }
  return dtype;
}

ValueId Importer::find_value(std::string_view name, const std::string& user) const {
  const auto found = values_.find(name);
  if (found == values_.end()) reject("{} uses \"{}\", which nothing before it gives", user, name);
  return found->second;
}

void Importer::define(std::string_view name, ValueId id) {
  if (!values_.emplace(name, id).second) reject("two values are named \"{}\"", name);
  if (id != absent) state_.add_name(std::string(name), id);
}

void Importer::note_gap(const std::string& what, const std::string& place) {
  Gap& gap = gaps_[what];
  if (gap.count++ == 0) gap.first_place = place;
}

}  // namespace headrace::onnx
