// Each axis is resized on its own, by tables that are worked out for each plan. Without a kernel it
// is a weighted sum of a few gathers.

#include "graph/composites/resize.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/limits.hpp"

namespace headrace::compose {
namespace {

struct ResizedAxis {
  Index index = 0;
  double input = 1, output = 1;
  /// The scale is `times / over`. It is kept as a fraction so that whole sizes divide exactly, and
  /// a position halfway between two pixels rounds as it should.
  double times = 1, over = 1;
  double start = 0, end = 1;  ///< Of the region.

  double scale() const { return times / over; }
};

// A file can hold a scale such as 1/3 or 1.6 only as the nearest f32, by which a position that
// should be whole falls just short. This gives the simple fraction that rounds to the scale, if
// there is one. It is among the convergents of the scale's continued fraction.
std::pair<double, double> as_fraction(double scale) {
  constexpr double most_complex = 0x1p23;  // Past this product, any f32 has such a fraction.
  double times = 1, over = 0, last_times = 0, last_over = 1;
  for (double rest = scale; scale > 0;) {
    const double whole = std::floor(rest);
    last_times = std::exchange(times, whole * times + last_times);
    last_over = std::exchange(over, whole * over + last_over);
    if (!(times * over <= most_complex)) break;
    if (static_cast<float>(times / over) == static_cast<float>(scale)) return {times, over};
    rest = 1 / (rest - whole);
  }
  return {scale, 1};
}

struct Resizer : Resize {
  double source_of(const ResizedAxis& axis, double place) const {
    const double centred = (place + 0.5) * axis.over / axis.times - 0.5;
    const double along = axis.output > 1 ? place * (axis.input - 1) / (axis.output - 1) : 0;
    switch (mapping) {
      case Mapping::half_pixel:
        return centred;
      case Mapping::half_pixel_symmetric:
        return centred + (axis.input - axis.output * axis.over / axis.times) / 2;
      case Mapping::pytorch_half_pixel:
        return axis.output > 1 ? centred : 0;
      case Mapping::align_corners:
        return along;
      case Mapping::asymmetric:
        return place * axis.over / axis.times;
      case Mapping::tf_half_pixel_for_nn:
        return centred + 0.5;
      default:
        return (axis.output > 1 ? axis.start : (axis.start + axis.end) / 2) * (axis.input - 1) +
               along * (axis.end - axis.start);
    }
  }

  double nearest(const ResizedAxis& axis, double source) const {
    if (rounding == Rounding::prefer_floor) return std::ceil(source - 0.5);
    if (rounding == Rounding::prefer_ceil) return std::floor(source + 0.5);
    return rounding == Rounding::ceil || (rounding == Rounding::by_scale && axis.scale() < 1)
               ? std::ceil(source)
               : std::floor(source);
  }

  double weight_at(double distance) const {
    const double x = std::abs(distance);
    if (mode == Interpolation::linear) return std::max(1 - x, 0.0);
    return x <= 1 ? near_cubic(x, cubic) : x < 2 ? far_cubic(x, cubic) : 0;
  }

  void add_weights(const ResizedAxis& axis, double source, double first, Taps& taps) const {
    const std::size_t before = taps.weights.size();
    double total = 0;
    for (Index tap = 0; tap < taps.count; ++tap) {
      const double at = first + static_cast<double>(tap);
      const bool counts = !exclude_outside || (at >= 0 && at < axis.input);
      total += taps.weights.emplace_back(counts ? weight_at((at - source) * squeeze(axis)) : 0);
    }
    if (total == 0) return;
    for (double& weight : std::span(taps.weights).subspan(before)) weight /= total;
  }

  double squeeze(const ResizedAxis& axis) const {
    return antialias ? std::min(axis.scale(), 1.0) : 1;
  }

  Taps taps_of(const ResizedAxis& axis) const {
    Taps taps{axis.index};
    if (axis.output == 0) return taps;
    const double reach = std::ceil((mode == Interpolation::cubic ? 2 : 1) / squeeze(axis));
    const auto whole = [](double size) { return static_cast<Index>(std::min(size, 0x1p60)); };
    const Index count = whole(axis.output);
    const bool weighs = mode != Interpolation::nearest;
    if (weighs) taps.count = 2 * whole(reach);
    limits::table_size(count, taps.count);
    if (std::cmp_greater(taps.count, limits::operator_parts))
      reject("it would need {} taps", taps.count);
    const auto lowest = static_cast<double>(1 - taps.count);
    for (Index index = 0; index < count; ++index) {
      const double source = source_of(axis, static_cast<double>(index));
      const double first = weighs ? std::floor(source) - reach + 1 : nearest(axis, source);
      taps.starts.push_back(
          static_cast<Index>(first >= lowest ? std::min(first, axis.input - 1) : lowest));
      if (weighs) add_weights(axis, source, first, taps);
      if (mapping == Mapping::tf_crop_and_resize)
        taps.is_inside.push_back(source >= 0 && source <= axis.input - 1 ? 1 : 0);
    }
    return taps;
  }

  std::vector<ResizedAxis> resolve(const Indices& shape, const std::vector<double>& region,
                                   const std::vector<double>& scales, const Indices& sizes) const {
    const Indices chosen = axes.empty() ? count_from(0, std::ssize(shape)) : axes;
    ir::axis_mask(chosen, std::ssize(shape));
    const std::size_t count = chosen.size();
    if ((sizes.empty() ? scales.size() : sizes.size()) != count)
      reject("it needs {} scales or sizes", count);
    const bool crops = mapping == Mapping::tf_crop_and_resize && !region.empty();
    if (crops && region.size() != 2 * count)
      reject("roi must have {} entries, but has {}", 2 * count, region.size());
    std::vector<ResizedAxis> all(count);
    for (std::size_t entry = 0; entry < count; ++entry) {
      ResizedAxis& axis = all[entry];
      axis.index = ir::normalize_axis(chosen[entry], std::ssize(shape));
      axis.input = static_cast<double>(shape[axis.index]);
      if (sizes.empty()) {
        std::tie(axis.times, axis.over) = as_fraction(scales[entry]);
        // In f32, where 0.7 times 10 is 7.
        axis.output =
            std::floor(static_cast<float>(scales[entry]) * static_cast<float>(axis.input));
      } else {
        axis.output = axis.times = static_cast<double>(sizes[entry]);
        axis.over = std::max(axis.input, 1.0);
      }
      if (crops) std::tie(axis.start, axis.end) = std::pair(region[entry], region[count + entry]);
      const bool in_range = axis.output >= 0 && axis.output < 0x1p31;
      if (!in_range || (axis.input == 0 && axis.output != 0)) {
        reject("cannot resize an axis of {} to {}", axis.input, axis.output);
      }
    }
    if (aspect == Aspect::stretch || sizes.empty()) return all;
    const ResizedAxis model = aspect == Aspect::not_larger
                                  ? std::ranges::min(all, {}, &ResizedAxis::scale)
                                  : std::ranges::max(all, {}, &ResizedAxis::scale);
    for (ResizedAxis& axis : all) {
      std::tie(axis.times, axis.over) = std::pair(model.times, model.over);
      axis.output = axis.input == 0 ? 0 : std::floor(axis.scale() * axis.input + 0.5);
    }
    return all;
  }
};

Value gather_taps(const Value& x, const Resize::Taps& taps, Index axis) {
  const Index count = std::ssize(taps.starts), last = sizes_of(x)[axis] - 1;
  Indices places(count);
  std::vector<double> weights(count);
  Value y;
  for (Index tap = 0; tap < taps.count; ++tap) {
    for (Index index = 0; index < count; ++index) {
      places[index] = std::clamp<Index>(taps.starts[index] + tap, 0, last);
      if (taps.count > 1) weights[index] = taps.weights[index * taps.count + tap];
    }
    Value term = gather(x, integers(x, places), axis);
    if (taps.count > 1)
      term = term * along(numbers(x, x.dtype(), weights, {count}), axis, rank_of(x));
    y = y ? y + term : term;
  }
  return y;
}

}  // namespace

std::vector<Resize::Taps> Resize::taps(const Values& in) const {
  const Resizer resizer{*this};
  std::vector<Taps> all;
  for (const ResizedAxis& axis :
       resizer.resolve(sizes_of(in[0]), numbers_of(in[1]), numbers_of(in[2]), integers_of(in[3]))) {
    const bool stays = axis.input == axis.output && (axis.times == axis.over || axis.input == 0) &&
                       axis.start == 0 && axis.end == 1;
    if (!stays) all.push_back(resizer.taps_of(axis));
  }
  return all;
}

Value Resize::fill_outside(const Value& y, const Taps& taps, Index axis) const {
  if (taps.is_inside.empty()) return y;
  const Value flags = numbers(y, DType::boolean, taps.is_inside, {std::ssize(taps.is_inside)});
  return where(along(flags, axis, rank_of(y)), y, as(scalar(y, DType::f32, outside), y.dtype()));
}

Value Resize::decompose(const Values& in) const {
  const Value& x = in[0];
  const std::vector<Taps> all = taps(in);
  const bool rounds = mode != Interpolation::nearest && !is_floating(x.dtype());
  Value y = rounds ? as(x, size_of(x.dtype()) < 4 ? DType::f32 : DType::f64)
            : mode != Interpolation::nearest ? widened(x)
                                             : x;
  // Feature maps lie with their channels last, where a gather moves whole rows.
  const bool turns = rank_of(x) > 2 && sizes_of(x)[1] >= 8;
  if (turns) y = move_axis(y, 1, -1);
  for (const Taps& each : all) {
    const Index place = !turns || each.axis == 0 ? each.axis
                        : each.axis == 1         ? rank_of(x) - 1
                                                 : each.axis - 1;
    y = each.starts.empty() ? slice(y, place, 0, 0)
                            : fill_outside(gather_taps(y, each, place), each, place);
  }
  return as(move_axis(rounds ? round(y) : y, turns ? -1 : 1, 1), x.dtype());
}

}  // namespace headrace::compose
