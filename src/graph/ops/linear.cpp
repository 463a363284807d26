#include "graph/ops/linear.hpp"

#include <algorithm>
#include <functional>

#include "base/division.hpp"
#include "base/fail.hpp"

namespace headrace::ir {
namespace {

// Keeps the products of window attributes from overflowing.
constexpr Index window_limit = Index{1} << 24;

void check_list(std::string_view what, std::span<const Index> list, std::size_t length,
                Index lowest) {
  const auto allowed = [&](Index value) { return value >= lowest && value <= window_limit; };
  if (!list.empty() && (list.size() != length || !std::ranges::all_of(list, allowed))) {
    reject("expected {} {} from {} to {}, got {}", length, what, lowest, window_limit,
           describe_values(list));
  }
}

void place(Window::Axis& axis, const Window& window) {
  const Index reach = (axis.size - 1) * axis.dilation + 1;
  if (window.padding != Window::Padding::given) {
    axis.output = divide_up(axis.input, axis.stride);
    const Index total = std::max<Index>((axis.output - 1) * axis.stride + reach - axis.input, 0);
    axis.pad_begin = window.padding == Window::Padding::extra_after ? total / 2 : total - total / 2;
    axis.pad_end = total - axis.pad_begin;
    return;
  }
  const Index padded = axis.input + axis.pad_begin + axis.pad_end;
  if (window.may_overhang && axis.input > 0 && padded < reach && reach - padded < 2 * axis.stride) {
    axis.output = reach - padded < axis.stride ? 1 : 0;
    return;
  }
  const Index room = padded - reach + (window.round_up ? axis.stride - 1 : 0);
  if (room < 0) reject("a window of {} does not fit a padded length of {}", reach, padded);
  axis.output = room / axis.stride + 1;
  // Rounding up must not add a window that starts beyond the input.
  if (window.round_up && (axis.output - 1) * axis.stride >= axis.input + axis.pad_begin)
    --axis.output;
}

void check_image(const Type& x) {
  if (x.rank() < 3) {
    reject("expected [batch,channels,spatial axes...], got {}", describe_sizes(x.sizes));
  }
  if (x.rank() > 4) {
    fail(ErrorCode::unsupported, "{} spatial axes are not supported, only 1 or 2", x.rank() - 2);
  }
}

Type slide(const Type& x, DType dtype, Index channels, const Window& window,
           std::span<const Index> sizes) {
  Type result{dtype, {x.sizes[0], channels}};
  for (const Window::Axis& axis : window.resolve(std::span(x.sizes).subspan(2), sizes)) {
    result.sizes.push_back(axis.output);
  }
  return result;
}

}  // namespace

Type product_type(const Type& left, const Type& right, DType dtype) {
  if (!left.ranked || !right.ranked) return Type::unranked(dtype);
  const std::span a(left.sizes);
  const std::span b(right.sizes);
  const auto refuse = [&](std::string_view why) {
    reject("{}: {} x {}", why, describe_sizes(a), describe_sizes(b));
  };
  if (a.empty() || b.empty()) refuse("an operand has rank 0");
  const auto batch = [](std::span<const Index> sizes) {
    return sizes.first(std::max<std::size_t>(sizes.size(), 2) - 2);
  };
  if (differ(a.back(), b[batch(b).size()])) refuse("inner sizes differ");
  Indices sizes = broadcast(batch(a), batch(b));
  if (a.size() > 1) sizes.push_back(a[a.size() - 2]);
  if (b.size() > 1) sizes.push_back(b.back());
  return {dtype, std::move(sizes)};
}

Type Matmul::infer(const Operands& operands) const {
  if (half_weights) return product_type(operands[0], operands[1], DType::f32);
  operands.require_number();
  return product_type(operands[0], operands[1], operands.common_dtype(0, operands.size()));
}

Type Attention::infer(const Operands& operands) {
  Type result = operands[0];
  result.sizes.back() = operands[2].sizes.back();
  return result;
}

Type CachedAttention::infer(const Operands& operands) const {
  constexpr std::size_t places = 3, cosines = 4, sines = 5, sinks = 6;
  const Index rows = operands[places].sizes[0];
  const auto require = [&](std::size_t index, std::string_view what, const Indices& sizes) {
    if (!operands.has(index) || !operands[index].ranked) return;
    if (!may_be_equal(operands[index].sizes, sizes)) {
      reject("{} must be {}, but are {}", what, describe_sizes(sizes),
             describe_sizes(operands[index].sizes));
    }
  };
  require(0, "the queries", {rows, heads * depth});
  require(1, "the keys", {rows, key_heads * depth});
  require(2, "the values", {rows, key_heads * depth});
  require(sinks, "the sinks", {heads});
  if (operands.has(cosines) && operands[cosines].rank() == 2) {
    const Index angles = operands[cosines].sizes[1];
    if (2 * angles > depth) reject("cannot rotate {} elements by {} angles", depth, angles);
    require(cosines, "the cosines", {rows, angles});
    require(sines, "the sines", {rows, angles});
  }
  return {DType::f32, {rows, heads * depth}};
}

Type Recurrence::infer(const Operands& operands) const {
  if (!operands.ranked()) return Type::of_rank(DType::f32, 3);
  const auto require = [&](std::size_t index, std::string_view what, const Indices& sizes) {
    if (!operands.has(index)) return;
    const Type& type = operands[index];
    if (type.dtype != DType::f32 || !may_be_equal(type.sizes, sizes)) {
      reject("{} must be f32 {}, but is {} {}", what, describe_sizes(sizes), to_string(type.dtype),
             describe_sizes(type.sizes));
    }
  };
  require(0, "the input", {unknown, unknown, unknown});
  const bool wide =
      operands[first_matrix].dtype == DType::f32;  // The others are checked constants.
  if (wide) require(first_matrix, "a gate's matrix", {unknown, unknown});
  const Index steps = operands[0].sizes[0], batch = operands[0].sizes[1];
  const Index units = operands[first_matrix].sizes[0];
  const Index columns = product(Indices{units, gates});
  require(0, "the product of the input", {steps, batch, columns});
  require(1, "the bias", {columns});
  for (const std::size_t state : {2, 3}) require(state, "an initial state", {batch, units});
  require(peepholes, "the peepholes", {3 * units});
  for (std::size_t index = first_matrix; wide && index < operands.size(); ++index)
    require(index, "a gate's matrix", {units, units});
  return {DType::f32,
          {is_known(steps) ? steps + (operands.has(3) ? 2 : 1) : unknown, batch, units}};
}

std::vector<Window::Axis> Window::resolve(std::span<const Index> input,
                                          std::span<const Index> sizes) const {
  const std::size_t count = input.size();
  if (sizes.size() != count) reject("the window has {} axes, not {}", sizes.size(), count);
  check_list("strides", strides, count, 1);
  check_list("dilations", dilations, count, 1);
  check_list("amounts of padding", pads, 2 * count, 0);
  const bool sized = std::ranges::all_of(sizes, is_known);
  if (sized) check_list("window sizes", sizes, count, 1);

  std::vector<Axis> axes(count);
  for (std::size_t index = 0; index < count; ++index) {
    Axis& axis = axes[index];
    axis.size = sizes[index];
    axis.input = input[index];
    axis.output = unknown;
    if (!strides.empty()) axis.stride = strides[index];
    if (!dilations.empty()) axis.dilation = dilations[index];
    if (!pads.empty()) {
      axis.pad_begin = pads[index];
      axis.pad_end = pads[index + count];
    }
    if (sized && is_known(axis.input)) place(axis, *this);
  }
  return axes;
}

Type Convolution::infer(const Operands& operands) const {
  operands.require_floating();
  return result_type(operands,
                     half_weights ? DType::f32 : operands.common_dtype(0, operands.size()));
}

Type Convolution::result_type(const Operands& operands, DType dtype) const {
  const Type& filters = operands[1];
  if (!filters.ranked) return Type::unranked(dtype);
  const Type x = operands[0].ranked ? operands[0] : Type::of_rank(dtype, filters.rank());
  check_image(x);

  const auto fits = [&] {
    if (groups < 1 || filters.rank() != x.rank()) return false;
    const Index channels = x.sizes[1];
    if (is_known(filters.sizes[0]) && filters.sizes[0] % groups != 0) return false;
    return !is_known(channels) ||
           (channels % groups == 0 && !differ(channels / groups, filters.sizes[1]));
  };
  if (!fits()) {
    reject("filters {} in {} group(s) do not fit the input {}", describe_sizes(filters.sizes),
           groups, describe_sizes(x.sizes));
  }
  const Index channels = filters.sizes[0];
  if (operands.has(bias_operand) && differ(operands[bias_operand].element_count(), channels)) {
    reject("the bias {} does not fit {} output channels",
           describe_sizes(operands[bias_operand].sizes), channels);
  }
  return slide(x, dtype, channels, window, std::span(filters.sizes).subspan(2));
}

Type Pool::infer(const Operands& operands) const {
  kind == Kind::max ? operands.require_number() : operands.require_floating();
  const DType dtype = operands[0].dtype;
  if (is_integer(dtype) && size_of(dtype) == 8) {
    fail(ErrorCode::unsupported, "pooling {} is not supported", to_string(dtype));
  }
  return result_type(operands[0], dtype);
}

Type Pool::result_type(const Type& image, DType dtype) const {
  check_list("window sizes", sizes, sizes.size(), 1);
  if (product(sizes) > window_limit)
    reject("the window {} has over {} taps", describe_values(sizes), window_limit);
  const Type x = image.ranked ? image : Type::of_rank(dtype, std::ssize(sizes) + 2);
  check_image(x);
  return slide(x, dtype, x.sizes[1], window, sizes);
}

}  // namespace headrace::ir
