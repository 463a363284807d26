#include "kernels/cpu/simd/butterflies.hpp"

#include "base/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/butterflies.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

struct Complex {
  // GCC gives an implicit constructor no target, and NEON's vectors then cannot be made in it.
  HWY_INLINE Complex() {}  // NOLINT(modernize-use-equals-default)
  HWY_INLINE Complex(Vector x, Vector y) : real(x), imaginary(y) {}

  Vector real, imaginary;
};

HWY_INLINE Complex plus(Complex a, Complex b) {
  return {a.real + b.real, a.imaginary + b.imaginary};
}
HWY_INLINE Complex minus(Complex a, Complex b) {
  return {a.real - b.real, a.imaginary - b.imaginary};
}
HWY_INLINE Complex times(Complex a, const float* root) {
  const Vector cosine = splat(root[0]), sine = splat(root[1]);
  return {hn::NegMulAdd(a.imaginary, sine, a.real * cosine),
          hn::MulAdd(a.real, sine, a.imaginary * cosine)};
}
HWY_INLINE Complex times_minus_i(Complex a) { return {a.imaginary, hn::Neg(a.real)}; }
HWY_INLINE Complex add_scaled(Complex sum, Complex a, float factor) {
  return {hn::MulAdd(a.real, splat(factor), sum.real),
          hn::MulAdd(a.imaginary, splat(factor), sum.imaginary)};
}

// The transform of `radix` elements, whose results are then turned by the powers of one root.
struct Butterfly {
  HWY_INLINE Complex get(Index place) const {
    const float* const element = from + 2 * lanes * place * from_step;
    return {load(element), load(element + lanes)};
  }
  HWY_INLINE void put(Index place, Complex value) const {
    if (place != 0) value = times(value, roots + 2 * place * exponent);
    float* const element = to + 2 * lanes * place * to_step;
    store(value.real, element);
    store(value.imaginary, element + lanes);
  }

  const float* from;
  float* to;
  const float* roots;
  Index from_step, to_step, exponent;
};

HWY_INLINE void radix_two(const Butterfly& butterfly) {
  const Complex a = butterfly.get(0), b = butterfly.get(1);
  butterfly.put(0, plus(a, b));
  butterfly.put(1, minus(a, b));
}

HWY_INLINE void radix_four(const Butterfly& butterfly) {
  const Complex a = butterfly.get(0), b = butterfly.get(1), c = butterfly.get(2),
                d = butterfly.get(3);
  const Complex even = plus(a, c), odd = plus(b, d);
  const Complex straight = minus(a, c), turned = times_minus_i(minus(b, d));
  butterfly.put(0, plus(even, odd));
  butterfly.put(1, plus(straight, turned));
  butterfly.put(2, minus(even, odd));
  butterfly.put(3, minus(straight, turned));
}

// Places that mirror each other share their cosines, and have opposite sines.
HWY_INLINE void odd_radix(const Butterfly& butterfly, Index radix) {
  constexpr Index most_pairs = FourierProblem::largest_factor / 2;
  Complex sums[most_pairs], differences[most_pairs];
  const Index pairs = radix / 2;
  const Complex first = butterfly.get(0);
  Complex total = first;
  for (Index pair = 0; pair < pairs; ++pair) {
    const Complex a = butterfly.get(pair + 1), b = butterfly.get(radix - 1 - pair);
    sums[pair] = plus(a, b);
    differences[pair] = times_minus_i(minus(b, a));
    total = plus(total, sums[pair]);
  }
  butterfly.put(0, total);
  for (Index place = 1; place <= pairs; ++place) {
    Complex shared = first, opposite{zero(), zero()};
    for (Index pair = 0, power = 0; pair < pairs; ++pair) {
      power += power + place < radix ? place : place - radix;
      const float* const root = butterfly.roots + 2 * power * butterfly.from_step;
      shared = add_scaled(shared, sums[pair], root[0]);
      opposite = add_scaled(opposite, differences[pair], root[1]);
    }
    butterfly.put(place, plus(shared, opposite));
    butterfly.put(radix - place, minus(shared, opposite));
  }
}

HWY_FLATTEN void run_pass(const FourierPass& pass) {
  const auto [from, to, roots, length, radix, done] = pass;
  const Index apart = length / radix;
  for (Index first = 0; first < apart; first += done) {
    for (Index offset = 0; offset < done; ++offset) {
      const Butterfly butterfly{from + 2 * lanes * (first + offset),
                                to + 2 * lanes * (radix * first + offset),
                                roots,
                                apart,
                                done,
                                first};
      if (radix == 4) {
        radix_four(butterfly);
      } else if (radix == 2) {
        radix_two(butterfly);
      } else {
        odd_radix(butterfly, radix);
      }
    }
  }
}

void weigh(float* elements, Index count, const float* window, float factor, bool conjugate) {
  for (Index i = 0; i < count; ++i, elements += 2 * lanes) {
    const float weight = window != nullptr ? factor * window[i] : factor;
    store(load(elements) * splat(weight), elements);
    store(load(elements + lanes) * splat(conjugate ? -weight : weight), elements + lanes);
  }
}

const FourierRoutines* table() {
  static constexpr FourierRoutines routines{.lanes = lanes, .run_pass = run_pass, .weigh = weigh};
  return &routines;
}

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(table);
const FourierRoutines& fourier_routines() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace headrace::kernels::cpu
#endif
