#include "graph/api/new_node.hpp"

#include <cmath>
#include <limits>

#include "base/dispatch.hpp"
#include "base/fail.hpp"

namespace headrace::detail {
namespace {

GraphState& graph_of(std::string_view op, const Value& anchor) {
  if (!anchor) reject("{}: an operand is a null handle", op);
  return GraphState::of(anchor);
}

const Value& first_value(std::string_view op, std::initializer_list<const Operand*> operands) {
  for (const Operand* operand : operands) {
    if (const auto* value = std::get_if<Value>(&operand->content())) return *value;
  }
  reject("{}: at least one operand must be a value of a graph", op);
}

// Null if the type cannot hold the number exactly. A long double holds every 64-bit integer on the
// supported machines.
std::shared_ptr<Blob> integer_element(DType dtype, long double number) {
  return dispatch(dtype, [&]<class T>(std::type_identity<T>) -> std::shared_ptr<Blob> {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      if (number == std::trunc(number) && number >= Limits::min() && number <= Limits::max()) {
        const auto element = static_cast<T>(number);
        return Blob::copy_of(&element, sizeof element);
      }
    }
    return nullptr;
  });
}

}  // namespace

NewNode::NewNode(std::string_view op, const Value& anchor)
    : unique_lock(graph_of(op, anchor).mutex),
      Builder(GraphState::of(anchor).builder(op)),
      state_(GraphState::of(anchor)),
      anchor_(state_.id(anchor)) {}

NewNode::NewNode(std::string_view op, std::initializer_list<const Operand*> operands)
    : NewNode(op, first_value(op, operands)) {}

ir::ValueId NewNode::operand(const Operand& operand) {
  return std::visit(
      [&]<class T>(const T& content) {
        if constexpr (std::is_same_v<T, Value>) {
          try {
            return state_.id(content);
          } catch (const Error& error) {
            origin().blame(error);
          }
        } else {
          const DType target = dtype(anchor_);
          if (is_floating(target)) return scalar(target, static_cast<double>(content));
          std::shared_ptr<Blob> element = integer_element(target, content);
          if (!element) refuse(fmt::format("{} is not a value of {}", content, to_string(target)));
          return constant({target, {}}, std::move(element));
        }
      },
      operand.content());
}

std::vector<ir::ValueId> NewNode::optional(const std::vector<Value>& values) {
  std::vector<ir::ValueId> ids;
  ids.reserve(values.size());
  for (const Value& value : values) ids.push_back(optional(value));
  return ids;
}

std::vector<Value> NewNode::results(ir::ValueId node) {
  std::vector<Value> values;
  for (const ir::ValueId id : results_of(node)) values.push_back(result(id));
  return values;
}

}  // namespace headrace::detail
