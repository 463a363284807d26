// From sums of products of bytes to bytes, a vector at a time.

#if defined(HEADRACE_SIMD_REQUANTIZE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADRACE_SIMD_REQUANTIZE_INL
#undef HEADRACE_SIMD_REQUANTIZE_INL
#else
#define HEADRACE_SIMD_REQUANTIZE_INL
#endif

#include "kernels/cpu/simd/narrow-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {

/// What a vector of columns adds to its sums, and how it then scales them.
struct ColumnTerms {
  Words offset;
  Vector scale, bias;

  HWY_INLINE Vector value(Words sum) const { return hn::MulAdd(from_integer(sum), scale, bias); }
};

template <class Access>
HWY_INLINE ColumnTerms column_terms(const IntegerDestination& to, Index column, Access access) {
  ColumnTerms terms{load_words(to.column_sums + column, access) * word(to.input_weight),
                    splat(to.input_scale), zero()};
  if (to.offsets) terms.offset += load_words(to.offsets + column, access);
  if (to.scales) terms.scale *= access.load(to.scales + column);
  if (to.floats.bias) terms.bias = access.load(to.floats.bias + column);
  return terms;
}

#if HWY_TARGET == HWY_AVX3
/// Whether no value can be too large for an i32, whatever the sum. Then `rounded` needs no bounds.
HWY_INLINE bool stays_in_range(const ColumnTerms& terms) {
  return hn::AllTrue(
      Floats(), hn::And(hn::Abs(terms.scale) < splat(0.99F), hn::Abs(terms.bias) < splat(0x1p24F)));
}

HWY_INLINE Words rounded(Vector x) { return Words{_mm512_maskz_cvtps_epi32(0xFFFF, x.raw)}; }

/// The rest of a `Rounding`, for four vectors at once. Narrowing saturates, and the bounds then
/// cost one instruction each for all four.
class BytePacker {
 public:
  HWY_INLINE explicit BytePacker(const Requantization::Rounding& rule)
      : zero_(_mm512_set1_epi16(static_cast<std::int16_t>(rule.zero))),
        low_(_mm512_set1_epi8(static_cast<char>(rule.low))),
        high_(_mm512_set1_epi8(static_cast<char>(rule.high))) {}

  /// Each 16 bytes hold four lanes of each operand in turn.
  HWY_INLINE __m512i interleaved(Words a, Words b, Words c, Words d) const {
    const __m512i first = _mm512_adds_epi16(_mm512_packs_epi32(a.raw, b.raw), zero_);
    const __m512i second = _mm512_adds_epi16(_mm512_packs_epi32(c.raw, d.raw), zero_);
    return _mm512_min_epu8(_mm512_max_epu8(_mm512_packus_epi16(first, second), low_), high_);
  }
  HWY_INLINE __m512i in_order(Words a, Words b, Words c, Words d) const {
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm512_maskz_permutexvar_epi32(0xFFFF, order, interleaved(a, b, c, d));
  }

 private:
  __m512i zero_, low_, high_;
};

HWY_INLINE __mmask64 first_bytes(Index count) { return count < 64 ? (1ULL << count) - 1 : ~0ULL; }

/// Stores the wanted ones of up to 16 times `Quarters` bytes. A narrow store crosses fewer lines.
template <int Quarters>
HWY_INLINE void store_first(__m512i bytes, __mmask64 wanted, std::uint8_t* to) {
  if constexpr (Quarters <= 2) {
    _mm256_mask_storeu_epi8(to, static_cast<__mmask32>(wanted),
                            _mm512_maskz_extracti64x4_epi64(0xFF, bytes, 0));
  } else {
    _mm512_mask_storeu_epi8(to, wanted, bytes);
  }
}
#endif

}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
