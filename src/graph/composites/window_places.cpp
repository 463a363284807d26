#include "graph/composites/window_places.hpp"

#include <algorithm>

#include "base/division.hpp"
#include "graph/api/windows.hpp"

namespace headrace::compose {
namespace {

// [batch, channels, output, size, output, size...] as [batch, channels, outputs..., all taps].
Value taps_last(const Value& x) {
  const Indices sizes = sizes_of(x);
  Indices outputs{0, 1}, taps, kept = part_of(sizes, 0, 2);
  Index count = 1;
  for (Index axis = 2; axis < std::ssize(sizes); axis += 2) {
    outputs.push_back(axis);
    taps.push_back(axis + 1);
    kept.push_back(sizes[axis]);
    count *= sizes[axis + 1];
  }
  return reshape(transpose(x, joined({outputs, taps})), joined({kept, {count}}));
}

}  // namespace

Value MaxPoolIndices::decompose(const Values& in) const {
  const Value& x = in[0];
  const Indices sizes = sizes_of(x);
  const Index rank = std::ssize(sizes);
  const Indices flipped = joined({{0, 1}, [&] {
                                    Indices axes = count_from(2, rank);
                                    std::ranges::reverse(axes);
                                    return axes;
                                  }()});
  Value values = x;
  Value places = iota(integers(x, {ir::product(sizes)}, {}));
  places = column_major ? transpose(reshape(places, sizes_of(transpose(x, flipped))), flipped)
                        : reshape(places, sizes);
  for (Index place = 2;
       const ir::Window::Axis& axis : op.window.resolve(part_of(sizes, 2), op.sizes)) {
    // A tap in the padding reads the nearest of its window that is not, which changes no maximum.
    Indices taps = tap_positions(axis);
    for (Index& tap : taps) {
      if (tap < 0) tap += divide_up(-tap, axis.dilation) * axis.dilation;
      if (tap >= axis.input) tap -= divide_up(tap - axis.input + 1, axis.dilation) * axis.dilation;
      tap = std::max<Index>(tap, 0);
    }
    const Value table = integers(x, taps, {axis.output, axis.size});
    values = gather(values, table, place);
    places = gather(places, table, place);
    place += 2;
  }
  return squeeze(gather_elements(taps_last(places), argmax(taps_last(values), -1, true), -1), {-1});
}

Value Col2Im::split_columns(const Values& in) const {
  const Indices sizes = sizes_of(in[0], 3, "input"), image = integers_of(in[1]),
                block = integers_of(in[2]);
  Shape(joined({image, block})).element_count();  // Refuses a negative size.
  Indices outputs;
  for (const ir::Window::Axis& axis : window.resolve(image, block)) outputs.push_back(axis.output);
  return reshape(in[0], joined({{sizes[0], sizes[1] / ir::product(block)}, block, outputs}));
}

// One spatial axis at a time.
Value Col2Im::decompose(const Values& in) const {
  Value x = split_columns(in);
  const Index count = rank_of(x) / 2 - 1;
  Indices order{0, 1};
  for (Index index = 0; index < count; ++index)
    order.insert(order.end(), {2 + count + index, 2 + index});
  x = transpose(x, order);
  for (Index place = 2;
       const ir::Window::Axis& axis : window.resolve(integers_of(in[1]), integers_of(in[2]))) {
    Indices taps = tap_positions(axis), shape = sizes_of(x);
    std::ranges::replace_if(
        taps, [&](Index tap) { return tap < 0 || tap >= axis.input; }, axis.input);
    shape.erase(shape.begin() + place);
    shape[place] = std::ssize(taps);
    const Value updates = reshape(x, shape);
    const Value places = expand(along(integers(x, taps), place, std::ssize(shape)), shape);
    shape[place] = axis.input + 1;
    const Value sums = scatter_elements(expand(scalar(x, x.dtype(), 0), shape), places, updates,
                                        place, ScatterMode::add);
    x = slice(sums, place++, 0, axis.input);
  }
  return x;
}

}  // namespace headrace::compose
