// ONNX asks for sorted nodes, but ONNX Runtime sorts them itself, and its tools rely on that.

#include "io/onnx/node_order.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "io/onnx/catalogue.hpp"

namespace headrace::onnx {
namespace {

using Names = std::vector<std::string_view>;

Names names_read_by(const NodeProto& node, int depth);

// Those that it takes from the graphs around it.
void add_captured_names(const GraphProto& graph, int depth, Names& names) {
  check_nesting(depth);
  std::unordered_set<std::string_view> known;
  for (const ValueInfoProto& input : graph.inputs) known.insert(input.name);
  for (const TensorProto& tensor : graph.initializers) known.insert(tensor.name);
  for (const NodeProto& node : graph.nodes) known.insert(node.outputs.begin(), node.outputs.end());
  const auto read = [&](std::string_view name) {
    if (!known.contains(name)) names.push_back(name);
  };
  for (const NodeProto& node : graph.nodes) std::ranges::for_each(names_read_by(node, depth), read);
  for (const ValueInfoProto& output : graph.outputs) read(output.name);
}

Names names_read_by(const NodeProto& node, int depth) {
  Names names = node.inputs;
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph.empty())
      add_captured_names(parse_graph(attribute.graph), depth + 1, names);
  }
  return names;
}

struct Visit {
  std::size_t node = 0;
  Names reads;
  std::size_t next = 0;
};

// Each visit of `path` reads the one after it, and the last reads the first.
[[noreturn]] void refuse_cycle(const std::vector<NodeProto>& nodes, std::span<const Visit> path) {
  constexpr std::size_t most_shown = 12;
  const auto describe = [&](const Visit& visit) {
    return ir::Origin{operator_name(nodes[visit.node]), node_name(nodes[visit.node])}.describe();
  };
  std::string text = describe(path.front());
  for (std::size_t shown = 1; shown < std::min(path.size(), most_shown); ++shown)
    text += " -> " + describe(path[path.size() - shown]);
  if (path.size() > most_shown) text += fmt::format(" -> {} more", path.size() - most_shown);
  reject("its nodes form a cycle: {} -> {}", text, describe(path.front()));
}

}  // namespace

void sort_nodes(std::vector<NodeProto>& nodes,
                const std::function<bool(std::string_view)>& is_visible) {
  std::unordered_map<std::string_view, std::size_t> producers;
  producers.reserve(nodes.size());
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    for (const std::string_view name : nodes[index].outputs) {
      if (!name.empty()) producers.emplace(name, index);
    }
  }

  enum class Mark : std::uint8_t { waiting, on_path, placed };
  std::vector<Mark> marks(nodes.size(), Mark::waiting);
  std::vector<std::size_t> order;
  order.reserve(nodes.size());
  std::vector<Visit> path;  // A stack of our own, since a chain of nodes may be very long.
  const auto enter = [&](std::size_t index) {
    marks[index] = Mark::on_path;
    path.push_back({index, names_read_by(nodes[index], 0)});
  };
  for (std::size_t first = 0; first < nodes.size(); ++first) {
    if (marks[first] == Mark::waiting) enter(first);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next == visit.reads.size()) {
        marks[visit.node] = Mark::placed;
        order.push_back(visit.node);
        path.pop_back();
        continue;
      }
      const std::string_view name = visit.reads[visit.next++];
      const auto found = producers.find(name);
      if (found == producers.end() || marks[found->second] == Mark::placed) continue;
      // A node that takes over a name from outside hides that value only from the nodes after it.
      if (found->second >= visit.node && is_visible && is_visible(name)) continue;
      if (marks[found->second] == Mark::on_path)
        refuse_cycle(nodes, {std::ranges::find(path, found->second, &Visit::node), path.end()});
      enter(found->second);
    }
  }

  if (std::ranges::is_sorted(order)) return;
  std::vector<NodeProto> sorted;
  sorted.reserve(nodes.size());
  for (const std::size_t index : order) sorted.push_back(std::move(nodes[index]));
  nodes = std::move(sorted);
}

}  // namespace headrace::onnx
