// Each pixel that a point reads is one gather.

#include "graph/composites/sampling.hpp"

#include <utility>

namespace headrace::compose {
namespace {

/// One of the pixels that a point reads. A null weight is 1, and a null `inside` is true.
struct SampledTap {
  Value place, weight = {}, inside = {};
};

Value brought_inside(const Sampler& op, const Value& point, Index size) {
  const auto last = static_cast<double>(size - 1);
  const double margin = op.corners_aligned ? 0 : 0.5, length = last + 2 * margin;
  if (op.border != Sampler::Border::reflection || length == 0) return clip(point, 0, last);
  return clip(length - abs(mod(point + margin, 2 * length) - length) - margin, 0, last);
}

std::vector<SampledTap> taps_on_axis(const Sampler& op, const Value& coordinates, Index size) {
  Value point = unsqueeze(coordinates, {2});
  // A cubic's taps are each brought inside instead.
  if (op.border != Sampler::Border::zeros && op.mode != Interpolation::cubic)
    point = brought_inside(op, point, size);
  const Value low = floor(point), part = point - low;
  std::vector<SampledTap> all{{round(point)}};
  if (op.mode == Interpolation::linear) all = {{low, 1 - part}, {low + 1, part}};
  if (op.mode == Interpolation::cubic) {
    constexpr double a = -0.75;
    all = {{low - 1, far_cubic(part + 1, a)},
           {low, near_cubic(part, a)},
           {low + 1, near_cubic(1 - part, a)},
           {low + 2, far_cubic(2 - part, a)}};
  }
  for (SampledTap& tap : all) {
    const Value kept = brought_inside(op, tap.place, size);
    if (op.border == Sampler::Border::zeros) tap.inside = equal(kept, tap.place);
    tap.place = cast(kept, DType::i64);
  }
  return all;
}

}  // namespace

Value Sampler::decompose(const Values& in) const {
  const Indices sizes = sizes_of(in[0]);
  if (ir::product(part_of(sizes, 2)) == 0)
    reject("the image {} is empty", ir::describe_sizes(sizes));
  std::vector<SampledTap> all = taps_on_axis(*this, in[1], sizes[2]);
  for (std::size_t axis = 3; axis < sizes.size(); ++axis) {
    const std::vector<SampledTap> more = taps_on_axis(*this, in[axis - 1], sizes[axis]);
    for (const SampledTap& a : std::exchange(all, {})) {
      for (const SampledTap& b : more) {
        all.push_back({a.place * sizes[axis] + b.place, a.weight ? a.weight * b.weight : Value(),
                       a.inside ? logical_and(a.inside, b.inside) : Value()});
      }
    }
  }
  const Value pixels =
      reshape(move_axis(in[0], 1, -1), {sizes[0], ir::product(part_of(sizes, 2)), sizes[1]});
  Value total;
  for (const SampledTap& tap : all) {
    Value term = gather_nd(pixels, tap.place, 1);
    if (tap.weight) term = term * as(tap.weight, term.dtype());
    if (tap.inside) term = where(tap.inside, term, 0);
    total = total ? total + term : term;
  }
  return transpose(total, {0, 2, 1});
}

}  // namespace headrace::compose
