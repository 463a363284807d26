// The inner loops of GEMMs with block-quantised weights. Every panel has the full width, and a step
// of it holds a block of each column: their scales, their zero points if they have any, and then
// vectors of words. Byte j of a word holds the codes j, j + 4, j + 8..., from its lowest bits up,
// so that a shift and a mask give four neighbours along the depth.

#include "base/simd_targets.hpp"
#include "kernels/cpu/extensions.hpp"
#include "kernels/cpu/simd/routines.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/block_gemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/dots-inl.hpp"
#include "kernels/cpu/simd/strip-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr Index width = panel_vectors * lanes;

// One step of a panel.
class BlockReader {
 public:
  HWY_INLINE explicit BlockReader(const MicroGemm& gemm)
      : start_(static_cast<const std::uint8_t*>(gemm.b)),
        stride_(gemm.b_stride),
        narrow_(gemm.format->storage != DType::f32),
        zero_points_(gemm.format->blocks.zero_points),
        middle_(1 << (gemm.format->blocks.bits - 1)) {}

  HWY_INLINE void advance() { start_ += stride_; }
  HWY_INLINE const std::uint8_t* codes() const { return zeros() + (zero_points_ ? width : 0); }
  HWY_INLINE const std::uint8_t* end() const { return start_ + stride_; }
  HWY_INLINE Vector scale(int i) const {
    return narrow_ ? load_floats<DType::f16>(start_ + 2 * lanes * i)
                   : load_floats<DType::f32>(start_ + 4 * lanes * i);
  }
  HWY_INLINE Words own_zero_point(int i) const { return load_words(zeros() + i * lanes, Whole{}); }
  HWY_INLINE Words zero_point(int i) const {
    return zero_points_ ? own_zero_point(i) : word(middle_);
  }

 private:
  HWY_INLINE const std::uint8_t* zeros() const { return start_ + (narrow_ ? 2 : 4) * width; }

  const std::uint8_t* start_;
  Index stride_;
  bool narrow_, zero_points_;
  int middle_;
};

// Code number `k` of each word, less the zero point. Both stand in the low bits of a large float.
template <int Bits>
HWY_INLINE Vector centred_code(Words words, int k, Vector raised_zero) {
  const Words code = hn::ShiftRightSame(words, k % 4 * 8 + k / 4 * Bits) & word((1 << Bits) - 1);
  return from_bits(code | bits_of(splat(rounder))) - raised_zero;
}
HWY_INLINE Vector raised(Words zero_point) {
  return from_bits(zero_point | bits_of(splat(rounder)));
}

HWY_NOINLINE void finish_rows(const float* totals, Index first_row, Index rows,
                              const MicroGemm& gemm) {
  gemm.finish(totals, width, rows, gemm.columns, gemm.destination.at(first_row, 0));
}

// With an f32 A. Decoding costs several times a row's share, so this serves only the fewest rows.
template <int Bits>
struct DecodingStrip {
  static constexpr int most_rows = 3;

  template <int Rows>
  static void run(const MicroGemm& gemm) {
    for (Index first_row = 0; first_row < gemm.strips * Rows; first_row += Rows) {
      HWY_ALIGN float totals[Rows * width] = {};
      BlockReader block(gemm);
      const float* rows[Rows];
      for (int row = 0; row < Rows; ++row)
        rows[row] = static_cast<const float*>(gemm.a[first_row + row]);
      for (Index offset = 0, left = gemm.depth; left > 0; --left, block.advance()) {
        Vector sums[Rows * panel_vectors], zeros[panel_vectors];
        HEADRACE_UNROLL
        for (int i = 0; i < Rows * panel_vectors; ++i) sums[i] = zero();
        HEADRACE_UNROLL
        for (int i = 0; i < panel_vectors; ++i) zeros[i] = raised(block.zero_point(i));
        for (const std::uint8_t* b = block.codes(); b != block.end();
             b += 4 * width, offset += 32 / Bits) {
          HEADRACE_UNROLL
          for (int k = 0; k < 32 / Bits; ++k) {
            HEADRACE_UNROLL
            for (int i = 0; i < panel_vectors; ++i) {
              const Vector code = centred_code<Bits>(load_words(b + i * vector_bytes), k, zeros[i]);
              HEADRACE_UNROLL
              for (int row = 0; row < Rows; ++row) {
                Vector& sum = sums[row * panel_vectors + i];
                sum = hn::MulAdd(splat(rows[row][offset + k]), code, sum);
              }
            }
          }
        }
        HEADRACE_UNROLL
        for (int i = 0; i < Rows * panel_vectors; ++i) {
          float* const total = totals + i * lanes;
          store(hn::MulAdd(sums[i], block.scale(i % panel_vectors), load(total)), total);
        }
      }
      finish_rows(totals, first_row, Rows, gemm);
    }
  }

  template <int Rows, int Vectors>
  static constexpr MicroKernel::Multiply multiply =
      Rows <= most_rows ? run<std::min(Rows, most_rows)> : nullptr;

  static void expand(const MicroGemm& gemm, float* to, Index stride) {
    BlockReader block(gemm);
    for (Index left = gemm.depth; left > 0; --left, block.advance()) {
      for (const std::uint8_t* b = block.codes(); b != block.end();
           b += 4 * width, to += 32 / Bits * stride) {
        for (int i = 0; i < panel_vectors; ++i) {
          const Vector scale = block.scale(i), zero_point = raised(block.zero_point(i));
          const Words words = load_words(b + i * vector_bytes);
          HEADRACE_UNROLL
          for (int k = 0; k < 32 / Bits; ++k)
            store(centred_code<Bits>(words, k, zero_point) * scale, to + k * stride + i * lanes);
        }
      }
    }
  }
};

// With an A whose blocks are signed bytes. The codes are unsigned, and their zero point goes into
// the start of each sum. A block's sums are integers and the totals floats, so half a strip fills
// the registers.
template <class Dots, int Bits, int Rows, bool ZeroPoints>
HWY_NOINLINE void multiply_rounded(const MicroGemm& gemm, Index first_row, const char* upcoming,
                                   float* to) {
  constexpr auto mask = static_cast<std::int32_t>(0x01010101U * ((1U << Bits) - 1));
  constexpr int count = Rows * panel_vectors;
  const Index length = gemm.format->blocks.length, gap = gemm.upcoming_gap;
  const Index fetched = upcoming != nullptr ? gemm.upcoming_step : 0;
  Vector totals[count];
  HEADRACE_UNROLL
  for (Vector& total : totals) total = zero();
  const char* rows[Rows];
  HEADRACE_UNROLL
  for (int row = 0; row < Rows; ++row)
    rows[row] = static_cast<const char*>(gemm.a[first_row + row]);
  BlockReader block(gemm);
  for (Index offset = 0, left = gemm.depth; left > 0;
       --left, block.advance(), upcoming += fetched) {
    for (Index line = 0; line < fetched; line += line_bytes) {
      __builtin_prefetch(upcoming + line, 0, 2);
      __builtin_prefetch(upcoming + gap + line, 0, 2);
    }
    const Index end = offset + length;
    Words sums[count];
    HEADRACE_UNROLL
    for (int i = 0; i < count; ++i) {
      const Words zero_point =
          ZeroPoints ? block.own_zero_point(i % panel_vectors) : word(1 << (Bits - 1));
      sums[i] = multiply_byte<Dots::offset>(
          zero_point,
          splat_word(rows[i / panel_vectors] + end + offsetof(BlockTrailer, negated_sum)));
    }
    const std::uint8_t* b = block.codes();
    do {
      // The least block has 16 terms. Eight products with codes of 4 bits fit in 16 bits.
      add_steps<Dots, 4, Rows, panel_vectors, true>(
          sums,
          [&](Index step, int row) HWY_ATTR { return splat_word(rows[row] + offset + 4 * step); },
          [&](int step, int i) HWY_ATTR {
            const Words words =
                load_words(b + (step * Bits / 8 * panel_vectors + i) * vector_bytes);
            return hn::ShiftRightSame(words, step * Bits % 8) & word(mask);
          });
      offset += 16;
      b += Index{2} * Bits * width;
    } while (offset != end);
    Vector scales[panel_vectors];
    HEADRACE_UNROLL
    for (int i = 0; i < panel_vectors; ++i) scales[i] = block.scale(i);
    HEADRACE_UNROLL
    for (int i = 0; i < count; ++i) {
      const Vector scale =
          from_bits(splat_word(rows[i / panel_vectors] + end)) * scales[i % panel_vectors];
      totals[i] = hn::MulAdd(from_integer(sums[i]), scale, totals[i]);
    }
    offset += sizeof(BlockTrailer);
  }
  HEADRACE_UNROLL
  for (int i = 0; i < count; ++i) store(totals[i], to + i * lanes);
}

template <class Dots, int Bits>
struct RoundedStrip {
  template <int Rows>
  static void run_part(const MicroGemm& gemm, Index first_row, const char* upcoming, float* to) {
    (gemm.format->blocks.zero_points
         ? multiply_rounded<Dots, Bits, Rows, true>
         : multiply_rounded<Dots, Bits, Rows, false>)(gemm, first_row, upcoming, to);
  }

  template <int Rows>
  static void run(const MicroGemm& gemm) {
    constexpr int first = Rows <= strip_rows / 2 ? Rows : Rows - Rows / 2;
    HWY_ALIGN float totals[Rows * width];
    for (Index strip = 0; strip < gemm.strips; ++strip) {
      const char* const upcoming = gemm.upcoming + strip * gemm.depth * gemm.upcoming_step;
      run_part<first>(gemm, strip * Rows, Rows > 1 ? upcoming : nullptr, totals);
      if constexpr (first < Rows)
        run_part<Rows - first>(gemm, strip * Rows + first, nullptr, totals + first * width);
      finish_rows(totals, strip * Rows, Rows, gemm);
    }
  }

  template <int Rows, int Vectors>
  static constexpr MicroKernel::Multiply multiply = run<Rows>;
};

// Each block's largest magnitude becomes 127. One with a NaN or an infinity gets NaN for a scale.
HWY_FLATTEN void round_blocks(const float* from, Index count, const WeightFormat& format,
                              void* to) {
  const Index length = format.blocks.length;
  auto* bytes = static_cast<std::uint8_t*>(to);
  for (Index first = 0; first < count; first += length, bytes += length + sizeof(BlockTrailer)) {
    const Index given = std::min(length, count - first);
    Words sizes = word(0), sums = word(0);
    for_each_vector(given, [&](Index i, auto access) HWY_ATTR {
      sizes = hn::Max(sizes, bits_of(access.load(from + first + i)) & word(0x7FFFFFFF));
    });
    const Vector largest = from_bits(hn::MaxOfLanes(Integers(), sizes));
    const auto usable = hn::And(largest > splat(0x1p-120F), largest < splat(infinity));
    const Vector factor = hn::IfThenElseZero(usable, splat(127) / largest);
    if (given < length) std::memset(bytes, 0, length);
    for_each_vector(given, [&](Index i, auto access) HWY_ATTR {
      const Vector steps = hn::IfThenElseZero(usable, access.load(from + first + i)) * factor;
      const Words whole = bits_of(steps + splat(rounder)) - bits_of(splat(rounder));
      sums -= whole;
      store_bytes(whole, bytes + i, access);
    });
    const float top = hn::GetLane(largest);
    const BlockTrailer trailer{top / 127 + (top - top),
                               hn::GetLane(hn::SumOfLanes(Integers(), sums))};
    std::memcpy(bytes + length, &trailer, sizeof trailer);
  }
}

void pad_blocks(const float* from, Index count, const WeightFormat& format, void* to) {
  float* const end = std::copy_n(from, count, static_cast<float*>(to));
  std::fill_n(end, -count & (format.blocks.length - 1), 0.0F);
}

template <class Dots, int Bits>
constexpr MicroKernel rounded_kernel =
    with_shapes<RoundedStrip<Dots, Bits>>({.cost = Dots::cost, .prepare = round_blocks});

template <int Bits>
const MicroKernel* kernel_for(bool rounds_input) {
  using Decoding = DecodingStrip<Bits>;
  static constexpr MicroKernel decoding = with_shapes<Decoding>(
      {.expand = Decoding::expand, .most_rows = Decoding::most_rows, .prepare = pad_blocks});
  if (!rounds_input) return &decoding;
  if (has_native_dots()) return &rounded_kernel<NativeDots, Bits>;
  return &rounded_kernel<std::conditional_t<Bits == 8, SignDots, SmallDots>, Bits>;
}

const MicroKernel* table(const WeightFormat& format) {
  const WeightFormat::Blocks& blocks = format.blocks;
  if (blocks.bits == 2) return kernel_for<2>(blocks.rounds_input);
  return blocks.bits == 4 ? kernel_for<4>(blocks.rounds_input) : kernel_for<8>(blocks.rounds_input);
}

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(table);
const MicroKernel& block_kernel(const WeightFormat& format) {
  return *HWY_DYNAMIC_DISPATCH(table)(format);
}

}  // namespace headrace::kernels::cpu
#endif
