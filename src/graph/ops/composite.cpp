#include "graph/ops/composite.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"

namespace headrace::ir {

using enum ScalarOp;

ValueId clip(Builder& builder, ValueId x, ValueId low, ValueId high) {
  if (low != absent) x = builder.apply(max, x, low);
  if (high != absent) x = builder.apply(min, x, high);
  return x;
}

ValueId leaky_relu(Builder& builder, ValueId x, ValueId slope) {
  const ValueId negative = builder.apply(less, x, builder.scalar_like(x, 0));
  return builder.select(negative, builder.apply(multiply, x, slope), x);
}

ValueId hard_sigmoid(Builder& builder, ValueId x, double slope, double offset) {
  const ValueId scaled = builder.apply(multiply, x, builder.scalar_like(x, slope));
  const ValueId line = builder.apply(add, scaled, builder.scalar_like(x, offset));
  const ValueId zero = builder.scalar_like(x, 0);
  return clip(builder, line, zero, builder.scalar_like(x, 1));
}

ValueId silu(Builder& builder, ValueId x) {
  return builder.apply(multiply, x, builder.apply(sigmoid, x));
}

ValueId softplus(Builder& builder, ValueId x) {
  // max(x, 0) + log(1 + exp(-|x|)), which cannot overflow. Where 1 + e rounds, scaling the
  // logarithm by e over what was really added restores the lost digits.
  const ValueId one = builder.scalar_like(x, 1);
  const ValueId small = builder.apply(exp, builder.apply(negate, builder.apply(abs, x)));
  const ValueId sum = builder.apply(add, one, small);
  const ValueId is_lost = builder.apply(equal, sum, one);
  // No division by 0 even where it is not chosen, since that would make the gradient NaN.
  const ValueId added = builder.select(is_lost, one, builder.apply(subtract, sum, one));
  const ValueId correction = builder.apply(divide, small, added);
  const ValueId corrected = builder.apply(multiply, builder.apply(log, sum), correction);
  const ValueId tail = builder.select(is_lost, small, corrected);
  return builder.apply(add, builder.apply(max, x, builder.scalar_like(x, 0)), tail);
}

ValueId layer_norm(Builder& builder, ValueId x, Index axis, double epsilon, ValueId scale,
                   ValueId bias) {
  const DType dtype = builder.dtype(x);
  const DType wide = is_floating(dtype) ? std::max(dtype, DType::f32) : dtype;
  const auto widen = [&](ValueId value) {
    return builder.dtype(value) == dtype ? builder.cast(value, wide) : value;
  };
  ValueId y = builder.add(LayerNorm{axis, epsilon}, {widen(x)});
  if (scale != absent) y = builder.apply(multiply, y, widen(scale));
  if (bias != absent) y = builder.apply(add, y, widen(bias));
  return builder.cast(y, dtype);
}

ValueId per_channel(Builder& builder, ValueId list, ValueId x) {
  const Type& type = builder.type(x);
  const Type& given = builder.type(list);
  if (builder.rank(x) < 2 || differ(given.element_count(), type.sizes[1])) {
    builder.refuse(fmt::format("expected one value for each channel of {}, got {}",
                               describe_sizes(type.sizes), describe_sizes(given.sizes)));
  }
  Indices sizes(type.rank() - 1, 1);
  sizes[0] = -1;
  return builder.reshape(list, sizes);
}

ValueId batch_norm(Builder& builder, ValueId x, const BatchStatistics& statistics, double epsilon) {
  const DType dtype = builder.dtype(x);
  if (!is_floating(dtype)) {
    builder.refuse(fmt::format("expected a floating-point type, got {}", to_string(dtype)));
  }
  const DType wide = std::max(dtype, DType::f32);
  const auto channels = [&](ValueId list) {
    return per_channel(builder, builder.cast(list, wide), x);
  };
  const ValueId variance = channels(statistics.variance);
  const ValueId deviation =
      builder.apply(sqrt, builder.apply(add, variance, builder.scalar(wide, epsilon)));
  const ValueId factor = builder.apply(divide, channels(statistics.scale), deviation);
  // The mean is taken off first, which keeps the digits of values that lie close to a large one.
  const ValueId mean = channels(statistics.mean);
  const ValueId centred = builder.apply(subtract, builder.cast(x, wide), mean);
  const ValueId scaled = builder.apply(multiply, centred, factor);
  return builder.cast(builder.apply(add, scaled, channels(statistics.bias)), dtype);
}

ValueId global_pool(Builder& builder, ValueId x, ReduceOp op) {
  Indices axes(std::max<Index>(builder.rank(x) - 2, 0));
  std::iota(axes.begin(), axes.end(), 2);
  return builder.add(Reduce{.op = op, .keep_axes = true, .none_means_all = false},
                     {x, builder.integers(axes)});
}

ValueId convolution(Builder& builder, ValueId x, ValueId filters, ValueId bias, Window window,
                    Index groups) {
  return builder.add(Convolution{std::move(window), groups, {.bias = bias != absent}},
                     {x, filters, bias});
}

ValueId transpose_matrices(Builder& builder, ValueId x) {
  Indices order(builder.rank(x));
  if (order.size() < 2) {
    builder.refuse(fmt::format("expected matrices, got {}", describe_sizes(builder.type(x).sizes)));
  }
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.back(), order[order.size() - 2]);
  return builder.add(Transpose{std::move(order)}, {x});
}

ValueId non_zero(Builder& builder, ValueId x) {
  const ValueId flags = builder.cast(x, DType::boolean);
  const ValueId count = builder.add(Reduce{ReduceOp::sum}, {builder.cast(flags, DType::i64)});
  return builder.add(NonZero{}, {flags, count});
}

}  // namespace headrace::ir
