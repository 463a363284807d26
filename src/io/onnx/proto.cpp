#include "io/onnx/proto.hpp"

#include <protozero/pbf_reader.hpp>

#include "base/fail.hpp"
#include "base/limits.hpp"
#include "io/recognize.hpp"

namespace headrace::onnx {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

// A message's fields in turn. protozero only asserts that a field has the wire type that is asked
// for, so that is checked here.
class Fields {
 public:
  explicit Fields(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  bool next() { return reader_.next(); }
  std::uint32_t number() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  std::string_view bytes() {
    const protozero::data_view view = expect(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  std::int64_t integer() { return expect(Wire::varint).get_int64(); }
  float real() { return expect(Wire::fixed32).get_float(); }

  // A repeated number may be packed into one field, or take one each.
  template <class List>
  void append_integers(List& list) {
    if (!packed()) return list.push_back(integer());
    for (const std::int64_t value : reader_.get_packed_int64()) list.push_back(value);
  }
  void append_bits32(std::vector<std::uint64_t>& list) {
    if (!packed()) return list.push_back(expect(Wire::fixed32).get_fixed32());
    for (const std::uint32_t value : reader_.get_packed_fixed32()) list.push_back(value);
  }
  void append_bits64(std::vector<std::uint64_t>& list) {
    if (!packed()) return list.push_back(expect(Wire::fixed64).get_fixed64());
    for (const std::uint64_t value : reader_.get_packed_fixed64()) list.push_back(value);
  }
  void append_reals(std::vector<float>& list) {
    if (!packed()) return list.push_back(real());
    for (const float value : reader_.get_packed_float()) list.push_back(value);
  }

 private:
  bool packed() const { return reader_.wire_type() == Wire::length_delimited; }
  pbf_reader& expect(Wire wire) {
    if (reader_.wire_type() != wire) throw protozero::unknown_pbf_wire_type_exception();
    return reader_;
  }

  pbf_reader reader_;
};

// Two bytes of a file can stand for hundreds in a list, so each list has a limit.
template <class T>
void add_within(std::size_t limit, std::string_view what, std::vector<T>& list, T item) {
  if (list.size() == limit) reject("it has over {} {}", limit, what);
  list.push_back(std::move(item));
}

// The last field of that number, for messages of which little is needed.
std::optional<std::string_view> field_bytes(std::string_view message, std::uint32_t number) {
  std::optional<std::string_view> found;
  for (Fields fields(message); fields.next();) {
    fields.number() == number ? void(found = fields.bytes()) : fields.skip();
  }
  return found;
}

std::optional<std::int64_t> field_integer(std::string_view message, std::uint32_t number) {
  std::optional<std::int64_t> found;
  for (Fields fields(message); fields.next();) {
    fields.number() == number ? void(found = fields.integer()) : fields.skip();
  }
  return found;
}

void parse_external_entry(std::string_view entry, TensorProto& tensor) {
  const auto key = field_bytes(entry, 1);
  const std::string_view value = field_bytes(entry, 2).value_or("");
  if (key == "location") tensor.location = value;
  if (key == "offset") tensor.offset = value;
  if (key == "length") tensor.length = value;
}

TensorProto parse_tensor(std::string_view bytes) {
  TensorProto tensor;
  for (Fields fields(bytes); fields.next();) {
    switch (fields.number()) {
      case 1:
        fields.append_integers(tensor.shape);
        break;
      case 2:
        tensor.data_type = static_cast<int>(fields.integer());
        break;
      case 4:
        fields.append_bits32(tensor.words);
        break;
      case 5:
      case 7:
      case 11:
        fields.append_integers(tensor.words);
        break;
      case 6:
        tensor.strings.push_back(fields.bytes());
        break;
      case 8:
        tensor.name = fields.bytes();
        break;
      case 9:
        tensor.raw = fields.bytes();
        break;
      case 10:
        fields.append_bits64(tensor.words);
        break;
      case 13:
        parse_external_entry(fields.bytes(), tensor);
        break;
      case 14:
        tensor.external = fields.integer() == 1;
        break;
      default:
        fields.skip();
    }
  }
  return tensor;
}

AttributeProto parse_attribute(std::string_view bytes) {
  AttributeProto attribute;
  for (Fields fields(bytes); fields.next();) {
    switch (fields.number()) {
      case 1:
        attribute.name = fields.bytes();
        break;
      case 2:
        attribute.f = fields.real();
        break;
      case 3:
        attribute.i = fields.integer();
        break;
      case 4:
        attribute.s = fields.bytes();
        break;
      case 5:
        attribute.tensor = parse_tensor(fields.bytes());
        break;
      case 6:
        attribute.graph = fields.bytes();
        break;
      case 7:
        fields.append_reals(attribute.floats);
        break;
      case 8:
        fields.append_integers(attribute.ints);
        break;
      case 9:
        attribute.strings.push_back(fields.bytes());
        break;
      case 14:
        attribute.type_proto = fields.bytes();
        break;
      case 20:
        attribute.type = static_cast<AttributeProto::Type>(fields.integer());
        break;
      case 21:
        attribute.reference = fields.bytes();
        break;
      default:
        fields.skip();
    }
  }
  return attribute;
}

NodeProto parse_node(std::string_view bytes) {
  NodeProto node;
  for (Fields fields(bytes); fields.next();) {
    switch (fields.number()) {
      case 1:
        node.inputs.push_back(fields.bytes());
        break;
      case 2:
        node.outputs.push_back(fields.bytes());
        break;
      case 3:
        node.name = fields.bytes();
        break;
      case 4:
        node.op_type = fields.bytes();
        break;
      case 5:
        add_within(limits::attributes, "attributes in one node", node.attributes,
                   parse_attribute(fields.bytes()));
        break;
      case 7:
        node.domain = fields.bytes();
        break;
      case 8:
        node.overload = fields.bytes();
        break;
      default:
        fields.skip();
    }
  }
  return node;
}

void parse_opset(std::string_view entry, Opsets& opsets) {
  const std::string_view domain = field_bytes(entry, 1).value_or("");
  const std::optional<std::int64_t> version = field_integer(entry, 2);
  if (version) opsets[is_default_domain(domain) ? "" : domain] = *version;
  if (opsets.size() > limits::model_nodes) reject("it has over {} opsets", limits::model_nodes);
}

FunctionProto parse_function(std::string_view bytes) {
  FunctionProto function;
  for (Fields fields(bytes); fields.next();) {
    switch (fields.number()) {
      case 1:
        function.name = fields.bytes();
        break;
      case 4:
        function.inputs.push_back(fields.bytes());
        break;
      case 5:
        function.outputs.push_back(fields.bytes());
        break;
      case 7:
        add_within(limits::model_nodes, "nodes", function.nodes, parse_node(fields.bytes()));
        break;
      case 9:
        parse_opset(fields.bytes(), function.opsets);
        break;
      case 10:
        function.domain = fields.bytes();
        break;
      case 11:
        add_within(limits::attributes, "attributes in one function", function.defaults,
                   parse_attribute(fields.bytes()));
        break;
      case 13:
        function.overload = fields.bytes();
        break;
      default:
        fields.skip();
    }
  }
  return function;
}

Dimension parse_dimension(std::string_view bytes) {
  // Some exporters mark a free size with -1.
  if (const auto size = field_integer(bytes, 1)) return *size >= 0 ? Dimension(*size) : Dimension();
  return std::string(field_bytes(bytes, 2).value_or(""));
}

// Notes the containers, and gives the type within them. No usable type has more than three.
std::string_view unwrap_containers(std::string_view type, ValueInfoProto& info) {
  while (info.containers.size() < 4) {
    if (const auto sequence = field_bytes(type, 4)) {
      info.containers += 's';
      type = field_bytes(*sequence, 1).value_or("");
    } else if (const auto map = field_bytes(type, 5)) {
      info.containers += 'm';
      info.key_type = static_cast<int>(field_integer(*map, 1).value_or(0));
      type = field_bytes(*map, 2).value_or("");
    } else if (const auto optional = field_bytes(type, 9)) {
      info.containers += 'o';
      type = field_bytes(*optional, 1).value_or("");
    } else {
      break;
    }
  }
  return type;
}

ValueInfoProto parse_typed(std::string_view name, std::string_view type) {
  ValueInfoProto info{.name = name, .typed = !type.empty()};
  const std::string_view tensor = field_bytes(unwrap_containers(type, info), 1).value_or("");
  info.element_type = static_cast<int>(field_integer(tensor, 1).value_or(0));
  const auto shape = field_bytes(tensor, 2);
  if (!shape) return info;
  info.shape.emplace();
  for (Fields fields(*shape); fields.next();) {
    if (fields.number() != 1) {
      fields.skip();
      continue;
    }
    if (info.shape->size() == limits::rank)
      reject("\"{}\" has more axes than the limit of {}", name, limits::rank);
    const std::string_view dimension = fields.bytes();
    info.shape->push_back(parse_dimension(dimension));
    info.denotations.push_back(field_bytes(dimension, 3).value_or(""));
  }
  return info;
}

ValueInfoProto parse_value_info(std::string_view bytes) {
  return parse_typed(field_bytes(bytes, 1).value_or(""), field_bytes(bytes, 2).value_or(""));
}

// Takes a field of the model, and skips any that is no metadata.
void parse_metadata(Fields& fields, ModelMetadata& metadata) {
  switch (fields.number()) {
    case 2:
      metadata.producer_name = fields.bytes();
      break;
    case 3:
      metadata.producer_version = fields.bytes();
      break;
    case 4:
      metadata.domain = fields.bytes();
      break;
    case 5:
      metadata.version = fields.integer();
      break;
    case 6:
      metadata.description = fields.bytes();
      break;
    case 14: {
      const std::string_view entry = fields.bytes();
      metadata.properties[std::string(field_bytes(entry, 1).value_or(""))] =
          field_bytes(entry, 2).value_or("");
      break;
    }
    default:
      fields.skip();
  }
}

[[noreturn]] void refuse_foreign(std::string_view bytes) {
  io::refuse_format("an ONNX model", bytes);
}

}  // namespace

GraphProto parse_graph(std::string_view bytes) try {
  GraphProto graph;
  for (Fields fields(bytes); fields.next();) {
    switch (fields.number()) {
      case 1:
        add_within(limits::model_nodes, "nodes", graph.nodes, parse_node(fields.bytes()));
        break;
      case 2:
        graph.name = fields.bytes();
        break;
      case 10:
        graph.description = fields.bytes();
        break;
      case 5:
        add_within(limits::model_nodes, "weights", graph.initializers,
                   parse_tensor(fields.bytes()));
        break;
      case 11:
        add_within(limits::model_nodes, "inputs", graph.inputs, parse_value_info(fields.bytes()));
        break;
      case 12:
        add_within(limits::ports, "outputs", graph.outputs, parse_value_info(fields.bytes()));
        break;
      case 15:
        graph.has_sparse_initializers = true;
        [[fallthrough]];
      default:
        fields.skip();
    }
  }
  return graph;
} catch (const protozero::exception&) {
  reject("it is damaged: its graph is not valid ONNX");
}

ValueInfoProto parse_type(std::string_view bytes) try {
  return parse_typed("type", bytes);
} catch (const protozero::exception&) {
  reject("it is damaged: its type is not valid ONNX");
}

std::optional<TensorProto> try_parse_tensor(std::string_view bytes) try {
  TensorProto tensor = parse_tensor(bytes);
  if (tensor.data_type == 0) return {};
  return tensor;
} catch (const protozero::exception&) {
  return {};
}

bool is_model(std::string_view bytes) try {
  return field_bytes(bytes, 7) && field_bytes(bytes, 8);
} catch (const protozero::exception&) {
  return false;
}

std::optional<std::int64_t> find_opset(const Opsets& opsets, std::string_view domain) {
  const auto found = opsets.find(is_default_domain(domain) ? "" : domain);
  return found != opsets.end() ? std::optional(found->second) : std::nullopt;
}

ModelProto parse_model(std::string_view bytes) {
  ModelProto model;
  std::optional<std::string_view> graph;
  // Every writer puts the IR version first, which tells a damaged model from another kind of file.
  const bool starts_as_model = bytes.starts_with('\x08');
  bool has_opsets = false;
  try {
    for (Fields fields(bytes); fields.next();) {
      const std::uint32_t number = fields.number();
      if (number == 1) {
        model.ir_version = fields.integer();
      } else if (number == 7) {
        graph = fields.bytes();
      } else if (number == 8) {
        has_opsets = true;
        parse_opset(fields.bytes(), model.opsets);
      } else if (number == 25) {
        add_within(limits::model_nodes, "functions", model.functions,
                   parse_function(fields.bytes()));
      } else {
        parse_metadata(fields, model.metadata);
      }
    }
  } catch (const protozero::end_of_buffer_exception&) {
    if (starts_as_model)
      reject("it is truncated: a part of it runs past its {} bytes", bytes.size());
    refuse_foreign(bytes);
  } catch (const protozero::exception&) {
    refuse_foreign(bytes);
  }
  if (!graph && !starts_as_model) refuse_foreign(bytes);
  // Models name their opsets only from IR version 3 on.
  if (!has_opsets && (model.ir_version == 1 || model.ir_version == 2)) model.opsets[""] = 1;
  if (!graph || (!has_opsets && model.opsets.empty())) {
    reject("it is truncated, or not an ONNX model: it has no {}", graph ? "opset" : "graph");
  }
  model.graph = parse_graph(*graph);
  model.metadata.graph_name = model.graph.name;
  model.metadata.graph_description = model.graph.description;
  return model;
}

}  // namespace headrace::onnx
