#pragma once

// Floats of fewer than 32 bits. Every kernel is compiled with this file, so it includes nothing.

namespace stand_in {

/// The bits of a float that TF32 has.
constexpr unsigned tf32_bits = 0xffffe000;
/// The one NaN that a GPU's conversions give, in f16 and in bf16.
constexpr unsigned short narrow_nan = 0x7fff;

inline unsigned bits_of(float value) { return __builtin_bit_cast(unsigned, value); }
inline float float_of(unsigned bits) { return __builtin_bit_cast(float, bits); }

/// `bits >> count`, rounded to nearest, with ties to even.
inline unsigned round_off(unsigned bits, unsigned count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

inline float from_f16(unsigned short bits) {
  const unsigned sign = (bits & 0x8000U) << 16, size = bits & 0x7fffU;
  if (size < 0x400) return float_of(sign | bits_of(static_cast<float>(size) * 0x1p-24F));
  return float_of(sign | ((size << 13) + (size < 0x7c00 ? 112U << 23 : 224U << 23)));
}

inline unsigned short to_f16(float value) {
  if (__builtin_isnan(value)) return narrow_nan;
  const unsigned sign = bits_of(value) >> 16 & 0x8000;
  const float size = __builtin_fabsf(value);
  if (size >= 0x1p16F) return sign | 0x7c00;
  // The floats after 0.5 are as far apart as the subnormals of f16, so the addition rounds.
  if (size < 0x1p-14F) return sign | (bits_of(size + 0.5F) - bits_of(0.5F));
  return sign | round_off(bits_of(size) - (112U << 23), 13);
}

inline float from_bf16(unsigned short bits) { return float_of(unsigned{bits} << 16); }

inline unsigned short to_bf16(float value) {
  return __builtin_isnan(value) ? narrow_nan : round_off(bits_of(value), 16);
}

/// Rounds to nearest, with ties away from zero.
inline unsigned to_tf32(float value) {
  return (__builtin_isnan(value) ? 0x7fffffff : bits_of(value) + 0x1000) & tf32_bits;
}

}  // namespace stand_in
