#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "graph/graph_state.hpp"
#include "headrace/onnx.hpp"
#include "io/onnx/catalogue.hpp"
#include "io/onnx/containers/strings.hpp"

namespace headrace::onnx {

using ir::absent;
using ir::ValueId;

/// Builds the graph of a model. It goes on past what is unsupported, to list all of it; anything
/// invalid throws. The nodes of its graph and of its functions must be sorted.
class Importer {
 public:
  Importer(const ModelProto& model, TensorReader& tensors, const OnnxOptions& options);

  /// The graph is incomplete if `info()` lists anything as unsupported.
  Graph take_graph() { return std::move(graph_); }
  const ModelInfo& info() const { return info_; }

 private:
  class Body;

  /// The names of the model's graph, of a subgraph, or of one call of a function.
  struct Frame {
    const Frame* outer = nullptr;  ///< Whose names it can read too.
    int depth = 0;
    const Opsets* opsets = nullptr;                          ///< Of its model or its function.
    const Frame* caller = nullptr;                           ///< Of the function that it is in.
    std::string prefix = {};                                 ///< For the names of its nodes.
    const std::vector<AttributeProto>* arguments = nullptr;  ///< Of the function that it is in.
    Values steps = {};
    /// A value is `absent` if it is an input that was left out, and `lacking` if it comes from
    /// something unsupported.
    std::unordered_map<std::string_view, ValueId> values = {};

    std::optional<ValueId> find(std::string_view name) const;
    /// Throws if there is none.
    ValueId at(std::string_view name, const std::string& user) const;
    /// 0 if neither its function nor one of the callers names the domain.
    Index opset(std::string_view domain) const;
    /// For a subgraph.
    Frame inner() const;
  };
  static constexpr ValueId lacking = -2;

  /// An initializer that is named among `feedable` becomes the default of an input.
  void import_initializers(const GraphProto& graph, Frame& frame, const OnnxOptions& options = {},
                           std::span<const ValueInfoProto> feedable = {});
  void import_input(const ValueInfoProto& input, const OnnxOptions& options, Frame& frame);
  void import_output(const ValueInfoProto& output, const Frame& frame);
  void import_node(const NodeProto& written, Frame& frame);
  /// These two give no outputs if something is unsupported.
  std::vector<ValueId> apply(const Operator& op, const NodeProto& node,
                             const std::vector<ValueId>& inputs, const Frame& frame);
  std::vector<ValueId> call(const FunctionProto& function, const NodeProto& node,
                            const std::vector<ValueId>& inputs, const Frame& caller);
  std::optional<OnnxType> usable_type(const ValueInfoProto& value, std::string_view role);
  void define(std::string_view name, ValueId id, Frame& frame);

  Graph graph_;
  detail::GraphState& state_;
  TensorReader& tensors_;
  Catalogue catalogue_;
  const std::shared_ptr<StringTable> strings_ = std::make_shared<StringTable>();
  ModelInfo info_;
  Gaps gaps_;
  std::size_t nodes_read_ = 0;
};

/// A subgraph, within the frame of its node.
class Importer::Body final : public Subgraph {
 public:
  /// Thrown to abandon a node whose subgraph needs something unsupported, which is already noted.
  struct Lacking {};

  Body(Importer& importer, const Frame& outer, std::string_view bytes);

  std::vector<ValueInfoProto> parameters(std::size_t count) const override;
  Values call(const Values& inputs, const Value& step) override;
  Values branch(const Value& condition, bool taken_if) override;

 private:
  Values build(Frame& frame, const Values& inputs);
  void guard_names(const GraphProto& graph, const Value& condition, bool taken_if, Frame& guards,
                   int depth);

  Importer& importer_;
  const Frame& outer_;
  GraphProto proto_;
};

}  // namespace headrace::onnx
