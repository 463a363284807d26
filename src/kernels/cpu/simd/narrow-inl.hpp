// Bytes and 16-bit floats, each in a 32-bit lane.

#if defined(HEADRACE_SIMD_NARROW_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADRACE_SIMD_NARROW_INL
#undef HEADRACE_SIMD_NARROW_INL
#else
#define HEADRACE_SIMD_NARROW_INL
#endif

#include "kernels/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {

using Bytes = hn::Rebind<std::uint8_t, Floats>;
/// Widens a vector's worth of integers, or the first `access.count` of them.
template <class T, class Access>
HWY_INLINE Words load_words(const T* from, Access access) {
  const hn::Rebind<T, Floats> tag;
  hn::Vec<decltype(tag)> narrow;
  if constexpr (std::is_same_v<Access, Whole>) {
    narrow = hn::LoadU(tag, from);
  } else {
#if HWY_MEM_OPS_MIGHT_FAULT || HWY_TARGET != HWY_AVX3
    T part[lanes] = {};
    std::memcpy(part, from, access.count * sizeof(T));
    narrow = hn::LoadU(tag, part);
#else
    narrow = hn::MaskedLoad(hn::FirstN(tag, access.count), tag, from);
#endif
  }
  if constexpr (sizeof(T) == sizeof(float)) {
    return narrow;
  } else {
    return hn::PromoteTo(Integers(), narrow);
  }
}

/// A whole vector of any bits.
HWY_INLINE Words load_words(const void* from) {
  return hn::LoadU(Integers(), static_cast<const std::int32_t*>(from));
}
HWY_INLINE void store_words(Words value, std::int32_t* to) { hn::StoreU(value, Integers(), to); }

/// The four bytes at `from`, in every lane.
HWY_INLINE Words splat_word(const void* from) {
  std::int32_t bits = 0;
  std::memcpy(&bits, from, sizeof bits);
  return word(bits);
}

/// Stores the lowest byte of each lane.
template <class Access>
HWY_INLINE void store_bytes(Words value, std::uint8_t* to, Access access) {
#if HWY_TARGET == HWY_AVX3
  const hn::Vec<Bytes> bytes{_mm512_maskz_cvtepi32_epi8(0xFFFF, value.raw)};
#else
  const auto bytes = hn::TruncateTo(Bytes(), hn::BitCast(hn::RebindToUnsigned<Floats>(), value));
#endif
  if constexpr (std::is_same_v<Access, Whole>) {
    hn::StoreU(bytes, Bytes(), to);
  } else {
#if HWY_MEM_OPS_MIGHT_FAULT || HWY_TARGET != HWY_AVX3
    std::uint8_t part[lanes];
    hn::StoreU(bytes, Bytes(), part);
    std::memcpy(to, part, access.count);
#else
    hn::BlendedStore(bytes, hn::FirstN(Bytes(), access.count), Bytes(), to);
#endif
  }
}

// Highway's own conversions of 16-bit floats truncate on some targets, and lose infinity and NaN.
HWY_INLINE Vector from_f16(Words bits) {
  const Words size = bits & word(0x7FFF), moved = hn::ShiftLeft<13>(size);
  const Words subnormal = bits_of(from_integer(size) * splat(0x1p-24F));
  const Words normal =
      hn::IfThenElse(size < word(0x7C00), moved + word(0x38000000), moved | word(0x7F800000));
  return from_bits(hn::IfThenElse(size < word(0x400), subnormal, normal) |
                   hn::ShiftLeft<16>(bits ^ size));
}

// Drops the lowest bits of a number that is not negative, rounding to nearest and ties to even.
template <int Bits>
HWY_INLINE Words round_off(Words size) {
  const Words odd = hn::ShiftRight<Bits>(size) & word(1);
  return hn::ShiftRight<Bits>(size + word((1 << (Bits - 1)) - 1) + odd);
}

// `narrow` is the result for the magnitude of a number.
HWY_INLINE Words with_sign(Vector x, Words narrow, std::int32_t not_a_number) {
  const Words sign = hn::ShiftRight<16>(bits_of(x)) & word(0x8000);
  return hn::IfThenElse(hn::RebindMask(Integers(), hn::IsNaN(x)), word(not_a_number), narrow) |
         sign;
}

HWY_INLINE Words to_f16(Vector x) {
  const Words size = hn::Min(bits_of(x) & word(0x7FFFFFFF), word(0x47800000));  // 2^16 is infinite.
  // The last place of 0.5 is that of a subnormal f16, so the addition rounds.
  const Words subnormal = bits_of(from_bits(size) + splat(0.5F)) - bits_of(splat(0.5F));
  const Words normal = round_off<13>(size) - word(0x38000000 >> 13);
  return with_sign(x, hn::IfThenElse(size < word(0x38800000), subnormal, normal), 0x7E00);
}

HWY_INLINE Vector from_bf16(Words bits) { return from_bits(hn::ShiftLeft<16>(bits)); }

HWY_INLINE Words to_bf16(Vector x) {
  return with_sign(x, round_off<16>(hn::Min(bits_of(x) & word(0x7FFFFFFF), word(0x7F800000))),
                   0x7FC0);
}

/// A whole vector of f32, f16 or bf16.
template <DType Stored>
HWY_INLINE Vector load_floats(const void* from) {
  if constexpr (Stored == DType::f32) {
    return load(static_cast<const float*>(from));
  } else if constexpr (Stored == DType::bf16) {
    return from_bf16(load_words(static_cast<const std::uint16_t*>(from), Whole{}));
  } else {
#if HWY_TARGET == HWY_AVX3
    return Vector{
        _mm512_maskz_cvtph_ps(0xFFFF, _mm256_loadu_si256(static_cast<const __m256i*>(from)))};
#elif HWY_TARGET == HWY_AVX2
    return Vector{_mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(from)))};
#elif HEADRACE_ON_NEON
    return Vector{
        vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(static_cast<const std::uint16_t*>(from))))};
#else
    return from_f16(load_words(static_cast<const std::uint16_t*>(from), Whole{}));
#endif
  }
}

}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
