// The importer's part that makes a model's inputs and outputs those of its graph.

#include "base/limits.hpp"
#include "io/onnx/containers/containers.hpp"
#include "io/onnx/importer.hpp"

namespace headrace::onnx {
namespace {

std::optional<SymbolicShape> port_shape(const ValueInfoProto& value, const OnnxType& type) {
  return type.kind == OnnxType::Kind::tensor ? value.shape : std::nullopt;
}

void fix_sizes(SymbolicShape& shape, const ValueInfoProto& input, const OnnxOptions& options) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto fix = [&](const std::map<std::string, Index>& sizes, const std::string& key) {
      const auto found = sizes.find(key);
      if (key.empty() || found == sizes.end()) return;
      if (shape[axis].size().value_or(found->second) != found->second) {
        reject("axis {} of input \"{}\" has the size {}, so it cannot be fixed at {}", axis,
               input.name, *shape[axis].size(), found->second);
      }
      shape[axis] = found->second;
    };
    fix(options.named_sizes, shape[axis].name());
    fix(options.denoted_sizes, std::string(input.denotations[axis]));
  }
}

}  // namespace

void Importer::import_input(const ValueInfoProto& input, const OnnxOptions& options, Frame& frame) {
  if (frame.values.contains(input.name)) return;  // It has an initializer.
  std::vector<OnnxPort>& ports = info_.ports.inputs_;
  if (ports.size() == limits::ports) reject("it has over {} inputs", limits::ports);
  const std::optional<OnnxType> type = usable_type(input, "input");
  if (!type) return define(input.name, lacking, frame);
  OnnxPort& port =
      ports.emplace_back(OnnxPort{std::string(input.name), *type, port_shape(input, *type)});
  if (port.shape) fix_sizes(*port.shape, input, options);
  if (type->is_plain()) info_.inputs.push_back({port.name, *type->dtype, port.shape});

  Values parts;
  for (const ValueInfo& part : parts_of(port))
    parts.push_back(
        state_.value(state_.add_placeholders({{.info = part, .names_are_labels = true}})));
  const Scope scope(state_, std::make_shared<ir::Origin>(ir::Origin{"input", port.name}));
  std::span<const Value> rest = parts;
  define(input.name, state_.id(assemble(*type, rest)), frame);
}

void Importer::import_output(const ValueInfoProto& output, const Frame& frame) {
  const std::string name(output.name);
  const ValueId id = info_.unsupported.empty() ? frame.at(name, "the list of outputs") : lacking;
  std::optional<OnnxType> type;
  if (output.typed) type = usable_type(output, "output");
  if (id != lacking) type = onnx_type_of(state_.value(id));
  if (!type) return;
  const OnnxPort& port =
      info_.ports.outputs_.emplace_back(OnnxPort{name, *type, port_shape(output, *type)});
  if (type->is_plain()) info_.outputs.push_back({name, *type->dtype, port.shape});
  if (id == lacking) return;
  if (type->is_plain() && port.shape) state_.declared_shapes.emplace(id, *port.shape);

  const Scope scope(state_, std::make_shared<ir::Origin>(ir::Origin{"output", name}));
  Values tensors;
  take_apart(state_.value(id), *type, tensors);
  auto tensor = tensors.begin();
  for (const ValueInfo& part : parts_of(port)) {
    // An output may be an input too, or be listed twice.
    if (!state_.has_name(part.name)) state_.add_name(part.name, state_.id(identity(*tensor)));
    state_.outputs.push_back({part.name, state_.find(part.name)});
    ++tensor;
  }
}

std::optional<OnnxType> Importer::usable_type(const ValueInfoProto& value,
                                              std::string_view role) try {
  return declared_type(value);
} catch (const Error& error) {
  gaps_.note(error.what(), fmt::format("{} \"{}\"", role, value.name));
  return std::nullopt;
}

}  // namespace headrace::onnx
