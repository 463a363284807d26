#include "graph/ops/control.hpp"

#include "base/fail.hpp"

namespace headrace::ir {

bool Composite::can_decompose(const Operands& operands) const {
  for (std::size_t index = shape_operands; index < operands.size(); ++index) {
    if (operands.has(index) && !operands.is_constant(index)) return false;
  }
  return definition->is_ready(operands);
}

std::vector<Type> Tuple::infer(const Operands& operands) {
  std::vector<Type> types;
  while (types.size() < operands.size()) types.push_back(operands[types.size()]);
  return types;
}

Type either(const Type& a, const Type& b) {
  if (a.dtype != b.dtype) reject("types differ: {} and {}", to_string(a.dtype), to_string(b.dtype));
  if (!a.ranked || !b.ranked || a.rank() != b.rank()) return Type::unranked(a.dtype);
  Type type = a;
  for (Index axis = 0; axis < a.rank(); ++axis) {
    if (a.sizes[axis] != b.sizes[axis]) type.sizes[axis] = unknown;
  }
  return type;
}

Type without_sizes(const Type& type) {
  return type.ranked ? Type::of_rank(type.dtype, type.rank()) : type;
}

}  // namespace headrace::ir
