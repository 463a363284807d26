#include "graph/api/compose.hpp"

namespace headrace {
namespace {

using namespace compose;

Value first_places(const Value& x, const Value& count, std::int64_t axis, bool descending) {
  return move_axis(node(ir::Sort{descending}, {move_axis(x, axis, -1), count}), -1, axis);
}

}  // namespace

Value argsort(const Value& x, std::int64_t axis, bool descending) {
  const Scope scope("argsort", x);
  return first_places(x, size_along(x, axis), axis, descending);
}

TopK top_k(const Value& x, const Operand& count, std::int64_t axis, bool greatest) {
  const Scope scope("top_k", x);
  const auto* const given = std::get_if<Value>(&count.content());
  const auto* const number = std::get_if<std::int64_t>(&count.content());
  const Value length = given != nullptr    ? *given
                       : number != nullptr ? integers(x, {*number})
                                           : add(integers(x, {0}), count);
  const Value indices = first_places(x, length, axis, greatest);
  return {gather_elements(x, indices, axis), indices};
}

}  // namespace headrace
