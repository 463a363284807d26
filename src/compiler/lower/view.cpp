#include "compiler/lower/view.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace headrace::compiler {
namespace {

// `order` is any range of axes, so that the usual one needs no allocation.
View dense_view(int block, DType dtype, std::span<const Index> sizes, const auto& order) {
  View view{block, dtype, 0, {sizes.begin(), sizes.end()}, Indices(sizes.size())};
  Index stride = 1;
  for (const Index axis : order | std::views::reverse) {
    view.strides[axis] = stride;
    stride *= std::max<Index>(sizes[axis], 1);
  }
  return view;
}

bool lies_densely(const View& view, const auto& order) {
  if (std::ranges::count(view.sizes, 0) != 0) return true;
  Index stride = 1;
  for (const Index axis : order | std::views::reverse) {
    if (view.sizes[axis] != 1 && view.strides[axis] != stride) return false;
    stride *= view.sizes[axis];
  }
  return true;
}

}  // namespace

AxisOrder row_major(Index rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder channels_last(Index rank) {
  AxisOrder order = row_major(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

View View::dense(int block, const ir::Type& type, const AxisOrder& order) {
  return dense_view(block, type.dtype, type.sizes, order);
}

View View::dense(int block, DType dtype, std::span<const Index> sizes) {
  return dense_view(block, dtype, sizes, std::views::iota(Index{0}, std::ssize(sizes)));
}

bool View::is_dense(const AxisOrder& order) const { return lies_densely(*this, order); }
bool View::is_row_major() const { return lies_densely(*this, std::views::iota(Index{0}, rank())); }

std::size_t View::distinct_bytes() const {
  std::size_t bytes = size_of(dtype);
  for (Index axis = 0; axis < rank(); ++axis) {
    if (strides[axis] != 0) bytes *= sizes[axis];
  }
  return bytes;
}

bool View::repeats_elements() const {
  for (Index axis = 0; axis < rank(); ++axis) {
    if (sizes[axis] > 1 && strides[axis] == 0) return true;
  }
  return false;
}

AxisOrder View::order() const {
  AxisOrder order = row_major(rank());
  if (repeats_elements()) return order;
  // Axes of size 1 go first, where they cannot separate others.
  const auto is_outer = [&](Index a, Index b) {
    if (sizes[a] == 1 || sizes[b] == 1) return sizes[a] == 1 && sizes[b] != 1;
    return std::abs(strides[a]) > std::abs(strides[b]);
  };
  if (!std::ranges::is_sorted(order, is_outer)) std::ranges::stable_sort(order, is_outer);
  return order;
}

View View::transposed(std::span<const Index> axes) const {
  View view = *this;
  for (Index axis = 0; axis < rank(); ++axis) {
    view.sizes[axis] = sizes[axes[axis]];
    view.strides[axis] = strides[axes[axis]];
  }
  return view;
}

View View::broadcast(std::span<const Index> target) const {
  View view{block, dtype, offset, {target.begin(), target.end()}, Indices(target.size())};
  const Index added = view.rank() - rank();
  for (Index axis = 0; axis < rank(); ++axis) {
    if (sizes[axis] != 1) view.strides[axis + added] = strides[axis];
  }
  return view;
}

View View::sliced(Index axis, Index start, Index count, Index step) const {
  View view = *this;
  if (count != 0) view.offset += start * strides[axis];
  view.sizes[axis] = count;
  if (count > 1) view.strides[axis] *= step;
  return view;
}

View View::unsqueezed(Index axis) const {
  View view = *this;
  view.sizes.insert(view.sizes.begin() + axis, 1);
  view.strides.insert(view.strides.begin() + axis, axis < rank() ? sizes[axis] * strides[axis] : 1);
  return view;
}

std::optional<View> View::reshaped(std::span<const Index> target) const {
  View view = dense(block, dtype, target);
  view.offset = offset;
  if (element_count() <= 1) return view;

  // From the innermost axis out, new axes are cut from a run of evenly spaced elements. When the
  // run is too short it takes in the next old axis, which must continue it unless it is used up.
  Index source = rank();
  Index run = 1;
  Index stride = 1;
  for (Index axis = view.rank() - 1; axis >= 0; --axis) {
    while (run % target[axis] != 0) {
      if (sizes[--source] == 1) continue;
      if (run == 1) stride = strides[source];
      if (strides[source] != stride * run) return {};
      run *= sizes[source];
    }
    view.strides[axis] = stride;
    stride *= target[axis];
    run /= target[axis];
  }
  return view;
}

}  // namespace headrace::compiler
