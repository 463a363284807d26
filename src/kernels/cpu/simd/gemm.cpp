// The inner loops of GEMMs.

#include <utility>

#include "base/simd_targets.hpp"
#include "kernels/cpu/simd/routines.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

using Activation = Epilogue::Activation;

constexpr int panel_vectors = register_count == 32 ? 4 : 2;
constexpr Index line_floats = 16;

template <class Function>
HWY_INLINE void finish_with(const float* sums, Index stride, Index rows, Index columns,
                            const Destination& destination, const Function& activate) {
  const float* bias = destination.bias;
  for (Index row = 0; row < rows; ++row) {
    const float* from = sums + row * stride;
    float* to = destination.data + row * destination.stride;
    const float* addend =
        destination.addend ? destination.addend + row * destination.stride : nullptr;
    const auto sum = [&](Index column, auto access) HWY_ATTR {
      Vector value = access.load(from + column);
      if (bias) value += access.load(bias + column);
      if (addend) value += access.load(addend + column);
      return value;
    };
    map_vectors(columns, sum, activate, to);
  }
}

HWY_NOINLINE HWY_FLATTEN void finish(const float* sums, Index stride, Index rows, Index columns,
                                     const Destination& destination) {
  const auto run = [&](const auto& activate) HWY_ATTR {
    finish_with(sums, stride, rows, columns, destination, activate);
  };
  switch (destination.activation) {
    case Activation::none:
      return run([](Vector x) HWY_ATTR { return x; });
    case Activation::clip:
      return run([low = destination.low, high = destination.high](Vector x)
                     HWY_ATTR { return at_most(at_least(x, splat(low)), splat(high)); });
    case Activation::gelu:
      return run([](Vector x) HWY_ATTR { return gelu(x); });
    case Activation::gelu_tanh:
      return run([](Vector x) HWY_ATTR { return gelu_tanh(x); });
    case Activation::tanh:
      return run([](Vector x) HWY_ATTR { return tanh(x); });
    case Activation::sigmoid:
      return run([](Vector x) HWY_ATTR { return sigmoid(x); });
    case Activation::silu:
      return run([](Vector x) HWY_ATTR { return x * sigmoid(x); });
    case Activation::hard_swish:
      return run([](Vector x) HWY_ATTR {
        return x * (at_most(at_least(x + splat(3), zero()), splat(6)) * splat(1.0F / 6));
      });
    case Activation::leaky_relu:
      return run([slope = destination.slope](Vector x)
                     HWY_ATTR { return hn::IfThenElse(x < zero(), x * splat(slope), x); });
  }
}

// Adds a block of memory to the sums. With a `stride` of 0 every row gets the same values.
template <int Rows, int Vectors>
HWY_INLINE void add_block(Vector (&sums)[Rows * Vectors], const float* block, Index stride) {
  HEADRACE_UNROLL
  for (int row = 0; row < Rows; ++row, block += stride) {
    HEADRACE_UNROLL
    for (int i = 0; i < Vectors; ++i) sums[row * Vectors + i] += load(block + i * lanes);
  }
}

template <int Rows, int Vectors>
HWY_INLINE void store_block(const Vector (&sums)[Rows * Vectors], float* block, Index stride) {
  HEADRACE_UNROLL
  for (int row = 0; row < Rows; ++row, block += stride) {
    HEADRACE_UNROLL
    for (int i = 0; i < Vectors; ++i) store(sums[row * Vectors + i], block + i * lanes);
  }
}

HWY_NOINLINE void finish_strip(const float* sums, Index stride, Index first_row, Index rows,
                               const MicroGemm& gemm) {
  finish(sums, stride, rows, gemm.columns, gemm.destination.at(first_row, 0));
}

template <int Rows, int Vectors>
HWY_INLINE void store_sums(Vector (&sums)[Rows * Vectors], const MicroGemm& gemm, Index first_row) {
  const Destination& destination = gemm.destination;
  // Ragged edges and costly activations go through memory, so that their code exists only once.
  if (gemm.columns != Vectors * lanes || !traits_of(destination.activation).is_clamp) {
    HWY_ALIGN float spilled[Rows * Vectors * lanes];
    store_block<Rows, Vectors>(sums, spilled, Vectors * lanes);
    return finish_strip(spilled, Vectors * lanes, first_row, Rows, gemm);
  }
  const Index stride = destination.stride, offset = first_row * stride;
  if (destination.bias) add_block<Rows, Vectors>(sums, destination.bias, 0);
  if (destination.addend) add_block<Rows, Vectors>(sums, destination.addend + offset, stride);
  if (destination.activation == Activation::clip) {
    const Vector low = splat(destination.low), high = splat(destination.high);
    HEADRACE_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) sums[i] = at_most(at_least(sums[i], low), high);
  }
  store_block<Rows, Vectors>(sums, destination.data + offset, stride);
}

// Fetches the lines that the store will need while the sums are still being made.
template <int Vectors>
HWY_INLINE void prefetch_block(const float* block, Index stride, int rows) {
  for (int row = 0; row < rows; ++row, block += stride) {
    HEADRACE_UNROLL
    for (Index column = 0; column < Vectors * lanes; column += line_floats) {
      __builtin_prefetch(block + column);
    }
  }
}

template <int Rows, int Vectors>
void multiply(const MicroGemm& gemm) {
  const Destination& destination = gemm.destination;
  const char* upcoming = gemm.upcoming;
  const Index b_stride = gemm.b_stride, upcoming_step = gemm.upcoming_step;
  const Index depth = gemm.depth, upcoming_gap = gemm.upcoming_gap;
  for (Index first_row = 0; first_row < gemm.strips * Rows; first_row += Rows) {
    const Index offset = first_row * destination.stride;
    prefetch_block<Vectors>(destination.data + offset, destination.stride, Rows);
    if (destination.addend) {
      prefetch_block<Vectors>(destination.addend + offset, destination.stride, Rows);
    }

    Vector sums[Rows * Vectors];
    HEADRACE_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) sums[i] = zero();

    const float* b = gemm.b;
    const float* const* a = gemm.a + first_row;
    for (Index left = gemm.segments; left > 0; --left, a += gemm.segment_stride) {
      const float* rows[Rows];
      HEADRACE_UNROLL
      for (int row = 0; row < Rows; ++row) rows[row] = a[row];
      for (Index k = 0; k < depth; ++k, b += b_stride, upcoming += upcoming_step) {
        // One row reads B as fast as it can come, so asking ahead would only take its place.
        if constexpr (Rows > 1) __builtin_prefetch(upcoming, 0, 2);
        if constexpr (Rows > 1 && Vectors * lanes > 2 * line_floats) {
          __builtin_prefetch(upcoming + upcoming_gap, 0, 2);
        }
        Vector right[Vectors];
        HEADRACE_UNROLL
        for (int i = 0; i < Vectors; ++i) right[i] = load(b + i * lanes);
        HEADRACE_UNROLL
        for (int row = 0; row < Rows; ++row) {
          const Vector value = splat(rows[row][k]);
          HEADRACE_UNROLL
          for (int i = 0; i < Vectors; ++i) {
            sums[row * Vectors + i] = hn::MulAdd(value, right[i], sums[row * Vectors + i]);
          }
        }
      }
    }
    store_sums<Rows, Vectors>(sums, gemm, first_row);
  }
}

template <int Rows>
HWY_INLINE void dot_group(const float* vector, const float* matrix, Index stride, Index depth,
                          float* results) {
  Vector sums[Rows];
  HEADRACE_UNROLL
  for (int row = 0; row < Rows; ++row) sums[row] = zero();
  for_each_vector(depth, [&](Index k, auto access) HWY_ATTR {
    const Vector left = access.load(vector + k);
    HEADRACE_UNROLL
    for (int row = 0; row < Rows; ++row) {
      sums[row] = hn::MulAdd(left, access.load(matrix + row * stride + k), sums[row]);
    }
  });
  HEADRACE_UNROLL
  for (int row = 0; row < Rows; ++row) results[row] = sum_of_lanes(sums[row]);
}

HWY_FLATTEN void dot_rows(const float* vector, const float* matrix, Index stride, Index rows,
                          Index depth, float* results) {
  Index row = 0;
  for (; row + 4 <= rows; row += 4) {
    dot_group<4>(vector, matrix + row * stride, stride, depth, results + row);
  }
  for (; row < rows; ++row) dot_group<1>(vector, matrix + row * stride, 0, depth, results + row);
}

template <int... Shapes>
constexpr GemmRoutines make_table(std::integer_sequence<int, Shapes...> /*shapes*/) {
  GemmRoutines routines{
      .lanes = lanes, .panel_vectors = panel_vectors, .dot_rows = dot_rows, .finish = finish};
  ((routines.multiply[Shapes / panel_vectors][Shapes % panel_vectors] =
        multiply<Shapes / panel_vectors + 1, Shapes % panel_vectors + 1>),
   ...);
  return routines;
}

const GemmRoutines* table() {
  static constexpr GemmRoutines routines =
      make_table(std::make_integer_sequence<int, strip_rows * panel_vectors>());
  return &routines;
}

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(table);
const GemmRoutines& gemm_routines() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace headrace::kernels::cpu
#endif
