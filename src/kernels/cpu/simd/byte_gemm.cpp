// The inner loops of GEMMs with 8-bit matrices. They multiply pairs of 16-bit integers, which
// every target can do exactly, unlike pairs of bytes.

#include <utility>

#include "base/simd_targets.hpp"
#include "kernels/cpu/simd/routines.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/byte_gemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

using Sums = hn::Vec<Integers>;
constexpr int byte_panel_vectors = register_count == 32 ? 4 : 2;
constexpr Index byte_panel_width = byte_panel_vectors * lanes;

// Two neighbours along the depth, in each lane.
#if HWY_TARGET == HWY_SCALAR
using Pairs = std::array<int, 2>;

HWY_INLINE Pairs load_pairs(const std::int8_t* from) { return {+from[0], +from[1]}; }
HWY_INLINE Pairs splat_pair(const std::int16_t* from) { return {from[0], from[1]}; }
HWY_INLINE Sums multiply_pairs(Pairs a, Pairs b) {
  return hn::Set(Integers(), a[0] * b[0] + a[1] * b[1]);
}
#else
using Shorts = hn::Repartition<std::int16_t, Integers>;
using Pairs = hn::Vec<Shorts>;

HWY_INLINE Pairs load_pairs(const std::int8_t* from) {
  return hn::PromoteTo(Shorts(), hn::LoadU(hn::Rebind<std::int8_t, Shorts>(), from));
}
HWY_INLINE Pairs splat_pair(const std::int16_t* from) {
  std::int32_t both = 0;
  std::memcpy(&both, from, sizeof both);
  return hn::BitCast(Shorts(), hn::Set(Integers(), both));
}
HWY_INLINE Sums multiply_pairs(Pairs a, Pairs b) {
  Sums second = hn::Zero(Integers());
  const Sums first = hn::ReorderWidenMulAccumulate(Integers(), a, b, hn::Zero(Integers()), second);
  return hn::RearrangeToOddPlusEven(first, second);
}
#endif

template <int Rows>
HWY_INLINE void add_pairs(Sums (&sums)[Rows][byte_panel_vectors], const std::int16_t* a,
                          Index a_stride, const std::int8_t* b) {
  Pairs right[byte_panel_vectors];
  HEADRACE_UNROLL
  for (int i = 0; i < byte_panel_vectors; ++i) right[i] = load_pairs(b + 2 * lanes * i);
  HEADRACE_UNROLL
  for (int row = 0; row < Rows; ++row) {
    const Pairs left = splat_pair(a + row * a_stride);
    HEADRACE_UNROLL
    for (int i = 0; i < byte_panel_vectors; ++i) sums[row][i] += multiply_pairs(left, right[i]);
  }
}

template <int Rows>
void multiply_bytes(const ByteStrip& given) {
  const ByteStrip strip = given;  // A copy, which vector stores cannot change.
  Sums sums[Rows][byte_panel_vectors];
  HEADRACE_UNROLL
  for (int row = 0; row < Rows; ++row) {
    const Sums total = hn::Set(Integers(), strip.row_sums[row]);
    HEADRACE_UNROLL
    for (int i = 0; i < byte_panel_vectors; ++i)
      sums[row][i] = total * hn::LoadU(Integers(), strip.shifts + i * lanes);
  }

  const std::int8_t* b = strip.b;
  const std::int16_t* const last = strip.a + (strip.depth & ~Index{1});
  for (const std::int16_t* a = strip.a; a != last; a += 2, b += 2 * byte_panel_width)
    add_pairs<Rows>(sums, a, strip.a_stride, b);
  if (strip.depth % 2 != 0) {
    std::int16_t padded[2 * Rows] = {};
    for (Index row = 0; row < Rows; ++row) padded[2 * row] = last[row * strip.a_stride];
    add_pairs<Rows>(sums, padded, 2, b);
  }

  HEADRACE_UNROLL
  for (int row = 0; row < Rows; ++row) {
    HEADRACE_UNROLL
    for (int i = 0; i < byte_panel_vectors; ++i)
      hn::StoreU(sums[row][i], Integers(), strip.output + row * strip.output_stride + i * lanes);
  }
}

std::int32_t sum_shorts(const std::int16_t* values, Index count) {
  const hn::Rebind<std::int16_t, Integers> narrow;
  Sums sums = hn::Zero(Integers());
  Index i = 0;
  for (; i + lanes <= count; i += lanes)
    sums += hn::PromoteTo(Integers(), hn::LoadU(narrow, values + i));
  Index total = hn::GetLane(hn::SumOfLanes(Integers(), sums));
  for (; i < count; ++i) total += values[i];
  return static_cast<std::int32_t>(total);
}

template <int... Heights>
constexpr ByteGemmRoutines make_table(std::integer_sequence<int, Heights...> /*heights*/) {
  return {
      .width = byte_panel_width, .multiply = {multiply_bytes<Heights + 1>...}, .sum = sum_shorts};
}

const ByteGemmRoutines* table() {
  static constexpr ByteGemmRoutines routines =
      make_table(std::make_integer_sequence<int, strip_rows>());
  return &routines;
}

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(table);
const ByteGemmRoutines& byte_gemm_routines() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace headrace::kernels::cpu
#endif
