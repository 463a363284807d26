#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>

#include "graph/graph_state.hpp"
#include "headrace/onnx.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {

/// Builds the graph of a model. It goes on past what is unsupported, to list all of it; anything
/// invalid throws.
class Importer {
 public:
  Importer(const ModelProto& model, TensorReader& tensors);

  /// Of use only if nothing is unsupported.
  Graph take_graph() { return std::move(graph_); }
  const ModelInfo& info() const { return info_; }

 private:
  struct Gap {
    std::size_t count = 0;
    std::string first_place;
  };

  void import_initializer(const TensorProto& tensor);
  void import_input(const ValueInfoProto& input);
  void import_node(const NodeProto& node);
  void import_output(const ValueInfoProto& output);
  /// The node's operator, or null after noting why it cannot be imported.
  const Operator* find_operator(const NodeProto& node, Attributes& attributes, int depth);
  std::optional<DType> declared_dtype(const ValueInfoProto& value, std::string_view role);
  ValueId find_value(std::string_view name, const std::string& user) const;
  void define(std::string_view name, ValueId id);
  void note_gap(const std::string& what, const std::string& place);

  Graph graph_;
  detail::GraphState& state_;
  TensorReader& tensors_;
  ModelInfo info_;
  /// A value that comes from something unsupported is `absent`.
  std::unordered_map<std::string_view, ValueId> values_;
  std::map<std::string, Gap> gaps_;
};

}  // namespace headrace::onnx
