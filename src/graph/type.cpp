#include "graph/type.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "headrace/shape.hpp"

namespace headrace::ir {

bool Type::is_static() const { return ranked && std::ranges::all_of(sizes, is_known); }

Index Type::element_count() const { return ranked ? product(sizes) : unknown; }

bool same_shape(const Type& a, const Type& b) {
  return a.ranked && b.ranked && std::ranges::equal(a.sizes, b.sizes, same);
}

bool may_be_equal(std::span<const Index> a, std::span<const Index> b) {
  return std::ranges::equal(a, b, [](Index x, Index y) { return !differ(x, y); });
}

Index product(std::span<const Index> sizes) {
  if (!std::ranges::all_of(sizes, is_known)) return unknown;
  // Planning asks this of every node, so the checks, which need a copy, are kept for large counts.
  Index count = 1;
  const auto small = [&](Index size) {
    return size != 0 && size < (1 << 28) && (count *= size) < (1 << 28);
  };
  if (std::ranges::all_of(sizes, small)) return count;
  return Shape(Indices(sizes.begin(), sizes.end())).element_count();
}

Indices broadcast(std::span<const Index> a, std::span<const Index> b) {
  Indices result(std::max(a.size(), b.size()));
  for (std::size_t back = 1; back <= result.size(); ++back) {
    const Index x = back <= a.size() ? a[a.size() - back] : 1;
    const Index y = back <= b.size() ? b[b.size() - back] : 1;
    Index& size = result[result.size() - back];
    if (x == y || y == 1) {
      size = x;
    } else if (x == 1) {
      size = y;
    } else if (differ(x, y)) {
      reject("shapes do not broadcast: {} and {}", describe_sizes(a), describe_sizes(b));
    } else {
      size = std::max({x, y, unknown});
    }
  }
  return result;
}

Index normalize_axis(Index axis, Index rank) {
  if (axis < -rank || axis >= rank) reject("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

std::vector<bool> axis_mask(std::span<const Index> axes, Index rank) {
  std::vector<bool> mask(rank);
  for (const Index given : axes) {
    const Index axis = normalize_axis(given, rank);
    if (mask[axis]) reject("axis {} appears twice in {}", axis, describe_values(axes));
    mask[axis] = true;
  }
  return mask;
}

std::string describe_sizes(std::span<const Index> sizes) {
  SymbolicShape shape;
  for (const Index size : sizes) shape.push_back(is_known(size) ? Dimension(size) : Dimension());
  return to_string(shape);
}

std::string describe_values(std::span<const Index> values) {
  return to_string(Shape(Indices(values.begin(), values.end())));
}

}  // namespace headrace::ir
