#pragma once

#include <map>
#include <string>

#include "headrace/onnx.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {

/// With its domain in front, unless that is the default one.
std::string operator_name(const NodeProto& node);
/// Many exporters leave nodes unnamed, so it may be that of the first output.
std::string node_name(const NodeProto& node);

/// Words for an opset that cannot be read, or nothing.
std::string unsupported_opset(Index opset);

/// Throws past the limit for subgraphs and functions.
void check_nesting(int depth);
/// Throws past the limit for a model with its functions written out.
void check_node_count(std::size_t count);

/// What a model needs that Headrace lacks.
class Gaps {
 public:
  void note(const std::string& what, const std::string& place);
  void note(const std::string& line) { gaps_.try_emplace(line); }
  bool has(const std::string& what) const { return gaps_.contains(what); }
  void list(std::vector<std::string>& lines) const;

 private:
  struct Gap {
    std::size_t count = 0;
    std::string first_place;
  };
  std::map<std::string, Gap> gaps_;
};

/// What each operator of one model stands for: the application's, a function of the model, or
/// Headrace's own, in that order.
class Catalogue {
 public:
  /// At most one is set.
  struct Entry {
    const Operator* op = nullptr;
    const FunctionProto* function = nullptr;
  };

  explicit Catalogue(const ModelProto& model);

  Entry find(const NodeProto& node) const;
  /// Counts the nodes, with those of their subgraphs and functions, and notes what they lack. It
  /// needs no inputs, so it also sees what lies behind an unsupported node. Gives the number of
  /// nodes with the functions written out.
  std::size_t survey(const std::vector<NodeProto>& nodes, ModelInfo& info, Gaps& gaps,
                     int depth = 0);

 private:
  std::map<std::string, Operator> registered_;
  std::map<std::pair<std::string, std::string_view>, const FunctionProto*> functions_;
  std::map<const FunctionProto*, std::size_t> surveyed_;  // With their numbers of nodes.
};

/// What the node asks of its operator that is not supported, or nothing.
std::string unsupported_use(const Operator& op, const NodeProto& node, Attributes& attributes);

/// The application's operators as of now, by `operator_name`.
std::map<std::string, Operator> registered_operators();

}  // namespace headrace::onnx
