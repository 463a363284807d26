#include "headrace/dtype.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace headrace {
namespace {

static_assert(std::ranges::all_of(detail::dtype_table, [](const detail::DTypeTraits& row) {
  return &detail::traits_of(row.dtype) == &row;
}));

// Rounds straight from double, since going through float would round twice.
std::uint16_t encode(double value, int mantissa_bits) {
  const int exponent_bits = 15 - mantissa_bits;
  const int lowest_exponent = 2 - (1 << (exponent_bits - 1));
  const int infinity = ((1 << exponent_bits) - 1) << mantissa_bits;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | infinity | (1 << (mantissa_bits - 1));
  if (std::isinf(value)) return sign | infinity;
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), lowest_exponent);
  // The significand includes the hidden bit, so adding it also carries into the exponent.
  const auto significand =
      static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), mantissa_bits - exponent)));
  return sign | std::min(((exponent - lowest_exponent) << mantissa_bits) + significand, infinity);
}

}  // namespace

Float16::Float16(double value) : bits(encode(value, 10)) {}

Float16::operator float() const {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t rest = (bits & 0x7FFFU) << 13;
  if ((bits & 0x7C00U) == 0x7C00U) return std::bit_cast<float>(sign | 0x7F800000U | rest);
  // Scaling by 2^(127 - 15) moves the exponent's bias, and normalises subnormals on the way.
  return std::bit_cast<float>(sign | rest) * 0x1p112F;
}

BFloat16::BFloat16(double value) : bits(encode(value, 7)) {}

BFloat16::operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

}  // namespace headrace
