#pragma once

#include <array>
#include <cstdint>

#include "stand_in/driver/library.hpp"

namespace stand_in {

/// A dense NHWC tensor. In a filter, `count` is the outputs and `channels` the inputs of a group.
struct Images {
  FloatType type = FloatType::f32;
  std::int64_t count = 0, channels = 0, height = 0, width = 0;

  std::int64_t elements() const { return count * channels * height * width; }
  std::size_t bytes() const { return elements() * size_of(type); }
  bool operator==(const Images&) const = default;
};

/// Pairs are height, then width.
struct Windows {
  std::array<std::int64_t, 2> padding = {}, stride = {}, dilation = {};
  std::int64_t groups = 1;
  bool allows_tf32 = true;
};

/// `result = alpha * convolve(image, filter) + beta * addend + bias`.
struct Convolving {
  Images image, filter, result;
  Windows windows;
  float alpha = 1, beta = 0;

  bool fits_together() const;
  /// The bias may be null, and so may the addend if `beta` is 0.
  void compute(const Operands<std::byte*>& data) const;
};

}  // namespace stand_in
