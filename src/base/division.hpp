#pragma once

#include <cstdint>

namespace headrace {

/// `value / divisor`. Finding a tile takes dozens of these, and on many x86 cores one of 64 bits is
/// three times slower than one of 32.
constexpr std::int64_t quotient(std::int64_t value, std::int64_t divisor) {
  if ((value | divisor) >> 32 != 0) return value / divisor;
  return static_cast<std::uint32_t>(value) / static_cast<std::uint32_t>(divisor);
}

constexpr std::int64_t divide_up(std::int64_t value, std::int64_t divisor) {
  return quotient(value + divisor - 1, divisor);
}
constexpr std::int64_t round_up(std::int64_t value, std::int64_t unit) {
  return divide_up(value, unit) * unit;
}

}  // namespace headrace
