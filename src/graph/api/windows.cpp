#include "graph/api/windows.hpp"

#include <algorithm>

#include "base/division.hpp"
#include "base/limits.hpp"

namespace headrace::compose {
namespace {

// The window on the axes from `first` up to `end`, of `count`.
ir::Window some_axes(ir::Window window, Index count, Index first, Index end) {
  window.strides = part_of(window.strides, first, end);
  window.dilations = part_of(window.dilations, first, end);
  window.pads =
      joined({part_of(window.pads, first, end), part_of(window.pads, count + first, count + end)});
  return window;
}

ir::Window::Axis first_axis(const ir::Window& window, const Indices& image, const Indices& sizes) {
  if (image.size() != sizes.size() + 2)
    reject("a window of {} does not fit the input {}", ir::describe_sizes(sizes),
           ir::describe_sizes(image));
  return window.resolve(part_of(image, 2), sizes).front();
}

/// (x, optional padding): for each output position on the first spatial axis an image of its own,
/// whose channels are the slices that the window covers.
struct UnfoldDepth {
  ir::Window window;
  Indices sizes;

  ir::Type infer(const ir::Operands& in) const {
    return ir::Type::of_rank(in[0].dtype, std::ssize(sizes) + 1);
  }
  Value decompose(const Values& in) const {
    const Indices image = sizes_of(in[0]);
    const ir::Window::Axis depth = first_axis(window, image, sizes);
    return reshape(move_axis(unfold(in[0], 2, depth, in[1] ? Operand(in[1]) : 0), 2, 1),
                   joined({{image[0] * depth.output, image[1] * depth.size}, part_of(image, 3)}));
  }
  HEADRACE_ATTRIBUTES(UnfoldDepth, window, sizes);
};

/// (x): the volume with zeros around its first spatial axis, and its channels as the last axis.
struct PadDepth {
  ir::Window window;
  Indices sizes;

  ir::Type infer(const ir::Operands& in) const {
    return ir::Type::of_rank(in[0].dtype, std::ssize(sizes) + 2);
  }
  Value decompose(const Values& in) const {
    const ir::Window::Axis depth = first_axis(window, sizes_of(in[0]), sizes);
    Value x = move_axis(in[0], 1, -1);
    if (depth.pad_begin + depth.pad_end == 0) return x;
    const auto zeros = [&](Index count) {
      Indices shape = sizes_of(x);
      shape[1] = count;
      return expand(scalar(x, x.dtype(), 0), shape);
    };
    // Unlike a pad, this also puts the channels last in memory.
    return concat({zeros(depth.pad_begin), x, zeros(depth.pad_end)}, 1);
  }
  HEADRACE_ATTRIBUTES(PadDepth, window, sizes);
};

/// (the result of `PadDepth`, x): for each output position on the first spatial axis, the image
/// under one tap of its window.
struct SlicesUnderTap {
  ir::Window window;
  Indices sizes;
  Index tap = 0;

  ir::Type infer(const ir::Operands& in) const {
    return ir::Type::of_rank(in[0].dtype, std::ssize(sizes) + 1);
  }
  Value decompose(const Values& in) const {
    const ir::Window::Axis depth = first_axis(window, sizes_of(in[1]), sizes);
    const Index first = tap * depth.dilation;
    const Value slices = slice(in[0], 1, first, first + depth.output * depth.stride, depth.stride);
    return move_axis(merge_with_next(slices, 0), -1, 1);
  }
  HEADRACE_ATTRIBUTES(SlicesUnderTap, window, sizes, tap);
};

/// (images, x): makes one volume of the results for the images of `UnfoldDepth`.
struct StackDepth {
  ir::Window window;
  Indices sizes;

  ir::Type infer(const ir::Operands& in) const {
    return ir::Type::of_rank(in[0].dtype, std::ssize(sizes) + 2);
  }
  Value decompose(const Values& in) const {
    const Indices image = sizes_of(in[1]);
    const Indices batch{image[0], first_axis(window, image, sizes).output};
    return move_axis(reshape(in[0], joined({batch, part_of(sizes_of(in[0]), 1)})), 1, 2);
  }
  HEADRACE_ATTRIBUTES(StackDepth, window, sizes);
};

/// (x). A maximum or a mean over a box is that over its first axis, and then over the others.
struct VolumePool {
  ir::Pool op;

  Value decompose(const Values& in) const {
    const Indices image = sizes_of(in[0]);
    const Index count = std::ssize(op.sizes), depth = first_axis(op.window, image, op.sizes).output;
    const Value wide = is_floating(in[0].dtype()) ? widened(in[0]) : in[0];
    const Indices rest = part_of(image, 3);
    const Value lines =
        transpose(reshape(wide, {image[0] * image[1], image[2], ir::product(rest)}), {0, 2, 1});
    const Value planes = pool(lines, {op.kind, {op.sizes[0]}, some_axes(op.window, count, 0, 1)});
    const Value y =
        pool(reshape(transpose(planes, {0, 2, 1}), joined({{image[0], image[1] * depth}, rest})),
             {op.kind, part_of(op.sizes, 1), some_axes(op.window, count, 1, count)});
    return as(reshape(y, joined({{image[0], image[1], depth}, part_of(sizes_of(y), 2)})),
              in[0].dtype());
  }
  HEADRACE_ATTRIBUTES(VolumePool, op);
};

}  // namespace

Indices tap_positions(const ir::Window::Axis& axis) {
  Indices places(limits::table_size(axis.output, axis.size));
  for (Index index = 0; index < std::ssize(places); ++index) {
    places[index] =
        index / axis.size * axis.stride + index % axis.size * axis.dilation - axis.pad_begin;
  }
  return places;
}

Value unfold(const Value& x, Index axis, const ir::Window::Axis& window, const Operand& fill) {
  const Index end = (window.output - 1) * window.stride + (window.size - 1) * window.dilation + 1;
  const Index after = std::max<Index>(end - window.pad_begin - window.input, 0);
  return node(
      ir::Unfold{axis_of(x, axis), window.output, window.size, window.stride, window.dilation},
      {pad_axis(x, axis, window.pad_begin, after, fill)});
}

// col2im. Tap t of window w lands on the same element as tap t - stride of window w + 1. So the
// taps are cut into runs of one stride, run r is shifted by r windows, and the runs are added.
Value fold(const Value& windows, Index axis, const ir::Window::Axis& window) {
  const Value taps = spaced_out(windows, axis + 1, window.dilation);
  const Index reach = (window.size - 1) * window.dilation + 1;
  const Index runs = divide_up(reach, window.stride), rank = rank_of(taps);
  Value total;
  for (Index run = 0; run < runs; ++run) {
    const Value part = slice(taps, axis + 1, run * window.stride, (run + 1) * window.stride);
    Indices before(rank), after(rank);
    before[axis] = run;
    after[axis] = runs - 1 - run;
    after[axis + 1] = window.stride - sizes_of(part)[axis + 1];
    const Value shifted = pad(part, before, after);
    total = total ? total + shifted : shifted;
  }
  total = merge_with_next(total, axis);
  return pad_axis(total, axis, -window.pad_begin,
                  window.pad_begin + window.input - sizes_of(total)[axis]);
}

Value spaced_out(const Value& x, Index axis, Index step) {
  if (step == 1) return x;
  return merge_with_next(pad_axis(unsqueeze(x, {axis + 1}), axis + 1, 0, step - 1), axis);
}

Value convolve(const Value& x, const Value& filters, const Value& bias, const ir::Window& window,
               Index groups) {
  const ir::Type type = type_of(filters);
  if (type.ranked && type.rank() <= 4) {
    return node(ir::Convolution{window, groups, {.bias = static_cast<bool>(bias)}},
                {x, filters, bias});
  }
  return composite(VolumeConvolution{window, groups}, {x, filters, bias});
}

Value convolve_planes(const Value& x, const Value& filters, const ir::Window& window,
                      const Value& padding, const PlanarConvolution& planar) {
  const Indices shape = sizes_of(filters), sizes = part_of(shape, 2);
  const Index count = std::ssize(sizes);
  if (count <= 2) return planar(x, filters, window);
  const Value flat = reshape(filters, joined({{shape[0], shape[1] * shape[2]}, part_of(shape, 3)}));
  const Value y = convolve_planes(written_out(UnfoldDepth{window, sizes}, {x, padding}), flat,
                                  some_axes(window, count, 1, count), padding, planar);
  return written_out(StackDepth{window, sizes}, {y, x});
}

Value VolumeConvolution::decompose(const Values& in) const {
  // A convolution for each tap of the depth needs no unfolded copy, and keeps a depthwise one so.
  // But a few channels are better joined.
  constexpr Index most_taps = 8, least_channels = 16;
  const Indices shape = sizes_of(in[1]), sizes = part_of(shape, 2);
  if (sizes.size() == 3 && sizes[0] >= 1 && sizes[0] <= most_taps &&
      (shape[1] >= least_channels || (shape[1] == 1 && groups >= least_channels))) {
    const Value padded = written_out(PadDepth{window, sizes}, {in[0]});
    Value total;
    for (Index tap = 0; tap < sizes[0]; ++tap) {
      const Value part = convolve(written_out(SlicesUnderTap{window, sizes, tap}, {padded, in[0]}),
                                  pick(in[1], 2, tap), tap == 0 ? in[2] : Value(),
                                  some_axes(window, 3, 1, 3), groups);
      total = total ? part + total : part;
    }
    return written_out(StackDepth{window, sizes}, {total, in[0]});
  }
  return convolve_planes(in[0], in[1], window, {},
                         [&](const Value& x, const Value& filters, const ir::Window& planar) {
                           return convolve(x, filters, in[2], planar, groups);
                         });
}

Value pool(const Value& x, const ir::Pool& op) {
  return op.sizes.size() <= 2 ? node(op, {x}) : composite(VolumePool{op}, {x});
}

}  // namespace headrace::compose
