#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace headrace {

/// The real and the imaginary part of exp(-2 pi i step / order). Those on the axes are exact.
inline std::array<double, 2> root_of_unity(std::int64_t step, std::int64_t order) {
  const double angle =
      -2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(order);
  if (4 * step % order == 0) return {std::round(std::cos(angle)), std::round(std::sin(angle))};
  return {std::cos(angle), std::sin(angle)};
}

}  // namespace headrace
