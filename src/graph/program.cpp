#include "graph/program.hpp"

#include <algorithm>
#include <functional>
#include <limits>

#include "base/dispatch.hpp"
#include "base/fail.hpp"
#include "base/floats.hpp"
#include "base/limits.hpp"
#include "base/yielding.hpp"

namespace headrace::ir {

std::string Origin::describe() const { return fmt::format("{} \"{}\"", op, name); }

void Origin::blame(const Error& error) const {
  const std::string prefix = describe() + ": ";
  fail(error.code(), "{}{}", std::string_view(error.what()).starts_with(prefix) ? "" : prefix,
       error.what());
}

bool Node::is_reshape() const {
  return is<Reshape>() || is<Flatten>() || is<Squeeze>() || is<Unsqueeze>();
}

bool Node::is_narrowing() const {
  return is(ScalarOp::cast) && as<Elementwise>()->implicit && is_half(type.dtype);
}

bool Node::is_control() const {
  return is<Composite>() || is<Result>() || is<Guard>() || is<Choose>() || !results.empty();
}

std::span<const ValueId> Node::shape_operands() const {
  const std::size_t first = std::visit(
      [&](const auto& each) {
        if constexpr (requires { each.shape_operands; }) return each.shape_operands;
        return operands.size();
      },
      op);
  return std::span(operands).subspan(std::min(first, operands.size()));
}

void Program::clear() noexcept {
  for (; size() > 0; nodes.truncate(size() - 1)) yield_to_urgent_work();
  outputs.clear();
}

ValueId Program::append(Node node) {
  if (nodes.size() == limits::graph_nodes)
    reject("the graph has reached the limit of {} nodes", limits::graph_nodes);
  nodes.push_back(std::make_unique<Node>(std::move(node)));
  return size() - 1;
}

void Program::infer(Node& node) const {
  const Operands operands(*this, node.operands);
  try {
    std::visit(
        [&](const auto& op) {
          if constexpr (requires { node.results = op.infer(operands); }) {
            node.results = op.infer(operands);
            node.type = Node::tuple_type();
          } else if constexpr (requires { op.infer(operands); }) {
            node.type = op.infer(operands);
          }
        },
        node.op);
    const Type& type = node.type;
    limits::check_rank(type.sizes.size());
    // Counting refuses sizes that later arithmetic would overflow on.
    if (!is_known(type.element_count())) {
      Indices known = type.sizes;
      std::erase_if(known, std::not_fn(is_known));
      product(known);
    }
  } catch (const Error& error) {
    node.origin->blame(error);
  }
}

std::optional<Indices> Program::integers(ValueId id) const {
  const Node& node = nodes[id];
  if (!node.is<Constant>() || !is_integer(node.type.dtype)) return {};
  Indices values(node.type.element_count());
  dispatch(node.type.dtype, [&]<class T>(std::type_identity<T>) {
    const auto* data = reinterpret_cast<const T*>(node.as<Constant>()->data->data());
    if constexpr (std::is_same_v<T, std::uint64_t>) {
      std::transform(data, data + values.size(), values.begin(),
                     [](T value) { return std::min<T>(value, std::numeric_limits<Index>::max()); });
    } else if constexpr (std::is_integral_v<T>) {
      std::copy_n(data, values.size(), values.begin());
    }
  });
  return values;
}

std::optional<std::vector<double>> Program::numbers(ValueId id) const {
  const Node& node = nodes[id];
  if (!node.is<Constant>()) return {};
  std::vector<double> values(node.type.element_count());
  dispatch(node.type.dtype, [&]<class T>(std::type_identity<T>) {
    using Wide = std::conditional_t<std::is_arithmetic_v<T>, double, float>;
    const auto* data = reinterpret_cast<const T*>(node.as<Constant>()->data->data());
    std::transform(data, data + values.size(), values.begin(),
                   [](T value) { return static_cast<Wide>(value); });
  });
  return values;
}

std::optional<double> Program::scalar(ValueId id) const {
  const Node& node = nodes[id];
  if (!node.is<Constant>() || node.as<Constant>()->data->size() != size_of(node.type.dtype))
    return {};
  return numbers(id)->front();
}

namespace {

// `take` gives a node that the walk has finished with.
template <class Take>
Program extract_from(const StableList<Node>& nodes, std::span<const ValueId> roots,
                     const Take& take) {
  Program result;
  std::vector<ValueId> renamed(nodes.size(), absent);
  // Depth first, with a stack of our own, since a chain of nodes may be very long.
  std::vector<std::pair<ValueId, std::size_t>> stack;
  for (const ValueId root : roots) {
    if (renamed[root] == absent) stack.emplace_back(root, 0);
    while (!stack.empty()) {
      const ValueId id = stack.back().first;
      const std::size_t next = stack.back().second++;
      if (next < nodes[id].operands.size()) {
        const ValueId operand = nodes[id].operands[next];
        if (operand != absent && renamed[operand] == absent) stack.emplace_back(operand, 0);
        continue;
      }
      std::unique_ptr<Node> node = take(id);
      for (ValueId& operand : node->operands) {
        if (operand != absent) operand = renamed[operand];
      }
      renamed[id] = result.size();
      result.nodes.push_back(std::move(node));
      stack.pop_back();
    }
    result.outputs.push_back(renamed[root]);
  }
  return result;
}

}  // namespace

Program Program::extract(std::span<const ValueId> roots) const& {
  return extract_from(nodes, roots, [&](ValueId id) { return std::make_unique<Node>(nodes[id]); });
}
Program Program::extract(std::span<const ValueId> roots) && {
  return extract_from(nodes, roots, [&](ValueId id) { return nodes.take(id); });
}

}  // namespace headrace::ir
