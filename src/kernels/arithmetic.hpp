#pragma once

#include <cstdint>
#include <span>

#include "kernels/problems.hpp"

namespace headrace::kernels {

constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

/// `value / divisor`. Finding a tile takes dozens of these, and on many x86 cores one of 64 bits is
/// three times slower than one of 32.
constexpr Index quotient(Index value, Index divisor) {
  if ((value | divisor) >> 32 != 0) return value / divisor;
  return static_cast<std::uint32_t>(value) / static_cast<std::uint32_t>(divisor);
}

constexpr Index divide_up(Index value, Index divisor) {
  return quotient(value + divisor - 1, divisor);
}
constexpr Index round_up(Index value, Index unit) { return divide_up(value, unit) * unit; }

constexpr Index product(std::span<const Index> extents) {
  Index result = 1;
  for (const Index extent : extents) result *= extent;
  return result;
}

}  // namespace headrace::kernels
