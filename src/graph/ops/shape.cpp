#include "graph/ops/shape.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "base/limits.hpp"
#include "graph/ops/control.hpp"

namespace headrace::ir {
namespace {

// The length of a list of sizes or axes whose values are not known.
Index list_length(const Type& list) {
  const Index length = list.element_count();
  if (is_known(length)) limits::check_rank(length);
  return length;
}

Slice::Axis slice_axis(Index axis, Index size, Index start, Index end, Index step) {
  if (step == 0) reject("the step for axis {} is 0", axis);
  if (!is_known(size)) return {axis, 0, step, unknown};
  if (size == 0) return {axis, 0, 1, 0};
  step = std::clamp(step, -size, size);
  if (start < 0) start += size;
  if (end < 0) end += size;
  const Index last = step > 0 ? size : size - 1;
  start = std::clamp<Index>(start, 0, last);
  end = std::clamp<Index>(end, step > 0 ? 0 : -1, last);
  const Index distance = step > 0 ? end - start : start - end;
  return {axis, start, step, distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0};
}

}  // namespace

Type with_axes_changed(const Type& x, const Type& axes, Index sign) {
  const Index count = list_length(axes);
  if (!x.ranked || !is_known(count)) return Type::unranked(x.dtype);
  if (x.rank() + sign * count < 0)
    reject("{} axes are too many for {}", count, describe_sizes(x.sizes));
  return Type::of_rank(x.dtype, x.rank() + sign * count);
}

std::span<const Index> ShapeOf::select(const Indices& sizes) const {
  const Index rank = std::ssize(sizes);
  const auto clamp = [&](Index axis) {
    return std::clamp<Index>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  return std::span(sizes).subspan(clamp(start), std::max<Index>(clamp(end) - clamp(start), 0));
}

Type ShapeOf::infer(const Operands& operands) const {
  return {DType::i64, {operands.ranked() ? std::ssize(select(operands[0].sizes)) : unknown}};
}

Type Reshape::infer(const Operands& operands) const {
  const Type& x = operands[0];
  const Index rank = list_length(operands[1]);
  const auto wanted = operands.integers(1);
  if (!wanted) return is_known(rank) ? Type::of_rank(x.dtype, rank) : Type::unranked(x.dtype);

  const auto refuse = [&] {
    reject("cannot reshape {} to {}", describe_sizes(x.sizes), describe_values(*wanted));
  };
  Indices sizes = *wanted;
  Index* rest = nullptr;
  for (Index axis = 0; axis < rank; ++axis) {
    Index& size = sizes[axis];
    if (size < -1 || (size == -1 && rest != nullptr)) refuse();
    if (size == -1) {
      rest = &size;
      size = 1;
    } else if (size == 0 && zero_copies) {
      if (x.ranked && axis >= x.rank()) refuse();
      size = x.ranked ? x.sizes[axis] : unknown;
    }
  }
  const Index total = x.element_count();
  const Index given = product(sizes);
  if (rest == nullptr) {
    if (differ(total, given)) refuse();
  } else if (is_known(total) && is_known(given)) {
    if (given == 0 || total % given != 0) refuse();
    *rest = total / given;
  } else {
    *rest = unknown;
  }
  return {x.dtype, std::move(sizes)};
}

Type Flatten::infer(const Operands& operands) const {
  const Type& x = operands[0];
  if (!x.ranked) return Type::of_rank(x.dtype, 2);
  const Index split = axis == x.rank() ? axis : normalize_axis(axis, x.rank());
  const auto merge = [](std::span<const Index> part) {
    return part.size() == 1 ? part[0] : product(part);
  };
  const std::span sizes(x.sizes);
  return {x.dtype, {merge(sizes.first(split)), merge(sizes.subspan(split))}};
}

Type Squeeze::infer(const Operands& operands) {
  Type x = operands[0];
  if (!operands.has(1)) {
    if (!x.is_static()) return Type::unranked(x.dtype);
    std::erase(x.sizes, 1);
    return x;
  }
  const auto axes = operands.integers(1);
  if (!axes || !x.ranked) return with_axes_changed(x, operands[1], -1);
  const std::vector<bool> dropped = axis_mask(*axes, x.rank());
  Indices sizes;
  for (Index axis = 0; axis < x.rank(); ++axis) {
    if (!dropped[axis]) {
      sizes.push_back(x.sizes[axis]);
    } else if (differ(x.sizes[axis], 1)) {
      reject("axis {} of {} is not of size 1", axis, describe_sizes(x.sizes));
    }
  }
  return {x.dtype, std::move(sizes)};
}

Type Unsqueeze::infer(const Operands& operands) {
  const Type& x = operands[0];
  const auto axes = operands.integers(1);
  if (!axes || !x.ranked) return with_axes_changed(x, operands[1], 1);
  Indices sizes;
  auto next = x.sizes.begin();
  for (const bool added : axis_mask(*axes, x.rank() + list_length(operands[1]))) {
    sizes.push_back(added ? 1 : *next++);
  }
  return {x.dtype, std::move(sizes)};
}

Indices Transpose::permutation(Index rank) const {
  Indices order = axes;
  if (order.empty()) {
    order.resize(rank);
    std::iota(order.rbegin(), order.rend(), 0);
  }
  if (std::ssize(order) != rank) {
    reject("the order {} does not fit rank {}", describe_values(axes), rank);
  }
  axis_mask(order, rank);
  for (Index& axis : order) axis = normalize_axis(axis, rank);
  return order;
}

Type Transpose::infer(const Operands& operands) const {
  const Type& x = operands[0];
  if (!x.ranked) return axes.empty() ? x : Type::of_rank(x.dtype, std::ssize(axes));
  Indices sizes = permutation(x.rank());
  for (Index& axis : sizes) axis = x.sizes[axis];
  return {x.dtype, std::move(sizes)};
}

Type Expand::infer(const Operands& operands) {
  const Type& x = operands[0];
  const Index rank = list_length(operands[1]);
  const auto sizes = operands.integers(1);
  if (sizes && !std::ranges::all_of(*sizes, is_known)) {
    reject("the shape {} has a negative size", describe_values(*sizes));
  }
  if (!x.ranked || !is_known(rank)) return Type::unranked(x.dtype);
  return {x.dtype, broadcast(x.sizes, sizes.value_or(Indices(rank, unknown)))};
}

std::optional<std::vector<Slice::Axis>> Slice::resolve(const Operands& operands) {
  const Type& x = operands[0];
  const auto starts = operands.integers(1);
  const auto ends = operands.integers(2);
  if (!starts || !ends) return {};
  Indices leading(starts->size());
  std::iota(leading.begin(), leading.end(), 0);
  const auto axes = operands.has(3) ? operands.integers(3) : leading;
  const auto steps = operands.has(4) ? operands.integers(4) : Indices(starts->size(), 1);
  if (!axes || !steps) return {};
  const std::size_t count = starts->size();
  if (ends->size() != count || axes->size() != count || steps->size() != count) {
    reject("starts, ends, axes and steps have {}, {}, {} and {} entries", count, ends->size(),
           axes->size(), steps->size());
  }
  axis_mask(*axes, x.rank());
  std::vector<Axis> result;
  for (std::size_t entry = 0; entry < count; ++entry) {
    const Index axis = normalize_axis((*axes)[entry], x.rank());
    result.push_back(
        slice_axis(axis, x.sizes[axis], (*starts)[entry], (*ends)[entry], (*steps)[entry]));
  }
  return result;
}

Type Slice::infer(const Operands& operands) {
  Type x = operands[0];
  if (!x.ranked) return x;
  if (const auto taken = resolve(operands)) {
    for (const Axis& axis : *taken) x.sizes[axis.axis] = axis.count;
  } else if (const auto axes = operands.has(3) ? operands.integers(3) : std::nullopt) {
    for (const Index axis : *axes) x.sizes[normalize_axis(axis, x.rank())] = unknown;
  } else {
    std::ranges::fill(x.sizes, unknown);
  }
  return x;
}

Type Unfold::infer(const Operands& operands) const {
  Type x = operands[0];
  if (!x.ranked) return x;
  Index& length = x.sizes[normalize_axis(axis, x.rank())];
  if (count > 0 && is_known(length) && (count - 1) * stride + (size - 1) * dilation >= length)
    reject("{} windows do not fit a length of {}", count, length);
  length = count;
  x.sizes.insert(x.sizes.begin() + axis + 1, size);
  return x;
}

Type CheckParts::infer(const Operands& operands) const {
  const Type& x = operands[0];
  const auto total = operands.integers(1);
  if (x.ranked && total &&
      differ(x.sizes[normalize_axis(axis, x.rank())], std::max<Index>(total->front(), 0))) {
    reject("the parts add up to {}, which does not fit axis {} of {}", total->front(), axis,
           describe_sizes(x.sizes));
  }
  return x;
}

Type Concat::infer(const Operands& operands) const {
  const DType dtype = operands.common_dtype(0, operands.size());
  if (!operands.ranked()) return Type::unranked(dtype);
  const Type* widest = &operands[0];
  for (std::size_t index = 1; skips_empty && index < operands.size(); ++index) {
    if (operands[index].rank() > widest->rank()) widest = &operands[index];
  }
  const Index joined = normalize_axis(axis, widest->rank());

  // The other sizes are those of the parts that are sure to count, or else what all agree on.
  std::optional<Type> counted;
  const Type* first_counted = widest;
  Type agreed = *widest;
  Index length = 0;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const Type& part = operands[index];
    const auto refuse = [&] {
      reject("cannot join {} and {} along axis {}", describe_sizes(first_counted->sizes),
             describe_sizes(part.sizes), axis);
    };
    if (part.rank() != widest->rank()) {
      if (!skips_empty || differ(part.element_count(), 0)) refuse();
      continue;
    }
    const Index added = part.sizes[joined];
    length = is_known(length) && is_known(added) ? length + added : unknown;
    if (length > limits::elements) reject("the result has too many elements");
    if (skips_empty && !differ(added, 0)) {
      agreed = either(agreed, part);
      continue;
    }
    if (!counted) counted = *(first_counted = &part);
    for (Index each = 0; each < part.rank(); ++each) {
      if (each != joined && differ(counted->sizes[each], part.sizes[each])) refuse();
      if (is_known(part.sizes[each])) counted->sizes[each] = part.sizes[each];
    }
  }
  Type result = counted ? *counted : length == 0 ? *widest : agreed;
  result.sizes[joined] = operands.size() == 1 ? widest->sizes[joined] : length;
  return result;
}

Type Pad::infer(const Operands& operands) {
  operands.common_dtype(0, 2);
  operands.scalar(1);
  Type x = operands[0];
  const auto amounts = operands.integers(2);
  if (!x.ranked) return x;
  if (!amounts) return Type::of_rank(x.dtype, x.rank());
  const auto refuse = [&] {
    reject("cannot pad {} by {}", describe_sizes(operands[0].sizes), describe_values(*amounts));
  };
  const auto extreme = [](Index amount) {
    return amount > limits::elements || amount < -limits::elements;
  };
  if (std::ssize(*amounts) != 2 * x.rank() || std::ranges::any_of(*amounts, extreme)) refuse();
  for (Index axis = 0; axis < x.rank(); ++axis) {
    const Index added = (*amounts)[axis] + (*amounts)[axis + x.rank()];
    Index& size = x.sizes[axis];
    if (is_known(size) && size + added < 0) refuse();
    if (added != 0) size = is_known(size) ? size + added : unknown;
  }
  return x;
}

}  // namespace headrace::ir
