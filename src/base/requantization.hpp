#pragma once

#include "headrace/dtype.hpp"

namespace headrace {

/// What becomes of the exact sums of a product of bytes. Each first gains its column's offset, and
/// that is the result in i32. In f32 it is multiplied by the input's and the column's scale, and
/// goes through the `Epilogue`. In u8 that is followed by these steps, in order:
///
///   byte = first(value)
///   byte = second((byte - first.zero) * own_scale + (residual - residual_zero) * residual_scale)
///   byte = table[byte]
///
/// There the `Epilogue` has no activation, and its residual is the bytes of the second step.
struct Requantization {
  /// `clamp(round(x) + zero, low, high)`, with ties to even.
  struct Rounding {
    int zero = 0, low = 0, high = 255;

    bool operator==(const Rounding&) const = default;
  };

  DType result = DType::i32;
  Rounding first = {}, second = {};
  float own_scale = 0, residual_scale = 0;
  int residual_zero = 0;

  bool operator==(const Requantization&) const = default;
};

}  // namespace headrace
