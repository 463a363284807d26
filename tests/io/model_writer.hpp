#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "headrace/graph.hpp"

namespace headrace::test {

/// A message that is already encoded, and the field of an attribute that holds it.
struct Encoded {
  int field = 0;
  std::string bytes;
};
using Ints = std::vector<std::int64_t>;
using Attribute = std::variant<int, float, std::string, Ints, Encoded>;
using Names = std::vector<std::string>;

/// Writes small ONNX models. A node is named after its first output.
class ModelWriter {
 public:
  explicit ModelWriter(int opset = 20) : opset_(opset) {}

  ModelWriter& input(const std::string& name, DType dtype, const SymbolicShape& shape);
  ModelWriter& input_of_type(const std::string& name, int onnx_type, const SymbolicShape& shape);
  ModelWriter& output(const std::string& name);
  ModelWriter& weight(const std::string& name, const Tensor& tensor);
  /// With its elements in a list of their type, not as raw bytes. For f32, i32 and i64.
  ModelWriter& listed_weight(const std::string& name, const Tensor& tensor);
  ModelWriter& external_weight(const std::string& name, const Shape& shape,
                               const std::string& location, std::int64_t offset);
  /// `op` may start with a domain and a colon.
  ModelWriter& node(const std::string& op, const Names& inputs, const Names& outputs,
                    const std::map<std::string, Attribute>& attributes = {});
  /// The operator "own:NAME", from "x" to "y". `body` has nothing but nodes.
  ModelWriter& function(const std::string& name, const ModelWriter& body);
  ModelWriter& property(const std::string& key, const std::string& value);

  Encoded as_subgraph() const { return {6, graph_}; }
  std::string bytes() const;
  Graph load() const;

 private:
  int opset_;
  std::string graph_, model_fields_;
};

}  // namespace headrace::test
