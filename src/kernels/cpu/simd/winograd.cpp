// The transforms of Winograd convolution, with channels in the lanes.

#include <numbers>

#include "base/simd_targets.hpp"
#include "kernels/cpu/simd/routines.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/narrow-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

// A short filter is a product of polynomials, so it can be made by evaluating both at a few points,
// multiplying there, and interpolating. These are the steps along one axis; `to` takes every
// `step`th place, so that the second axis finds its operands side by side.
template <int Size>
struct Transform;

// At the points 0, 1, -1 and infinity.
template <>
struct Transform<2> {
  static HWY_INLINE void filter(const Vector* g, Vector* to, int step) {
    const Vector even = (g[0] + g[2]) * splat(0.5F);
    to[0] = g[0];
    to[step] = hn::MulAdd(g[1], splat(0.5F), even);
    to[2 * step] = hn::NegMulAdd(g[1], splat(0.5F), even);
    to[3 * step] = g[2];
  }
  static HWY_INLINE void restore_filter(const Vector* u, Vector* to, int step) {
    to[0] = u[0];
    to[step] = u[1] - u[2];
    to[2 * step] = u[3];
  }
  static HWY_INLINE void input(const Vector* d, Vector* to, int step) {
    to[0] = d[0] - d[2];
    to[step] = d[2] + d[1];
    to[2 * step] = d[2] - d[1];
    to[3 * step] = d[3] - d[1];
  }
  static HWY_INLINE void output(const Vector* m, Vector* to, int step) {
    to[0] = m[0] + m[1] + m[2];
    to[step] = m[1] - m[2] + m[3];
  }
};

// At 0, a, -a, b, -b and infinity. With a b = 1 the coefficients stay near 1, so less cancels than
// at the integers 1 and 2.
template <>
struct Transform<4> {
  static constexpr float b = std::numbers::sqrt2_v<float>, a = b / 2;
  static constexpr float aa = 0.5F, bb = 2;
  static constexpr float scale_a = 1 / (2 * aa * (aa - bb)), scale_b = 1 / (2 * bb * (bb - aa));

  static HWY_INLINE void filter(const Vector* g, Vector* to, int step) {
    const Vector even_a = hn::MulAdd(g[2], splat(aa), g[0]) * splat(scale_a);
    const Vector even_b = hn::MulAdd(g[2], splat(bb), g[0]) * splat(scale_b);
    to[0] = g[0];
    to[step] = hn::MulAdd(g[1], splat(a * scale_a), even_a);
    to[2 * step] = hn::NegMulAdd(g[1], splat(a * scale_a), even_a);
    to[3 * step] = hn::MulAdd(g[1], splat(b * scale_b), even_b);
    to[4 * step] = hn::NegMulAdd(g[1], splat(b * scale_b), even_b);
    to[5 * step] = g[2];
  }
  static HWY_INLINE void restore_filter(const Vector* u, Vector* to, int step) {
    to[0] = u[0];
    to[step] = (u[1] - u[2]) * splat(1 / (2 * a * scale_a));
    to[2 * step] = u[5];
  }
  static HWY_INLINE void input(const Vector* d, Vector* to, int step) {
    const Vector even_a = hn::NegMulAdd(d[2], splat(bb), d[4]);
    const Vector odd_a = hn::NegMulAdd(d[1], splat(bb), d[3]);
    const Vector even_b = hn::NegMulAdd(d[2], splat(aa), d[4]);
    const Vector odd_b = hn::NegMulAdd(d[1], splat(aa), d[3]);
    to[0] = hn::NegMulAdd(d[2], splat(aa + bb), d[0] + d[4]);
    to[step] = hn::MulAdd(odd_a, splat(a), even_a);
    to[2 * step] = hn::NegMulAdd(odd_a, splat(a), even_a);
    to[3 * step] = hn::MulAdd(odd_b, splat(b), even_b);
    to[4 * step] = hn::NegMulAdd(odd_b, splat(b), even_b);
    to[5 * step] = hn::NegMulAdd(d[3], splat(aa + bb), d[1] + d[5]);
  }
  static HWY_INLINE void output(const Vector* m, Vector* to, int step) {
    const Vector even_a = m[1] + m[2], odd_a = (m[1] - m[2]) * splat(a);
    const Vector even_b = m[3] + m[4], odd_b = (m[3] - m[4]) * splat(b);
    to[0] = m[0] + even_a + even_b;
    to[step] = odd_a + odd_b;
    to[2 * step] = hn::MulAdd(even_a, splat(aa), even_b * splat(bb));
    to[3 * step] = hn::MulAdd(odd_a, splat(aa), hn::MulAdd(odd_b, splat(bb), m[5]));
  }
};

// Applies `Step` down the columns of a square and then along its rows. `read(row, column)` and
// `write(row, column, value)` reach the memory.
template <int From, int To, void (*Step)(const Vector*, Vector*, int), class Read, class Write>
HWY_INLINE void transform_square(const Read& read, const Write& write) {
  Vector middle[To * From];
  for (int column = 0; column < From; ++column) {
    Vector line[From];
    HEADRACE_UNROLL
    for (int row = 0; row < From; ++row) line[row] = read(row, column);
    Step(line, middle + column, From);
  }
  for (int row = 0; row < To; ++row) {
    Vector line[To];
    Step(middle + row * From, line, 1);
    HEADRACE_UNROLL
    for (int column = 0; column < To; ++column) write(row, column, line[column]);
  }
}

template <int Size>
HWY_FLATTEN void filter(const float* taps, Index channels, float* to, Index position_stride) {
  for (Index channel = 0; channel < channels; channel += lanes) {
    transform_square<3, Size + 2, Transform<Size>::filter>(
        [&](Index row, Index column)
            HWY_ATTR { return load(taps + (row * 3 + column) * channels + channel); },
        [&](Index row, Index column, Vector value) HWY_ATTR {
          store(value, to + (row * (Size + 2) + column) * position_stride + channel);
        });
  }
}

template <int Size>
void restore_filter(const float* from, Index position_stride, Index channels, float* taps,
                    Index tap_stride) {
  for (Index channel = 0; channel < channels; channel += lanes) {
    transform_square<Size + 2, 3, Transform<Size>::restore_filter>(
        [&](Index row, Index column) HWY_ATTR {
          return load(from + (row * (Size + 2) + column) * position_stride + channel);
        },
        [&](Index row, Index column, Vector value)
            HWY_ATTR { store(value, taps + (row * 3 + column) * tap_stride + channel); });
  }
}

template <int Size, DType Stored>
HWY_INLINE void transform_row(const std::uint16_t* taps, Index tap_stride, Index row, Index count,
                              float* to, Index position_stride) {
  // `down(i)` gives the row's share of one column of taps.
  const auto along = [&](const auto& down) HWY_ATTR {
    for (Index i = 0; i < count; i += lanes) {
      const Vector line[] = {down(i), down(tap_stride + i), down(2 * tap_stride + i)};
      Vector positions[Size + 2];
      Transform<Size>::filter(line, positions, 1);
      HEADRACE_UNROLL
      for (int column = 0; column < Size + 2; ++column)
        store(positions[column], to + column * position_stride + i);
    }
  };
  const auto tap = [&](Index tap_row, Index i) HWY_ATTR {
    return load_floats<Stored>(taps + 3 * tap_row * tap_stride + i);
  };
  if (row == 0 || row == Size + 1)
    return along([&, only = row == 0 ? 0 : 2](Index i) HWY_ATTR { return tap(only, i); });
  // The transform is linear, so a single tap of 1 shows that tap's factor.
  Vector factors[3];
  for (int each = 0; each < 3; ++each) {
    const Vector unit[] = {splat(each == 0 ? 1 : 0), splat(each == 1 ? 1 : 0),
                           splat(each == 2 ? 1 : 0)};
    Vector positions[Size + 2];
    Transform<Size>::filter(unit, positions, 1);
    factors[each] = positions[row];
  }
  along([&](Index i) HWY_ATTR {
    return hn::MulAdd(tap(0, i), factors[0],
                      hn::MulAdd(tap(1, i), factors[1], tap(2, i) * factors[2]));
  });
}

template <int Size>
HWY_FLATTEN void filter_row(DType stored, const std::uint16_t* taps, Index tap_stride, Index row,
                            Index count, float* to, Index position_stride) {
  if (stored == DType::f16)
    return transform_row<Size, DType::f16>(taps, tap_stride, row, count, to, position_stride);
  transform_row<Size, DType::bf16>(taps, tap_stride, row, count, to, position_stride);
}

template <int Size>
HWY_FLATTEN void energies(const float* const* pixels, Index channels, float* sums) {
  constexpr int side = Size + 2;
  for (int row = 0; row < side; ++row, pixels += side, sums += side) {
    Vector squares[side];
    HEADRACE_UNROLL
    for (Vector& each : squares) each = zero();
    for_each_vector(channels, [&](Index channel, auto access) HWY_ATTR {
      HEADRACE_UNROLL
      for (int column = 0; column < side; ++column) {
        const Vector value = access.load(pixels[column] + channel);
        squares[column] = hn::MulAdd(value, value, squares[column]);
      }
    });
    HEADRACE_UNROLL
    for (int column = 0; column < side; ++column) sums[column] = sum_of_lanes(squares[column]);
  }
}

template <int Size>
HWY_FLATTEN void input(const float* const* pixels, Index channels, float* to,
                       Index position_stride) {
  constexpr int side = Size + 2;
  for_each_vector(channels, [&](Index channel, auto access) HWY_ATTR {
    transform_square<side, side, Transform<Size>::input>(
        [&](Index row, Index column)
            HWY_ATTR { return access.load(pixels[row * side + column] + channel); },
        [&](Index row, Index column, Vector value) HWY_ATTR {
          access.store(value, to + (row * side + column) * position_stride + channel);
        });
  });
}

template <int Size>
HWY_FLATTEN void output(const float* from, Index position_stride, Index channels, Index rows,
                        Index columns, Index width, const Destination& place) {
  constexpr int side = Size + 2;
  const Destination destination = place;  // A copy, which vector stores cannot change.
  const bool clip = destination.activation == Epilogue::Activation::clip;
  const Vector low = splat(clip ? destination.low : -infinity);
  const Vector high = splat(clip ? destination.high : infinity);
  for_each_vector(channels, [&](Index channel, auto access) HWY_ATTR {
    const Vector bias = destination.bias ? access.load(destination.bias + channel) : zero();
    transform_square<side, Size, Transform<Size>::output>(
        [&](Index row, Index column) HWY_ATTR {
          return access.load(from + (row * side + column) * position_stride + channel);
        },
        [&](Index row, Index column, Vector value) HWY_ATTR {
          if (row >= rows || column >= columns) return;
          const Index offset = (row * width + column) * destination.stride + channel;
          value += bias;
          if (destination.addend) value += access.load(destination.addend + offset);
          access.store(at_most(at_least(value, low), high), destination.data + offset);
        });
  });
}

const WinogradSizes* table() {
  static constexpr WinogradSizes routines{
      {{filter<2>, restore_filter<2>, filter_row<2>, energies<2>, input<2>, output<2>},
       {filter<4>, restore_filter<4>, filter_row<4>, energies<4>, input<4>, output<4>}}};
  return &routines;
}

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(table);
const WinogradSizes& winograd_routines() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace headrace::kernels::cpu
#endif
