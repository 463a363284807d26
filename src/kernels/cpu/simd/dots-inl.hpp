// The ways to add to each 32-bit lane the four products of its unsigned and its signed bytes. A way
// takes `passes`, in each of which it picks a part of both operands and multiplies those.
//
// Highway 1.0.3 has no dot products. They are written as assembly, which unlike an intrinsic needs
// no target of its own, and so inlines into the code that every way shares.

#if defined(HEADRACE_SIMD_DOTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADRACE_SIMD_DOTS_INL
#undef HEADRACE_SIMD_DOTS_INL
#else
#define HEADRACE_SIMD_DOTS_INL
#endif

#include "kernels/cpu/extensions.hpp"
#include "kernels/cpu/simd/narrow-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {

/// One pass over whole operands.
struct WholeBytes {
  static constexpr int passes = 1;
  static constexpr int offset = 0;  ///< What `unsigned_part` takes from each byte.

  static HWY_INLINE Words unsigned_part(Words bytes, int /*pass*/) { return bytes; }
  static HWY_INLINE Words signed_part(Words bytes, int /*pass*/) { return bytes; }
};

#if HWY_TARGET == HWY_SCALAR
struct ExactDots {
  static constexpr int passes = 4, offset = 0, cost = 6;

  static HWY_INLINE Words unsigned_part(Words bytes, int pass) {
    return hn::ShiftRightSame(bytes, 8 * pass) & word(0xFF);
  }
  static HWY_INLINE Words signed_part(Words bytes, int pass) {
    return (unsigned_part(bytes, pass) ^ word(0x80)) - word(0x80);
  }
  static HWY_INLINE Words add(Words sums, Words u, Words s) { return sums + u * s; }
};
#else
using Shorts = hn::Repartition<std::int16_t, Integers>;

/// Adds the two products of each lane's signed halves.
HWY_INLINE Words multiply_shorts(Words a, Words b) {
  Words second = word(0);
  const Words first = hn::ReorderWidenMulAccumulate(Integers(), hn::BitCast(Shorts(), a),
                                                    hn::BitCast(Shorts(), b), word(0), second);
  return hn::RearrangeToOddPlusEven(first, second);
}

/// The even bytes and then the odd ones, in 16 bits.
struct ExactDots {
  static constexpr int passes = 2, offset = 0, cost = 3;

  static HWY_INLINE Words unsigned_part(Words bytes, int pass) {
    if (pass == 0) return bytes & word(0x00FF00FF);
    return hn::BitCast(Integers(),
                       hn::ShiftRight<8>(hn::BitCast(hn::RebindToUnsigned<Shorts>(), bytes)));
  }
  static HWY_INLINE Words signed_part(Words bytes, int pass) {
    const auto shorts = hn::BitCast(Shorts(), bytes);
    return hn::BitCast(Integers(),
                       hn::ShiftRight<8>(pass == 0 ? hn::ShiftLeft<8>(shorts) : shorts));
  }
  static HWY_INLINE Words add(Words sums, Words u, Words s) { return sums + multiply_shorts(u, s); }
};
#endif

#if HEADRACE_ON_X86
/// Only where two products fit in 16 bits: the instruction saturates.
struct SmallDots : WholeBytes {
  static constexpr int cost = 2;

  static HWY_INLINE Words add(Words sums, Words u, Words s) {
#if HWY_TARGET == HWY_AVX3
    const Words pairs{_mm512_maddubs_epi16(u.raw, s.raw)};
#elif HWY_TARGET == HWY_AVX2
    const Words pairs{_mm256_maddubs_epi16(u.raw, s.raw)};
#else
    const Words pairs{_mm_maddubs_epi16(u.raw, s.raw)};
#endif
    return sums + multiply_shorts(pairs, word(0x00010001));
  }
};
#else
using SmallDots = ExactDots;
#endif

#if HWY_TARGET == HWY_AVX3
HWY_INLINE bool has_native_dots() { return extensions().wide_dots; }

struct NativeDots : WholeBytes {
  static constexpr int cost = 1;

  static HWY_INLINE Words add(Words sums, Words u, Words s) {
    __m512i raw = sums.raw;
    asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(u.raw), "v"(s.raw));
    return Words{raw};
  }
};
#elif HWY_TARGET == HWY_AVX2
HWY_INLINE bool has_native_dots() { return extensions().dots; }

struct NativeDots : WholeBytes {
  static constexpr int cost = 1;

  static HWY_INLINE Words add(Words sums, Words u, Words s) {
    __m256i raw = sums.raw;
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(u.raw), "x"(s.raw));
    return Words{raw};
  }
};
#elif HEADRACE_ON_NEON
HWY_INLINE bool has_native_dots() { return extensions().dots; }

/// The instruction takes both operands signed.
struct NativeDots : WholeBytes {
  static constexpr int cost = 1, offset = 128;

  static HWY_INLINE Words unsigned_part(Words bytes, int /*pass*/) {
    return bytes ^ word(static_cast<std::int32_t>(0x80808080));
  }
  static HWY_INLINE Words add(Words sums, Words u, Words s) {
    int32x4_t raw = sums.raw;
    asm(
#ifndef __ARM_FEATURE_DOTPROD
        ".arch armv8.3-a+crypto+dotprod\n\t"  // The assembler wants more than the extension.
#endif
        "sdot %0.4s, %1.16b, %2.16b"
        : "+w"(raw)
        : "w"(u.raw), "w"(s.raw));
    return Words(raw);
  }
};
#else
HWY_INLINE bool has_native_dots() { return false; }
using NativeDots = ExactDots;
#endif

/// `byte * factor`, for a `byte` from 0 to 255 and a `factor` that fits in 16 signed bits.
HWY_INLINE Words multiply_byte(Words byte, Words factor) {
#if HEADRACE_ON_X86
  return multiply_shorts(byte, factor);
#else
  return byte * factor;
#endif
}

/// Adds the products of one step, given a word of each row of A and some vectors of B.
template <class Dots, int Rows, int Vectors, bool SignedA, class Left, class Right>
HWY_INLINE void add_dots(Words (&sums)[Rows * Vectors], const Left& left, const Right& right) {
  HEADRACE_UNROLL
  for (int pass = 0; pass < Dots::passes; ++pass) {
    Words b[Vectors];
    HEADRACE_UNROLL
    for (int i = 0; i < Vectors; ++i)
      b[i] = SignedA ? Dots::unsigned_part(right(i), pass) : Dots::signed_part(right(i), pass);
    HEADRACE_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Words a =
          SignedA ? Dots::signed_part(left(row), pass) : Dots::unsigned_part(left(row), pass);
      HEADRACE_UNROLL
      for (int i = 0; i < Vectors; ++i) {
        Words& sum = sums[row * Vectors + i];
        sum = SignedA ? Dots::add(sum, b[i], a) : Dots::add(sum, a, b[i]);
      }
    }
  }
}

}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
