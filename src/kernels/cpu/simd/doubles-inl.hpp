// Transcendental functions on vectors of f64, by Taylor series on a reduced argument. `T` is the
// type that the result will be rounded to, and decides how long the series are. Each gives NaN
// where its formula does not hold, and its caller then asks the C library.

#if defined(HEADRACE_SIMD_DOUBLES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADRACE_SIMD_DOUBLES_INL
#undef HEADRACE_SIMD_DOUBLES_INL
#else
#define HEADRACE_SIMD_DOUBLES_INL
#endif

#include <array>
#include <numbers>

#include "kernels/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE::doubles {

using Tag = hn::ScalableTag<double>;
using BitsTag = hn::RebindToUnsigned<Tag>;
using Pack = hn::Vec<Tag>;
using Bits = hn::Vec<BitsTag>;

constexpr int fraction_bits = 52;
/// Adding this rounds to an integer, which then stands in the low bits of the sum.
constexpr double to_whole = 0x1.8p52;
constexpr double largest = std::numeric_limits<double>::max();
// ln 2 in two parts. The first is short enough that its product with any exponent is exact.
constexpr double ln2_first = 0x1.62e42feep-1, ln2_rest = 0x1.a39ef35793c76p-33;

HWY_INLINE Pack all(double value) { return hn::Set(Tag(), value); }
HWY_INLINE Bits to_bits(Pack x) { return hn::BitCast(BitsTag(), x); }
HWY_INLINE Pack of_bits(Bits bits) { return hn::BitCast(Tag(), bits); }
HWY_INLINE Pack only_if(hn::Mask<Tag> holds, Pack value) {
  return hn::IfThenElse(holds, value, all(std::numeric_limits<double>::quiet_NaN()));
}
/// Bit `Place` of `n + to_whole`, as a sign.
template <int Place>
HWY_INLINE Pack sign_from(Pack rounded) {
  return hn::And(of_bits(hn::ShiftLeft<63 - Place>(to_bits(rounded))), all(-0.0));
}

template <class T>
constexpr std::size_t terms(std::size_t for_f32, std::size_t for_f64) {
  return sizeof(T) == sizeof(float) ? for_f32 : for_f64;
}

/// Term k is `sign`^k over `first + k * step`, or over the factorial of that.
template <std::size_t Count>
constexpr std::array<double, Count> reciprocals(int first, int step, double sign, bool factorial) {
  std::array<double, Count> result{};
  double numerator = 1;
  for (std::size_t k = 0; k < Count; ++k, first += step, numerator *= sign) {
    double divisor = factorial ? 1 : first;
    for (int factor = 2; factorial && factor <= first; ++factor) divisor *= factor;
    result[k] = numerator / divisor;
  }
  return result;
}

/// The odd and the even terms are two chains, which halves the latency.
template <std::size_t Count>
HWY_INLINE Pack series(Pack x, const std::array<double, Count>& factors) {
  const Pack square = x * x;
  Pack chains[2];
  HEADRACE_UNROLL
  for (std::size_t k = Count - 1; k > 0; --k) {
    chains[k % 2] =
        k + 2 < Count ? hn::MulAdd(chains[k % 2], square, all(factors[k])) : all(factors[k]);
  }
  return hn::MulAdd(hn::MulAdd(chains[0], x, chains[1]), x, all(factors[0]));
}

/// exp(x) = scale (1 + excess), where the scale is a power of two.
struct Exponential {
  Pack scale, excess;
};

template <class T>
HWY_INLINE Exponential exponential(Pack x) {
  static constexpr auto factors = reciprocals<terms<T>(8, 13)>(1, 1, 1, true);
  const Pack rounded = hn::MulAdd(x, all(std::numbers::log2e), all(to_whole));
  const Pack n = rounded - all(to_whole);
  const Pack r = hn::NegMulAdd(n, all(ln2_rest), hn::NegMulAdd(n, all(ln2_first), x));
  const Pack scale = of_bits(hn::ShiftLeft<fraction_bits>(to_bits(rounded)) + to_bits(all(1)));
  return {only_if(hn::Abs(x) < all(708), scale), r * series(r, factors)};
}

template <class T>
HWY_INLINE Pack exp(Pack x) {
  const Exponential parts = exponential<T>(x);
  // Masked scores are common enough not to be left to the C library.
  return hn::IfThenZeroElse(x < all(-746), hn::MulAdd(parts.scale, parts.excess, parts.scale));
}

template <class T>
HWY_INLINE Pack expm1(Pack x) {
  const Pack lowest = all(-40);  // The result is already -1.
  const Exponential parts = exponential<T>(hn::IfThenElse(x < lowest, lowest, x));
  return hn::MulSub(parts.scale, parts.excess, all(1) - parts.scale);
}

/// log(x), given also `x - 1`, which may have more digits than x has.
template <class T>
HWY_INLINE Pack logarithm(Pack x, Pack less_one) {
  static constexpr auto factors = reciprocals<terms<T>(5, 10)>(3, 2, 1, false);
  // x = 2^n (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
  const Bits one = to_bits(all(1));
  const Bits biased =
      hn::ShiftRight<fraction_bits>(to_bits(x) + one - to_bits(all(std::numbers::sqrt2 / 2)));
  const Pack minus_n = all(0x1p52 + 1023) - of_bits(biased | to_bits(all(0x1p52)));
  const Pack fraction = of_bits(to_bits(x) + one - hn::ShiftLeft<fraction_bits>(biased));
  const Pack f = hn::IfThenElse(minus_n == all(0), less_one, fraction - all(1));
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  const Pack s = f / (f + all(2)), square = s * s;
  const Pack near = hn::NegMulAdd(s, hn::NegMulAdd(square + square, series(square, factors), f), f);
  return only_if(
      hn::And(x >= all(std::numeric_limits<double>::min()), x <= all(largest)),
      hn::NegMulAdd(minus_n, all(ln2_first), hn::NegMulAdd(minus_n, all(ln2_rest), near)));
}

template <class T>
HWY_INLINE Pack log(Pack x) {
  return logarithm<T>(x, x - all(1));
}
template <class T>
HWY_INLINE Pack log1p(Pack x) {
  return logarithm<T>(x + all(1), x);
}

/// It loses the digits of `y log(x)`, so it serves only f32.
HWY_INLINE Pack power(Pack x, Pack y) {
  const Pack rounded = y + all(to_whole), size = exp<float>(y * log<float>(hn::Abs(x)));
  const auto whole = hn::And(rounded - all(to_whole) == y, hn::Abs(y) < all(0x1p50));
  const Pack value = only_if(hn::Or(x > all(0), whole), size);
  return hn::IfThenElse(hn::And(x == all(0), y > all(0)), all(0), value) ^
         hn::IfThenElseZero(whole, sign_from<0>(rounded) & x);
}

/// For one y in all lanes, which is a small multiple of 1/2. It too serves only f32.
HWY_INLINE Pack small_power(Pack x, Pack y) {
  const auto halves = static_cast<int>(2 * hn::GetLane(y));
  const int count = halves < 0 ? -halves : halves;
  Pack result = all(1);
  if (count % 2 != 0) {
    x += all(0);  // Which makes -0 into 0.
    result = hn::Sqrt(x);
  }
  for (int factor = 0; factor < count / 2; ++factor) result *= x;
  return halves < 0 ? all(1) / result : result;
}

template <class T>
HWY_INLINE Pack sigmoid(Pack x) {
  const Pack decay = exp<T>(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < all(0), decay, all(1)) / (all(1) + decay);
}

template <class T>
HWY_INLINE Pack tanh(Pack x) {
  const Pack decay = expm1<T>(hn::Abs(x) * all(-2));
  return hn::CopySign(decay / (decay + all(2)), x);
}
template <class T>
HWY_INLINE Pack sinh(Pack x) {
  const Pack growth = expm1<T>(hn::Abs(x));
  return hn::CopySign((growth + growth / (growth + all(1))) * all(0.5), x);
}
template <class T>
HWY_INLINE Pack cosh(Pack x) {
  const Pack growth = exp<T>(hn::Abs(x));
  return hn::MulAdd(growth, all(0.5), all(0.5) / growth);
}

template <class T>
HWY_INLINE Pack asinh(Pack x) {
  const Pack square = x * x;
  return hn::CopySign(log1p<T>(hn::Abs(x) + square / (all(1) + hn::Sqrt(square + all(1)))), x);
}
template <class T>
HWY_INLINE Pack acosh(Pack x) {
  const Pack above = only_if(x >= all(1), x - all(1));
  return log1p<T>(above + hn::Sqrt(above * (x + all(1))));
}
template <class T>
HWY_INLINE Pack atanh(Pack x) {
  const Pack size = hn::Abs(x);
  return hn::CopySign(log1p<T>((size + size) / (all(1) - size)) * all(0.5), x);
}

/// x = n pi / 2 + r
struct Turn {
  Pack rounded;       ///< n + `to_whole`
  Pack sine, cosine;  ///< Of r.
};

template <class T>
HWY_INLINE Turn turn_of(Pack x) {
  static constexpr auto sines = reciprocals<terms<T>(5, 9)>(1, 2, -1, true);
  static constexpr auto cosines = reciprocals<terms<T>(6, 9)>(0, 2, -1, true);
  // The first two parts of pi / 2 have 33 bits, so their products are exact within the limit.
  constexpr double first = 0x1.921fb544p0, second = 0x1.0b4611a6p-34, rest = 0x1.3198a2e037073p-69;
  const Pack rounded = hn::MulAdd(x, all(2 * std::numbers::inv_pi), all(to_whole));
  const Pack n = only_if(hn::Abs(x) < all(0x1.8p20), rounded - all(to_whole));
  const Pack r =
      hn::NegMulAdd(n, all(rest), hn::NegMulAdd(n, all(second), hn::NegMulAdd(n, all(first), x)));
  return {rounded, r * series(r * r, sines), series(r * r, cosines)};
}

HWY_INLINE hn::Mask<Tag> is_odd(Pack rounded) {
  return hn::RebindMask(Tag(), hn::TestBit(to_bits(rounded), hn::Set(BitsTag(), 1)));
}
HWY_INLINE Pack sine_after(Pack quarters, const Turn& turn) {
  return hn::IfThenElse(is_odd(quarters), turn.cosine, turn.sine) ^ sign_from<1>(quarters);
}

template <class T>
HWY_INLINE Pack sin(Pack x) {
  const Turn turn = turn_of<T>(x);
  return sine_after(turn.rounded, turn);
}
template <class T>
HWY_INLINE Pack cos(Pack x) {
  const Turn turn = turn_of<T>(x);
  return sine_after(turn.rounded + all(1), turn);
}
template <class T>
HWY_INLINE Pack tan(Pack x) {
  const Turn turn = turn_of<T>(x);
  return sine_after(turn.rounded, turn) / sine_after(turn.rounded + all(1), turn);
}

template <class T>
HWY_INLINE Pack atan2(Pack y, Pack x) {
  static constexpr auto factors = reciprocals<terms<T>(10, 20)>(1, 2, -1, false);
  constexpr double pi = std::numbers::pi;
  const Pack rise = hn::Abs(y), run = hn::Abs(x), sum = rise + run;
  const Pack low = hn::Min(rise, run), high = hn::Max(rise, run);
  // Past pi / 8, the angle is measured from the diagonal.
  const auto far = low > high * all(std::numbers::sqrt2 - 1);
  const Pack slope = hn::IfThenElse(far, low - high, low) / hn::IfThenElse(far, sum, high);
  Pack angle =
      hn::MulAdd(slope, series(slope * slope, factors), hn::IfThenElseZero(far, all(pi / 4)));
  angle = hn::IfThenElse(rise > run, all(pi / 2) - angle, angle);
  angle = hn::IfThenElse(x < all(0), all(pi) - angle, angle);
  return only_if(sum <= all(largest), hn::CopySign(angle, y));
}

HWY_INLINE Pack other_leg(Pack x) { return hn::Sqrt((all(1) - x) * (all(1) + x)); }

template <class T>
HWY_INLINE Pack atan(Pack x) {
  return atan2<T>(x, all(1));
}
template <class T>
HWY_INLINE Pack asin(Pack x) {
  return atan2<T>(x, other_leg(x));
}
template <class T>
HWY_INLINE Pack acos(Pack x) {
  return atan2<T>(other_leg(x), x);
}

}  // namespace headrace::kernels::cpu::HWY_NAMESPACE::doubles
HWY_AFTER_NAMESPACE();

#endif
