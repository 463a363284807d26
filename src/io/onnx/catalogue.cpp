#include "io/onnx/catalogue.hpp"

#include "base/limits.hpp"

namespace headrace::onnx {
namespace {

std::string missing_operator(const NodeProto& node) {
  // Their weights are in blocks whose size suits one processor, and the file does not give it.
  const bool blocked = node.domain == "com.microsoft.nchwc";
  return "the operator " + operator_name(node) +
         (blocked ? " (ONNX Runtime saves it for one processor; save the model at "
                    "ORT_ENABLE_EXTENDED instead)"
                  : "");
}

}  // namespace

void check_nesting(int depth) {
  if (depth > limits::nesting)
    reject("its subgraphs and functions lie more than {} deep", limits::nesting);
}

void check_node_count(std::size_t count) {
  if (count > limits::model_nodes)
    reject("with its functions written out, it has over {} nodes", limits::model_nodes);
}

std::string operator_name(const NodeProto& node) {
  return is_default_domain(node.domain) ? std::string(node.op_type)
                                        : fmt::format("{}.{}", node.domain, node.op_type);
}

std::string node_name(const NodeProto& node) {
  return std::string(node.name.empty() && !node.outputs.empty() ? node.outputs.front() : node.name);
}

std::string unsupported_opset(Index opset) {
  // After the last, any operator may have changed.
  constexpr Index first = 1, last = 29;
  return opset >= first && opset <= last
             ? ""
             : fmt::format("opset {} (supported: {} to {})", opset, first, last);
}

void Gaps::note(const std::string& what, const std::string& place) {
  Gap& gap = gaps_[what];
  if (gap.count++ == 0) gap.first_place = place;
}

void Gaps::list(std::vector<std::string>& lines) const {
  for (const auto& [what, gap] : gaps_) {
    std::string& line = lines.emplace_back(what);
    if (gap.count > 0) line += ", at " + gap.first_place;
    if (gap.count > 1) line += fmt::format(" and {} more", gap.count - 1);
  }
}

std::string unsupported_use(const Operator& op, const NodeProto& node, Attributes& attributes) {
  const std::string gap = op.unsupported ? op.unsupported(attributes) : "";
  return gap.empty() ? gap : operator_name(node) + " with " + gap;
}

Catalogue::Catalogue(const ModelProto& model) : registered_(registered_operators()) {
  for (const FunctionProto& function : model.functions) {
    functions_[{operator_name({.op_type = function.name, .domain = function.domain}),
                function.overload}] = &function;
  }
}

Catalogue::Entry Catalogue::find(const NodeProto& node) const {
  const std::string name = operator_name(node);
  if (const auto found = registered_.find(name); found != registered_.end())
    return {&found->second};
  if (const auto found = functions_.find({name, node.overload}); found != functions_.end())
    return {.function = found->second};
  const auto found = operator_table().find(name);
  return {found != operator_table().end() ? &found->second : nullptr};
}

std::size_t Catalogue::survey(const std::vector<NodeProto>& nodes, ModelInfo& info, Gaps& gaps,
                              int depth) {
  check_nesting(depth);
  std::size_t count = nodes.size();
  for (const NodeProto& node : nodes) {
    check_node_count(count);
    const std::string name = operator_name(node);
    ++info.operators[name];
    bool has_references = false;
    for (const AttributeProto& attribute : node.attributes) {
      has_references = has_references || !attribute.reference.empty();
      if (!attribute.graph.empty())
        count += survey(parse_graph(attribute.graph).nodes, info, gaps, depth + 1);
    }
    const auto [op, function] = find(node);
    if (function != nullptr) {
      const auto [entry, is_new] = surveyed_.emplace(function, 0);
      if (is_new) entry->second = survey(function->nodes, info, gaps, depth + 1);
      count += entry->second;
      continue;
    }
    if (op != nullptr && has_references) continue;
    Attributes attributes(node);
    const std::string gap =
        op != nullptr ? unsupported_use(*op, node, attributes) : missing_operator(node);
    if (!gap.empty()) gaps.note(gap, '"' + node_name(node) + '"');
  }
  check_node_count(count);
  return count;
}

}  // namespace headrace::onnx
