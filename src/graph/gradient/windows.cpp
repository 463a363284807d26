// Gradients of convolution and pooling. They are written with the channels last, which is how the
// kernels leave an image in memory, so that the transposes cost nothing.

#include "graph/api/windows.hpp"

#include <algorithm>
#include <limits>

#include "graph/gradient/rules.hpp"

namespace headrace::ir {
namespace {

using compose::count_from;
using compose::joined;
using compose::move_axis;
using compose::part_of;
using compose::type_of;
using WindowAxes = std::vector<Window::Axis>;

Indices each_of(const WindowAxes& axes, Index Window::Axis::* member) {
  Indices list;
  for (const Window::Axis& axis : axes) list.push_back(axis.*member);
  return list;
}

// [batch, output, tap, output, tap..., channels], of an image whose channels are last.
Value windows_of(Value image, const WindowAxes& axes, double fill) {
  for (Index place = std::ssize(axes); place > 0; --place)
    image = compose::unfold(image, place, axes[place - 1], fill);
  return image;
}

// The reverse: each element of the image is the sum of the taps that read it.
Value image_of(Value windows, const WindowAxes& axes) {
  for (Index place = 1; place <= std::ssize(axes); ++place)
    windows = compose::fold(windows, place, axes[place - 1]);
  return move_axis(windows, -1, 1);
}

// Every second axis from `first` on. In `windows_of`, the outputs start at 1 and the taps at 2.
Indices alternate_axes(const WindowAxes& axes, Index first) {
  Indices list(axes.size());
  for (Index& each : list) each = std::exchange(first, first + 2);
  return list;
}

class SizedConvolution {
 public:
  SizedConvolution(const Convolution& op, const compose::Values& in)
      : g_(in[0]),
        x_(in[1]),
        filters_(in[2]),
        sizes_(type_of(filters_).sizes),
        axes_(op.window.resolve(part_of(type_of(x_).sizes, 2), part_of(sizes_, 2))),
        batch_(type_of(x_).sizes[0]),
        groups_(op.groups),
        outputs_(sizes_[0] / groups_),
        inputs_(sizes_[1]),
        pixels_(batch_ * product(each_of(axes_, &Window::Axis::output))),
        taps_(product(part_of(sizes_, 2))) {}

  // The windows of each pixel, times its gradient, summed over the pixels.
  Value by_filters() const {
    const Index rank = std::ssize(sizes_), parts = count_parts();
    const Value windows = transpose(
        windows_of(move_axis(x_, 1, -1), axes_, 0),
        joined({{0}, alternate_axes(axes_, 1), alternate_axes(axes_, 2), {2 * rank - 3}}));
    const Value rows = reshape(
        move_axis(reshape(windows, {parts, pixels_ / parts, taps_, groups_, inputs_}), 3, 1),
        {parts, groups_, pixels_ / parts, taps_ * inputs_});
    const Value g = reshape(move_axis(g_, 1, -1), {parts, pixels_ / parts, groups_, outputs_});
    const Value sums = sum(matmul(move_axis(g, 1, -1), rows), {0});
    return move_axis(reshape(sums, joined({{sizes_[0]}, part_of(sizes_, 2), {inputs_}})), -1, 1);
  }

  Value by_image() const {
    const auto is_plain = [](const Window::Axis& axis) {
      return axis.stride == 1 && std::max(axis.pad_begin, axis.pad_end) <= overhang(axis);
    };
    return std::ranges::all_of(axes_, is_plain) ? convolve_back() : fold_back();
  }

 private:
  static Index overhang(const Window::Axis& axis) { return (axis.size - 1) * axis.dilation; }

  // One product over all pixels would be a few very long tiles. So images are summed in parts, as
  // long as the parts' results stay small beside their windows.
  Index count_parts() const {
    constexpr Index least_pixels = 512;
    Index parts = std::clamp<Index>(pixels_ / std::max(least_pixels, 4 * outputs_), 1,
                                    std::max<Index>(batch_, 1));
    while (batch_ % parts != 0) --parts;
    return parts;
  }

  // With no stride it is a convolution too, with each filter reversed and turned round.
  Value convolve_back() const {
    const Indices window = part_of(sizes_, 2);
    Value filters = filters_;
    Window back{.dilations = each_of(axes_, &Window::Axis::dilation),
                .pads = Indices(2 * axes_.size())};
    for (std::size_t index = 0; index < axes_.size(); ++index) {
      filters = compose::reversed(filters, 2 + static_cast<Index>(index));
      back.pads[index] = overhang(axes_[index]) - axes_[index].pad_begin;
      back.pads[index + axes_.size()] = overhang(axes_[index]) - axes_[index].pad_end;
    }
    filters = move_axis(reshape(filters, joined({{groups_, outputs_, inputs_}, window})), 2, 1);
    filters = reshape(filters, joined({{groups_ * inputs_, outputs_}, window}));
    return compose::convolve(g_, filters, {}, back, groups_);
  }

  Value fold_back() const {
    const Index count = std::ssize(axes_);
    const Value g = move_axis(reshape(move_axis(g_, 1, -1), {pixels_, groups_, outputs_}), 1, 0);
    const Value filters = reshape(move_axis(filters_, 1, -1), {groups_, outputs_, taps_ * inputs_});
    const Value taps = reshape(matmul(g, filters), {groups_, pixels_, taps_, inputs_});
    const Indices sizes = joined(
        {{batch_}, each_of(axes_, &Window::Axis::output), part_of(sizes_, 2), {groups_ * inputs_}});
    Indices order{0};
    for (Index axis = 1; axis <= count; ++axis) order.insert(order.end(), {axis, axis + count});
    order.push_back(2 * count + 1);
    return image_of(transpose(reshape(move_axis(taps, 0, 2), sizes), order), axes_);
  }

  Value g_, x_, filters_;
  Indices sizes_;  // Of the filters.
  WindowAxes axes_;
  Index batch_, groups_, outputs_, inputs_;  // Channels are those of one group.
  Index pixels_, taps_;
};

// The number of the first tap that holds each maximum, which alone gets the gradient, as in
// PyTorch. `windows` has the taps of a window on its last axis but one.
Value first_maxima(const Value& windows, const Value& y, const WindowAxes& axes) {
  constexpr Index most_compared_in_turn = 64;
  const Indices sizes = each_of(axes, &Window::Axis::size);
  const Index taps = product(sizes), first_tap_axis = 1 + std::ssize(axes);
  if (taps > most_compared_in_turn) {
    const Indices kept = type_of(y).sizes;
    const Indices listed = joined({part_of(kept, 0, first_tap_axis), {taps, kept.back()}});
    return headrace::cast(argmax(reshape(windows, listed), -2), DType::f32);
  }
  // One fused pass, at the size of the output.
  Value first = compose::scalar(y, DType::f32, 0);
  for (Index tap = taps - 1; tap >= 0; --tap) {
    Value element = windows;
    for (Index axis = std::ssize(axes), rest = tap; axis-- > 0; rest /= sizes[axis])
      element = compose::pick(element, first_tap_axis + axis, rest % sizes[axis]);
    first = where(headrace::equal(element, y), tap, first);
  }
  return first;
}

Value max_pool_gradient(const Value& g, const Value& x, const Value& y, const WindowAxes& axes) {
  const Index count = std::ssize(axes);
  const Indices tap_axes = alternate_axes(axes, 2);
  const Value windows =
      transpose(windows_of(x, axes, -std::numeric_limits<double>::infinity()),
                joined({{0}, alternate_axes(axes, 1), tap_axes, {2 * count + 1}}));
  Indices spread(2 * count + 2, 1);
  for (Index axis = 0; axis < count; ++axis) spread[tap_axes[axis]] = axes[axis].size;
  const Indices numbers = count_from(0, product(spread));
  const Value taps = compose::numbers(g, DType::f32, {numbers.begin(), numbers.end()}, spread);
  const Value chosen = unsqueeze(first_maxima(windows, y, axes), tap_axes);
  return image_of(where(headrace::equal(chosen, taps), unsqueeze(g, tap_axes), 0), axes);
}

// What one tap on this axis counts for, in each window.
std::vector<double> tap_shares(const Window::Axis& axis, bool with_padding) {
  const Index low = with_padding ? -axis.pad_begin : 0;
  const Index end = axis.input + (with_padding ? axis.pad_end : 0);
  const Indices places = compose::tap_positions(axis);
  std::vector<double> shares;
  for (auto first = places.begin(); first != places.end(); first += axis.size) {
    const auto counted = std::count_if(first, first + axis.size,
                                       [&](Index place) { return place >= low && place < end; });
    shares.push_back(1 / static_cast<double>(std::max<Index>(counted, 1)));
  }
  return shares;
}

Value average_pool_gradient(Value g, const WindowAxes& axes, bool with_padding) {
  const Index rank = compose::rank_of(g);
  Indices spread(2 * axes.size() + 2, 1);
  for (Index place = 1; const Window::Axis& axis : axes) {
    const Value shares =
        compose::numbers(g, g.dtype(), tap_shares(axis, with_padding), {axis.output});
    g = g * compose::along(shares, place, rank);
    spread[2 * place++] = axis.size;
  }
  return image_of(expand(unsqueeze(g, alternate_axes(axes, 2)), spread), axes);
}

/// (gradient, x)
struct UnfoldGradient {
  Unfold op;

  Value decompose(const compose::Values& in) const {
    return compose::fold(in[0], op.axis,
                         {.size = op.size,
                          .stride = op.stride,
                          .dilation = op.dilation,
                          .input = type_of(in[1]).sizes[op.axis],
                          .output = op.count});
  }
  HEADRACE_ATTRIBUTES(UnfoldGradient, op);
};

/// (gradient, x, filters)
struct ConvolutionGradient {
  Convolution op;
  bool of_image = false;

  Value decompose(const compose::Values& in) const {
    const SizedConvolution sized(op, in);
    return of_image ? sized.by_image() : sized.by_filters();
  }
  HEADRACE_ATTRIBUTES(ConvolutionGradient, op, of_image);
};

/// (gradient, x, y)
struct PoolGradient {
  Pool op;

  Value decompose(const compose::Values& in) const {
    const WindowAxes axes = op.window.resolve(part_of(type_of(in[1]).sizes, 2), op.sizes);
    const Value g = move_axis(in[0], 1, -1);
    if (op.kind != Pool::Kind::max)
      return average_pool_gradient(g, axes, op.kind == Pool::Kind::average_with_padding);
    return max_pool_gradient(g, move_axis(in[1], 1, -1), move_axis(in[2], 1, -1), axes);
  }
  HEADRACE_ATTRIBUTES(PoolGradient, op);
};

}  // namespace

ValueId gradient_of(Backward& step, const Unfold& op) {
  return step.written_out(UnfoldGradient{op}, {step.g, step.x});
}

ValueId gradient_of(Backward& step, const Convolution& op) {
  if (step.index == bias_operand) {
    const Indices others = joined({{0}, count_from(2, step.rank(step.node.operands[1]))});
    const ValueId sums = step.add(Reduce{ReduceOp::sum}, {step.g, step.integers(others)});
    return step.add(Reshape{}, {sums, step.shape_of(step.x)});
  }
  return step.written_out(ConvolutionGradient{op, step.index == 0},
                          {step.g, step.node.operands[0], step.node.operands[1]});
}

ValueId gradient_of(Backward& step, const Pool& op) {
  return step.written_out(PoolGradient{op}, {step.g, step.x, step.y});
}

}  // namespace headrace::ir
