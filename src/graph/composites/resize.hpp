#pragma once

#include "graph/api/composite.hpp"

namespace headrace::compose {

enum class Interpolation { nearest, linear, cubic };
inline std::string attribute_text(Interpolation mode) {
  return ir::nth_name("nearest, linear, cubic", static_cast<int>(mode));
}

/// The weight of Keys's cubic convolution at a distance up to 1, and from 1 to 2. `T` is a number
/// or a value.
template <class T>
T near_cubic(const T& x, double a) {
  return (x * (a + 2) - (a + 3)) * x * x + 1;
}
template <class T>
T far_cubic(const T& x, double a) {
  return ((x - 5) * x + 8) * x * a - 4 * a;
}

/// (x, optional region, and either scales or sizes), with the options of ONNX's Resize.
/// graph/api/composite.hpp says what the members are for.
struct Resize {
  HEADRACE_NAMED_ENUM(Mapping, half_pixel, half_pixel_symmetric, pytorch_half_pixel, align_corners,
                      asymmetric, tf_half_pixel_for_nn, tf_crop_and_resize);
  HEADRACE_NAMED_ENUM(Rounding, prefer_floor, prefer_ceil, floor, ceil, by_scale);
  HEADRACE_NAMED_ENUM(Aspect, stretch, not_larger, not_smaller);

  Interpolation mode = Interpolation::nearest;
  Mapping mapping = Mapping::asymmetric;
  Rounding rounding = Rounding::by_scale;
  Aspect aspect = Aspect::stretch;
  double cubic = -0.75, outside = 0;
  bool antialias = false, exclude_outside = false;
  Indices axes = {};

  static constexpr std::size_t shape_operands = 1;
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(Resize, mode, mapping, rounding, aspect, cubic, outside, antialias,
                      exclude_outside, axes);

  /// Output i of an axis is the sum of `weights[i, t]` times input `starts[i] + t`, where the
  /// inputs beyond an end repeat it. Each window holds at least one input.
  struct Taps {
    Index axis = 0, count = 1;
    Indices starts = {};
    std::vector<double> weights = {};    ///< None for the nearest input.
    std::vector<double> is_inside = {};  ///< Of the input, if there is a region.
  };
  /// For each axis that changes.
  std::vector<Taps> taps(const Values& in) const;
  /// Sets to `outside` the outputs whose source lies outside the input. `taps` made that axis of
  /// `y`.
  Value fill_outside(const Value& y, const Taps& taps, Index axis) const;
};

}  // namespace headrace::compose
