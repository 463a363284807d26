#include "io/onnx/importer.hpp"

#include "base/limits.hpp"
#include "base/text.hpp"
#include "base/yielding.hpp"
#include "io/onnx/containers/containers.hpp"
#include "io/onnx/encoded_values.hpp"

#include <algorithm>
#include <set>

namespace headrace::onnx {
namespace {

// A call's name goes in front of that of every node in its function.
constexpr std::size_t longest_prefix = 256;

// With the caller's attributes in the places of those that refer to them.
NodeProto with_arguments(NodeProto node, const std::vector<AttributeProto>& arguments) {
  for (AttributeProto& attribute : node.attributes) {
    const auto found = std::ranges::find(arguments, attribute.reference, &AttributeProto::name);
    if (attribute.reference.empty() || found == arguments.end()) continue;
    const std::string_view name = attribute.name;
    attribute = *found;
    attribute.name = name;
  }
  std::erase_if(node.attributes,
                [](const AttributeProto& each) { return !each.reference.empty(); });
  return node;
}

// The values that are floating-point like weights, but are not learnt. An exporter may give one
// tensor to several layers through Identity nodes.
std::set<std::string_view> find_settings(const GraphProto& graph) {
  std::set<std::string_view> names;
  for (std::size_t index = graph.nodes.size(); index-- > 0;) {
    const NodeProto& node = graph.nodes[index];
    std::size_t first = node.inputs.size();
    if (node.op_type == "BatchNormalization") first = 3;
    if (node.op_type == "Resize" || node.op_type == "Upsample") first = 1;
    if (node.op_type == "Identity" && !node.outputs.empty() && names.contains(node.outputs[0]))
      first = 0;
    for (; first < node.inputs.size(); ++first) names.insert(node.inputs[first]);
  }
  return names;
}

// An input that has the initializer as its default. A declaration that the initializer does not
// fit counts for nothing.
detail::Placeholder overridable_input(const ValueInfoProto& declared, const ir::Type& type,
                                      std::shared_ptr<const Blob> data) {
  const auto fits = [](const Dimension& dimension, Index size) {
    return dimension.size().value_or(size) == size;
  };
  const bool holds = !declared.shape || std::ranges::equal(*declared.shape, type.sizes, fits);
  return {.info = {std::string(declared.name), type.dtype,
                   holds ? declared.shape : SymbolicShape(type.sizes)},
          .names_are_labels = true,
          .default_data = std::move(data),
          .default_sizes = type.sizes};
}

std::shared_ptr<const Blob> replacement(const Tensor& given, const ir::Type& type) {
  if (given.dtype() != type.dtype || given.shape() != type.sizes) {
    reject("it is {} {}, but the tensor to replace it is {} {}", to_string(type.dtype),
           ir::describe_sizes(type.sizes), to_string(given.dtype()), to_string(given.shape()));
  }
  return detail::copy_elements(given);
}

}  // namespace

std::optional<ValueId> Importer::Frame::find(std::string_view name) const {
  if (const auto found = values.find(name); found != values.end()) return found->second;
  return outer != nullptr ? outer->find(name) : std::nullopt;
}

ValueId Importer::Frame::at(std::string_view name, const std::string& user) const {
  const std::optional<ValueId> id = find(name);
  if (!id) reject("{} uses \"{}\", which nothing gives", user, name);
  return *id;
}

Index Importer::Frame::opset(std::string_view domain) const {
  return find_opset(*opsets, domain).value_or(caller != nullptr ? caller->opset(domain) : 0);
}

Importer::Frame Importer::Frame::inner() const {
  return {this, depth + 1, opsets, caller, prefix, arguments, steps};
}

Importer::Importer(const ModelProto& model, TensorReader& tensors, const OnnxOptions& options)
    : state_(detail::GraphState::of(graph_)), tensors_(tensors), catalogue_(model) {
  info_.metadata = model.metadata;
  info_.producer = model.metadata.producer_name;
  if (const std::string& version = model.metadata.producer_version; !version.empty())
    info_.producer += (info_.producer.empty() ? "" : " ") + version;
  info_.ports.strings_ = strings_;
  for (const auto& [domain, version] : model.opsets) info_.opsets.emplace(domain, version);
  const std::optional<Index> opset = find_opset(model.opsets, "");
  info_.opset = opset.value_or(0);
  if (const std::string gap = opset ? unsupported_opset(*opset) : ""; !gap.empty())
    info_.unsupported.push_back(gap);
  if (model.graph.has_sparse_initializers) info_.unsupported.emplace_back("sparse initializers");
  catalogue_.survey(model.graph.nodes, info_, gaps_);

  Frame frame{.opsets = &model.opsets};
  const std::size_t names =
      model.graph.nodes.size() + model.graph.initializers.size() + model.graph.inputs.size();
  frame.values.reserve(names);
  state_.reserve_names(names);
  // Before IR version 4 every weight had to be listed as an input, so there that means nothing.
  import_initializers(
      model.graph, frame, options,
      model.ir_version >= 4 ? model.graph.inputs : std::span<const ValueInfoProto>());
  for (const ValueInfoProto& input : model.graph.inputs) import_input(input, options, frame);
  // With an unknown opset, or sparse weights that were not read, any node could be misread.
  if (info_.unsupported.empty()) {
    for (const NodeProto& node : model.graph.nodes) import_node(node, frame);
  }
  for (const ValueInfoProto& output : model.graph.outputs) import_output(output, frame);
  if (model.graph.outputs.empty()) reject("its graph has no outputs");
  gaps_.list(info_.unsupported);
  info_.external_files.assign(tensors.locations().begin(), tensors.locations().end());
}

void Importer::import_initializers(const GraphProto& graph, Frame& frame,
                                   const OnnxOptions& options,
                                   std::span<const ValueInfoProto> feedable) {
  const auto settings = options.is_variable ? find_settings(graph) : std::set<std::string_view>();
  const auto is_variable = [&](const std::string& name, const ir::Type& type) {
    return options.is_variable && is_floating(type.dtype) && type.rank() > 0 &&
           type.element_count() > 0 && !settings.contains(name) &&
           options.is_variable({name, type.dtype, type.sizes});
  };
  std::unordered_map<std::string_view, const ValueInfoProto*> declared;
  for (const ValueInfoProto& input : feedable) declared.emplace(input.name, &input);
  // Of two with one name the last counts, as in ONNX Runtime.
  std::unordered_map<std::string_view, const TensorProto*> last;
  for (const TensorProto& tensor : graph.initializers) last[tensor.name] = &tensor;

  std::vector<detail::Placeholder> overridable;
  std::vector<std::string_view> overridable_names;
  for (const TensorProto& tensor : graph.initializers) {
    if (last[tensor.name] != &tensor) continue;
    ir::Builder builder(state_.program,
                        std::make_shared<ir::Origin>(ir::Origin{"initializer", tensor.name}));
    const std::optional<Encoding> encoding = find_encoding(tensor.data_type);
    if (!encoding && !find_dtype(tensor.data_type) && tensor.data_type != string_type) {
      gaps_.note("the element type " + type_name(tensor.data_type), builder.origin().describe());
      define(tensor.name, lacking, frame);
      continue;
    }
    try {
      if (tensor.data_type == string_type) {
        const Scope scope(state_, builder.origin_pointer());
        define(tensor.name, state_.id(strings_->constant(state_, tensor.strings, tensor.shape)),
               frame);
        continue;
      }
      if (encoding) {
        const Scope scope(state_, builder.origin_pointer());
        define(tensor.name, state_.id(read_encoded(tensor, tensors_, state_)), frame);
        info_.weight_bytes += encoding->bytes(tensor.shape.element_count());
        continue;
      }
      const ir::Type type = TensorReader::type(tensor);
      const auto given = options.weights.find(tensor.name);
      const std::shared_ptr<const Blob> data = given != options.weights.end()
                                                   ? replacement(given->second, type)
                                                   : tensors_.start_read(tensor);
      info_.weight_bytes += type.bytes();
      if (is_variable(tensor.name, type)) {
        define(tensor.name, state_.add_variable(tensor.name, type, data), frame);
      } else if (const auto input = declared.find(tensor.name); input != declared.end()) {
        overridable.push_back(overridable_input(*input->second, type, data));
        overridable_names.push_back(tensor.name);
      } else {
        define(tensor.name, builder.constant(type, data), frame);
      }
    } catch (const Error& error) {
      builder.origin().blame(error);
    }
  }
  tensors_.finish_reads();
  if (overridable.empty()) return;
  ValueId id = state_.add_placeholders(std::move(overridable));
  for (const std::string_view name : overridable_names) define(name, id++, frame);
}

void Importer::import_node(const NodeProto& written, Frame& frame) {
  check_node_count(++nodes_read_);  // The survey cannot count a graph that is passed to a function.
  yield_to_urgent_work();
  std::optional<NodeProto> bound;
  const NodeProto& node = frame.arguments != nullptr
                              ? bound.emplace(with_arguments(written, *frame.arguments))
                              : written;
  const Scope scope(state_, std::make_shared<ir::Origin>(
                                ir::Origin{operator_name(node), frame.prefix + node_name(node)}));
  // Each call of a function copies the lists of its nodes again.
  std::size_t listed = node.inputs.size();
  for (const AttributeProto& each : node.attributes)
    listed += each.ints.size() + each.floats.size();
  if (frame.arguments != nullptr) tensors_.count_bytes(listed * sizeof(Index));
  std::vector<ValueId> inputs;
  inputs.reserve(node.inputs.size());
  for (const std::string_view name : node.inputs)
    inputs.push_back(name.empty() ? absent : frame.at(name, state_.origin->describe()));

  std::vector<ValueId> outputs;
  if (const auto [op, function] = catalogue_.find(node); function != nullptr) {
    outputs = call(*function, node, inputs, frame);
  } else if (op != nullptr && std::ranges::count(inputs, lacking) == 0) {
    outputs = apply(*op, node, inputs, frame);
  }
  for (std::size_t index = 0; index < node.outputs.size(); ++index) {
    if (!node.outputs[index].empty())
      define(node.outputs[index], outputs.empty() ? lacking : outputs[index], frame);
  }
}

std::vector<ValueId> Importer::apply(const Operator& op, const NodeProto& node,
                                     const std::vector<ValueId>& inputs, const Frame& frame) {
  const Index opset = frame.opset(node.domain);
  if (opset == 0 && is_default_domain(node.domain))
    reject("it uses {}, but names no opset for it", node.op_type);
  const auto subgraph = [&](std::string_view bytes) {
    return std::make_unique<Body>(*this, frame, bytes);
  };
  Values values;
  for (const ValueId id : inputs) values.push_back(id != absent ? state_.value(id) : Value());
  NodeImport import(node, {state_, tensors_, opset, frame.steps, subgraph, strings_.get()},
                    std::move(values));
  const auto place = [&] { return '"' + import.origin().name + '"'; };
  if (const std::string gap = unsupported_use(op, node, import); !gap.empty()) {
    if (!gaps_.has(gap)) gaps_.note(gap, place());
    return {};
  }
  try {
    std::vector<ValueId> outputs;
    for (const Value& each : import_outputs(op, import))
      outputs.push_back(each ? state_.id(each) : absent);
    if (const auto attribute = import.unread())
      gaps_.note(fmt::format("{} with the attribute {}", import.origin().op, *attribute), place());
    return outputs;
  } catch (const Body::Lacking&) {
    return {};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    gaps_.note(error.what());
    return {};
  }
}

std::vector<ValueId> Importer::call(const FunctionProto& function, const NodeProto& node,
                                    const std::vector<ValueId>& inputs, const Frame& caller) {
  const std::string user = state_.origin->describe();
  if (caller.depth >= limits::nesting)
    reject("the function {} calls itself, or lies more than {} deep", function.name,
           limits::nesting);
  if (inputs.size() > function.inputs.size() || node.outputs.size() > function.outputs.size()) {
    reject("{}: its function has only {} inputs and {} outputs", user, function.inputs.size(),
           function.outputs.size());
  }
  const std::optional<Index> opset = find_opset(function.opsets, "");
  if (const std::string gap = opset ? unsupported_opset(*opset) : ""; !gap.empty()) {
    gaps_.note(gap, user);
    return {};
  }
  std::vector<AttributeProto> arguments = node.attributes;
  arguments.insert(arguments.end(), function.defaults.begin(), function.defaults.end());
  Frame frame{nullptr,
              caller.depth + 1,
              &function.opsets,
              &caller,
              std::string(cut_to(state_.origin->name, longest_prefix)) + '/',
              &arguments,
              caller.steps};
  for (std::size_t index = 0; index < function.inputs.size(); ++index) {
    define(function.inputs[index], index < inputs.size() ? inputs[index] : absent, frame);
  }
  for (const NodeProto& inner : function.nodes) import_node(inner, frame);
  std::vector<ValueId> outputs;
  for (std::size_t index = 0; index < node.outputs.size(); ++index) {
    outputs.push_back(node.outputs[index].empty() ? absent
                                                  : frame.at(function.outputs[index], user));
    if (outputs.back() == absent && !node.outputs[index].empty())
      reject("{}: output {} is an input that is left out", user, index + 1);
  }
  return outputs;
}

void Importer::define(std::string_view name, ValueId id, Frame& frame) {
  if (!frame.values.emplace(name, id).second) reject("two values are named \"{}\"", name);
  if (frame.depth == 0 && id >= 0 && !is_container(state_.value(id)))
    state_.add_name(std::string(name), id);
}

}  // namespace headrace::onnx
