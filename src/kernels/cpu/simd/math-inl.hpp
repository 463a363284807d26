// Transcendental functions on vectors of f32. Each polynomial is a weighted minimax fit on the
// range that its comment gives, lowest power first. docs/kernels.md lists the errors.

#if defined(HEADRACE_SIMD_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADRACE_SIMD_MATH_INL
#undef HEADRACE_SIMD_MATH_INL
#else
#define HEADRACE_SIMD_MATH_INL
#endif

#include <numbers>

#include "kernels/cpu/simd/vector-inl.hpp"

// Several calls of these functions overlap only if their instructions alternate, and on x86 GCC
// leaves them in source order unless it is asked.
#if HWY_COMPILER_GCC_ACTUAL && !defined(HEADRACE_SANITIZED)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {

constexpr int mantissa_bits = 23;
// ln 2 in two parts. The first is short enough that its product with any exponent is exact.
constexpr float ln2_high = 0x1.62ep-1F;
constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);

template <class... Higher>
HWY_INLINE Vector polynomial([[maybe_unused]] Vector x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(constant));
  }
}

/// 2^n, given `n + rounder` for an n from -126 to 127.
HWY_INLINE Vector power_of_two(Vector rounded) {
  return from_bits(hn::ShiftLeft<mantissa_bits>(bits_of(rounded)) + bits_of(splat(1)));
}

/// exp(x - n ln 2), where that difference is within ln 2 / 2 of 0.
HWY_INLINE Vector exp_remainder(Vector x, Vector n) {
  const Vector r = hn::NegMulAdd(n, splat(ln2_low), hn::NegMulAdd(n, splat(ln2_high), x));
  return polynomial(r, 1.0F, 1.0F, 0.49999994F, 0.166665211F, 0.0416682661F, 0.0083686756F,
                    0.0013820742F);
}

HWY_INLINE Vector exp(Vector x) {
  // The result is already 0 or infinity at these bounds.
  x = at_most(at_least(x, splat(-104.5F)), splat(89));
  const Vector n =
      hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(rounder)) - splat(rounder);
#if HWY_TARGET == HWY_AVX3
  return Vector{_mm512_maskz_scalef_ps(0xFFFF, exp_remainder(x, n).raw, n.raw)};
#else
  // 2^n may be out of range when the result is not, so it is applied in two halves.
  const Vector half = hn::MulAdd(n, splat(0.5F), splat(rounder));
  const Vector other_half = n - (half - splat(rounder)) + splat(rounder);
  return exp_remainder(x, n) * power_of_two(half) * power_of_two(other_half);
#endif
}

/// A cheaper exp for x <= 0. It gives 0 for what would be subnormal, since arithmetic on subnormal
/// numbers is a hundred times slower on some processors.
HWY_INLINE Vector exp_nonpositive(Vector x) {
  const Vector lowest = splat(-87.3F);
  const Vector bounded = at_least(x, lowest);
  const Vector rounded = hn::MulAdd(bounded, splat(std::numbers::log2e_v<float>), splat(rounder));
  const Vector scale = hn::IfThenZeroElse(x < lowest, power_of_two(rounded));
  return exp_remainder(bounded, rounded - splat(rounder)) * scale;
}

/// 2^x for x from -126 to 0.
HWY_INLINE Vector exp2_in_range(Vector x) {
  const Vector rounded = x + splat(rounder);
  const Vector r = x - (rounded - splat(rounder));  // [-1/2, 1/2]
  const Vector value = polynomial(r, 1.0F, 0.693147004F, 0.240222454F, 0.0555070788F,
                                  0.00967136119F, 0.00132708973F);
  return from_bits(bits_of(value) + hn::ShiftLeft<mantissa_bits>(bits_of(rounded)));
}

HWY_INLINE Vector log(Vector x) {
  const auto subnormal = x < splat(std::numeric_limits<float>::min());
  const Vector size = hn::Abs(x);
  const Words bits = bits_of(hn::IfThenElse(subnormal, size * splat(0x1p24F), size));
  // x = 2^n (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
  const Words exponent =
      hn::ShiftRight<mantissa_bits>(bits - bits_of(splat(std::numbers::sqrt2_v<float> / 2)));
  const Vector f = from_bits(bits - hn::ShiftLeft<mantissa_bits>(exponent)) - splat(1);
  const Vector n = hn::ConvertTo(Floats(), exponent) - hn::IfThenElseZero(subnormal, splat(24));
  const Vector curve =
      polynomial(f, -0.499999881F, 0.333333254F, -0.250016004F, 0.200020015F, -0.166087642F,
                 0.141811773F, -0.132446274F, 0.129087865F, -0.0762339756F);
  Vector result = hn::MulAdd(n, splat(ln2_high), hn::MulAdd(f * f, curve, n * splat(ln2_low)) + f);
  result = hn::IfThenElse(x < splat(infinity), result, x);
  result = hn::IfThenElse(x == zero(), splat(-infinity), result);
  return hn::IfThenElse(x < zero(), splat(std::numeric_limits<float>::quiet_NaN()), result);
}

HWY_INLINE Vector expm1(Vector x) {
  x = at_most(at_least(x, splat(-20)), splat(89));  // The result is already -1 or infinity.
  const Vector n =
      hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(rounder)) - splat(rounder);
  const Vector r = hn::NegMulAdd(n, splat(ln2_low), hn::NegMulAdd(n, splat(ln2_high), x));
  // (exp(r) - 1 - r) / r^2 on [-ln 2 / 2, ln 2 / 2].
  const Vector curve =
      polynomial(r, 0.5F, 0.166665435F, 0.0416662805F, 0.00836658292F, 0.00139464485F);
  const Vector excess = hn::MulAdd(r * r, curve, r);
  // 2^n may be out of range when the result is not, so half of it is applied first.
  const Vector scale = power_of_two(n + splat(rounder - 1));
  const Vector half = hn::MulAdd(scale, excess, scale - splat(0.5F));
  return hn::CopySign(hn::IfThenElse(n == zero(), excess, half + half), x);
}

/// asin(|x|) up to 1/2, and beyond that acos(|x|) / 2, whose sine is a square root.
HWY_INLINE Vector small_arcsine(Vector x, hn::Mask<Floats> far) {
  const Vector square = hn::IfThenElse(far, (splat(1) - hn::Abs(x)) * splat(0.5F), x * x);
  const Vector sine = hn::IfThenElse(far, hn::Sqrt(square), hn::Abs(x));
  // (asin(s) / s - 1) / s^2 on [0, 1/2], in s^2.
  const Vector curve =
      polynomial(square, 0.166667536F, 0.0749524161F, 0.0454771034F, 0.0241475869F, 0.042218592F);
  return hn::MulAdd(sine * square, curve, sine);
}

HWY_INLINE Vector asin(Vector x) {
  const auto far = hn::Abs(x) > splat(0.5F);
  const Vector angle = small_arcsine(x, far), right = splat(std::numbers::pi_v<float> / 2);
  return hn::CopySign(hn::IfThenElse(far, right - (angle + angle), angle), x);
}

HWY_INLINE Vector acos(Vector x) {
  const auto far = hn::Abs(x) > splat(0.5F);
  const Vector angle = hn::CopySign(small_arcsine(x, far), x);
  const Vector straight = hn::IfThenElseZero(x < zero(), splat(std::numbers::pi_v<float>));
  return hn::IfThenElse(far, straight + (angle + angle),
                        splat(std::numbers::pi_v<float> / 2) - angle);
}

HWY_INLINE Vector atan(Vector x) {
  const Vector size = hn::Abs(x);
  const auto far = size > splat(1);
  const Vector slope = hn::IfThenElse(far, splat(1) / size, size), square = slope * slope;
  // (atan(s) / s - 1) / s^2 on [0, 1], in s^2.
  const Vector curve = polynomial(square, -0.333331525F, 0.199937731F, -0.142110556F, 0.106660031F,
                                  -0.0755221024F, 0.043211814F, -0.0163678993F, 0.00292068464F);
  const Vector angle = hn::MulAdd(slope * square, curve, slope);
  return hn::CopySign(hn::IfThenElse(far, splat(std::numbers::pi_v<float> / 2) - angle, angle), x);
}

HWY_INLINE Vector tanh(Vector x) {
  const Vector size = hn::Abs(x), square = x * x;
  // Below 5/8 the closed form would lose digits to cancellation.
  const Vector curve = polynomial(square, -0.333332837F, 0.133314863F, -0.0537431724F,
                                  0.0206497088F, -0.00571620278F);
  const Vector near = hn::MulAdd(size * square, curve, size);
  const Vector decay = exp_nonpositive(size * splat(-2));
  const Vector far = splat(1) - (decay + decay) / (splat(1) + decay);
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(0.625F), near, far), x);
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector decay = exp_nonpositive(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < zero(), decay, splat(1)) / (splat(1) + decay);
}

HWY_INLINE Vector erf(Vector x) {
  const Vector size = at_most(hn::Abs(x), splat(4));  // erf(4) rounds to 1.
  // erf(x) / x - 1 on [0, 1], in x^2.
  const Vector curve = polynomial(size * size, 0.128379166F, -0.376126289F, 0.112836182F,
                                  -0.026855126F, 0.00519073382F, -0.000803076138F, 7.92036808e-05F);
  // log2(1 - erf(x)) on [1, 4], in x - 1.
  const Vector tail = polynomial(size - splat(1), -2.66841674F, -3.80721498F, -1.2165029F,
                                 -0.05922658F, 0.0130583849F, -0.00167141226F);
  return hn::CopySignToAbs(hn::IfThenElse(size >= splat(1), splat(1) - exp2_in_range(tail),
                                          hn::MulAdd(size, curve, size)),
                           x);
}

/// x P(x) = max(x, 0) - |x| P(-|x|) for the normal distribution P, which needs no branch on the
/// sign.
HWY_INLINE Vector gelu(Vector x) {
  const Vector limit = splat(6.5F);  // Beyond it the second term is under 3e-10.
  const Vector size = hn::Min(hn::Abs(x), limit);
  // log2 P(-x) on [0, 6.5].
  const Vector tail = polynomial(size, -1.0F, -1.15110695F, -0.459192365F, -0.0525413677F,
                                 0.00711744744F, -0.000162061115F, -0.000188256759F,
                                 4.53786633e-05F, -4.77254707e-06F, 1.98572451e-07F);
  return hn::NegMulAdd(hn::IfThenElseZero(size < limit, size), exp2_in_range(tail),
                       at_least(x, zero()));
}

/// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x.
HWY_INLINE Vector gelu_tanh(Vector x) {
  constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  x = at_least(x, splat(-16));  // The sigmoid is 0 by then, and -infinity times 0 would be NaN.
  return x * sigmoid(x * polynomial(x * x, static_cast<float>(slope),
                                    static_cast<float>(slope * 0.044715)));
}

}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
