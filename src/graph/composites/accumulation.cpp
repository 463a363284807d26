#include "graph/composites/accumulation.hpp"

namespace headrace::compose {

// In each round, an element takes in the result so far of one that is twice as far back.
Value accumulate_along(Value x, Index axis, double neutral,
                       Value (*combine)(const Value&, const Value&)) {
  for (Index reach = 1; reach < sizes_of(x)[axis_of(x, axis)]; reach *= 2)
    x = combine(pad_axis(x, axis, reach, -reach, neutral), x);
  return x;
}

Value CumulativeProduct::decompose(const Values& in) const {
  const Index axis = axis_of(in[0], integer_of(in[1]));
  Value x = is_floating(in[0].dtype()) ? widened(in[0]) : in[0];
  if (backwards) x = reversed(x, axis);
  if (exclusive) x = pad_axis(x, axis, 1, -1, 1);
  x = accumulate_along(x, axis, 1, [](const Value& a, const Value& b) { return a * b; });
  return as(backwards ? reversed(x, axis) : x, in[0].dtype());
}

}  // namespace headrace::compose
