// Each axis is resized on its own, as a weighted sum of a few gathers. Their tables are worked out
// for each plan.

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
  /// The scale is `times / over`. Apart, whole sizes divide exactly, and a tie rounds as it should.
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

  Value along_axis(const Value& x, const ResizedAxis& axis, Index place) const {
    const double squeeze = antialias ? std::min(axis.scale(), 1.0) : 1;
    const double reach = std::ceil((mode == Interpolation::cubic ? 2 : 1) / squeeze);
    const auto whole = [](double size) { return static_cast<Index>(std::min(size, 0x1p60)); };
    const Index count = whole(axis.output);
    const Index taps = mode == Interpolation::nearest ? 1 : 2 * whole(reach);
    limits::table_size(count, taps);
    if (std::cmp_greater(taps, limits::operator_parts)) reject("it would need {} taps", taps);
    std::vector<Indices> places(taps, Indices(count));
    std::vector<std::vector<double>> weights(taps, std::vector<double>(count));
    std::vector<double> is_inside(count);
    for (Index index = 0; index < count; ++index) {
      const double source = source_of(axis, static_cast<double>(index));
      is_inside[index] = source >= 0 && source <= axis.input - 1 ? 1 : 0;
      double total = 0;
      for (Index tap = 0; tap < taps; ++tap) {
        const double at = taps == 1 ? nearest(axis, source)
                                    : std::floor(source) - reach + 1 + static_cast<double>(tap);
        const double inside = at >= 0 ? std::min(at, axis.input - 1) : 0;
        places[tap][index] = static_cast<Index>(inside);
        total += weights[tap][index] =
            exclude_outside && inside != at ? 0 : weight_at((at - source) * squeeze);
      }
      for (Index tap = 0; tap < taps && total != 0; ++tap) weights[tap][index] /= total;
    }
    const auto table = [&](DType dtype, const std::vector<double>& list) {
      return along(numbers(x, dtype, list, {count}), place, rank_of(x));
    };
    Value y;
    for (Index tap = 0; tap < taps; ++tap) {
      Value term = gather(x, integers(x, places[tap]), place);
      if (taps > 1) term = term * table(x.dtype(), weights[tap]);
      y = y ? y + term : term;
    }
    if (mapping != Mapping::tf_crop_and_resize) return y;
    return where(table(DType::boolean, is_inside), y,
                 as(scalar(x, DType::f32, outside), x.dtype()));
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

  Value apply(const Value& x, const std::vector<ResizedAxis>& all) const {
    const bool rounds = mode != Interpolation::nearest && !is_floating(x.dtype());
    Value y = rounds ? as(x, size_of(x.dtype()) < 4 ? DType::f32 : DType::f64)
              : mode != Interpolation::nearest ? widened(x)
                                               : x;
    // Feature maps lie with their channels last, where a gather moves whole rows.
    const bool turns = rank_of(x) > 2 && sizes_of(x)[1] >= 8;
    if (turns) y = move_axis(y, 1, -1);
    for (const ResizedAxis& axis : all) {
      if (axis.input == axis.output && (axis.times == axis.over || axis.input == 0) &&
          axis.start == 0 && axis.end == 1)
        continue;
      const Index place = !turns || axis.index == 0 ? axis.index
                          : axis.index == 1         ? rank_of(x) - 1
                                                    : axis.index - 1;
      y = axis.output == 0 ? slice(y, place, 0, 0) : along_axis(y, axis, place);
    }
    return as(move_axis(rounds ? round(y) : y, turns ? -1 : 1, 1), x.dtype());
  }
};

}  // namespace

Value Resize::decompose(const Values& in) const {
  const Resizer resizer{*this};
  return resizer.apply(in[0], resizer.resolve(sizes_of(in[0]), numbers_of(in[1]), numbers_of(in[2]),
                                              integers_of(in[3])));
}

}  // namespace headrace::compose
