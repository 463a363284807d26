#pragma once

// The parts of ONNX's messages that the importer uses. Views point into the model's bytes.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/onnx.hpp"

namespace headrace::onnx {

struct TensorProto {
  std::string name;
  int data_type = 0;
  Shape shape;
  std::optional<std::string_view> raw;
  /// The elements of a tensor with no raw data, as the bits of each widened to 64.
  std::vector<std::uint64_t> words;
  std::vector<std::string_view> strings;
  bool external = false;
  std::string location, offset, length;
};

struct AttributeProto {
  enum class Type { real = 1, integer, text, tensor, graph, reals, integers, texts };

  std::string_view name;
  Type type = {};
  /// Within a function: the caller's attribute that it stands for.
  std::string_view reference = {};
  float f = 0;
  std::int64_t i = 0;
  std::string_view s;
  std::optional<TensorProto> tensor;
  std::vector<float> floats;
  std::vector<std::int64_t> ints;
  std::vector<std::string_view> strings;
  std::string_view graph, type_proto;  ///< Not parsed yet.
};

struct NodeProto {
  std::string_view name, op_type, domain, overload;
  std::vector<std::string_view> inputs, outputs;
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  std::string_view name;
  bool typed = false;
  /// What is around its tensors, outermost first: 'o' for an optional, 's' for a sequence and 'm'
  /// for a map.
  std::string containers;
  int element_type = 0, key_type = 0;
  std::optional<SymbolicShape> shape;
  std::vector<std::string_view> denotations;  ///< One for each axis.
};

struct GraphProto {
  std::string_view name, description;
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs, outputs;
  bool has_sparse_initializers = false;
};

/// The version of each domain. The default domain is "".
using Opsets = std::map<std::string_view, std::int64_t>;
std::optional<std::int64_t> find_opset(const Opsets& opsets, std::string_view domain);

struct FunctionProto {
  std::string_view name, domain, overload;
  Opsets opsets;
  std::vector<std::string_view> inputs, outputs;
  std::vector<AttributeProto> defaults;
  std::vector<NodeProto> nodes;
};

struct ModelProto {
  std::int64_t ir_version = 0;
  ModelMetadata metadata;
  Opsets opsets;
  GraphProto graph;
  std::vector<FunctionProto> functions;
};

/// These throw `invalid_argument` for bytes that are truncated, damaged or something else.
ModelProto parse_model(std::string_view bytes);
GraphProto parse_graph(std::string_view bytes);
ValueInfoProto parse_type(std::string_view bytes);
/// Nothing for bytes that are not a tensor.
std::optional<TensorProto> try_parse_tensor(std::string_view bytes);
/// Whether they have a graph and an opset.
bool is_model(std::string_view bytes);

constexpr bool is_default_domain(std::string_view domain) {
  return domain.empty() || domain == "ai.onnx";
}

}  // namespace headrace::onnx
