// Depthwise convolution with AVX-512's dot products. Four input rows of 64 channels are
// interleaved, so that each lane has one channel's column of the window. That shuffles the channels
// in just the way that packing the results into bytes undoes.

#include "base/simd_targets.hpp"
#include "kernels/cpu/extensions.hpp"
#include "kernels/cpu/simd/routines.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/quad_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/dots-inl.hpp"
#include "kernels/cpu/simd/requantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX3
// The filters have, for each chunk of channels, four vectors for each of: the offsets, the scales,
// the biases, and then each tap of each four rows.
constexpr Index chunk = 64, term_count = 3;

// Vector q gets the channels 4q to 4q + 3 of each 16.
HWY_INLINE void interleave(const __m512i (&rows)[4], Words (&quads)[4]) {
  const __m512i low = _mm512_unpacklo_epi8(rows[0], rows[1]),
                high = _mm512_unpackhi_epi8(rows[0], rows[1]);
  const __m512i next_low = _mm512_unpacklo_epi8(rows[2], rows[3]),
                next_high = _mm512_unpackhi_epi8(rows[2], rows[3]);
  quads[0] = Words{_mm512_unpacklo_epi16(low, next_low)};
  quads[1] = Words{_mm512_unpackhi_epi16(low, next_low)};
  quads[2] = Words{_mm512_unpacklo_epi16(high, next_high)};
  quads[3] = Words{_mm512_unpackhi_epi16(high, next_high)};
}

// A chunk's values, in that order. They are 0 if `values` is null.
HWY_INLINE void load_shuffled(const void* values, Index first, __mmask64 wanted,
                              Words (&quads)[4]) {
  __m512i given[4];
  HEADRACE_UNROLL
  for (int i = 0; i < 4; ++i) {
    given[i] =
        values ? _mm512_maskz_loadu_epi32(static_cast<__mmask16>(wanted >> 16 * i),
                                          static_cast<const std::int32_t*>(values) + first + 16 * i)
               : _mm512_setzero_si512();
  }
  const auto evens = [](__m512i a, __m512i b)
                         HWY_ATTR { return _mm512_maskz_shuffle_i32x4(0xFFFF, a, b, 0x88); };
  const auto odds = [](__m512i a, __m512i b)
                        HWY_ATTR { return _mm512_maskz_shuffle_i32x4(0xFFFF, a, b, 0xDD); };
  quads[0] = Words{evens(evens(given[0], given[1]), evens(given[2], given[3]))};
  quads[1] = Words{evens(odds(given[0], given[1]), odds(given[2], given[3]))};
  quads[2] = Words{odds(evens(given[0], given[1]), evens(given[2], given[3]))};
  quads[3] = Words{odds(odds(given[0], given[1]), odds(given[2], given[3]))};
}

HWY_FLATTEN bool prepare(const std::int8_t* packed, const IntegerDestination& to, Index rows,
                         Index width, Index channels, std::int32_t* filters) {
  for (Index first = 0; first < channels; first += chunk) {
    const __mmask64 wanted = first_bytes(channels - first);
    std::int32_t* const terms = std::exchange(filters, filters + term_count * chunk);
    Words sums[4] = {word(0), word(0), word(0), word(0)}, quads[4];
    for (Index top = 0; top < rows; top += 4) {
      for (Index tap = 0; tap < width; ++tap, filters += chunk) {
        __m512i weights[4];
        HEADRACE_UNROLL
        for (int row = 0; row < 4; ++row) {
          weights[row] = top + row < rows
                             ? _mm512_maskz_loadu_epi8(
                                   wanted, packed + ((top + row) * width + tap) * channels + first)
                             : _mm512_setzero_si512();
        }
        interleave(weights, quads);
        HEADRACE_UNROLL
        for (int i = 0; i < 4; ++i) {
          store_words(quads[i], filters + i * lanes);
          sums[i] = NativeDots::add(sums[i], word(0x01010101), quads[i]);
        }
      }
    }
    Words offsets[4], scales[4], biases[4];
    load_shuffled(to.offsets, first, wanted, offsets);
    load_shuffled(to.scales, first, wanted, scales);
    load_shuffled(to.floats.bias, first, wanted, biases);
    HEADRACE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const ColumnTerms own{offsets[i] + sums[i] * word(to.input_weight),
                            (to.scales ? from_bits(scales[i]) : splat(1)) * splat(to.input_scale),
                            from_bits(biases[i])};
      if (!stays_in_range(own)) return false;
      store_words(own.offset, terms + i * lanes);
      store_words(bits_of(own.scale), terms + chunk + i * lanes);
      store_words(bits_of(own.bias), terms + 2 * chunk + i * lanes);
    }
  }
  return true;
}

template <int Width, int Stride>
HWY_FLATTEN void convolve(const DepthwiseBlock& given) {
  constexpr int columns = (depthwise_pixels - 1) * Stride + Width;
  const DepthwiseBlock block = given;  // A copy, which vector stores cannot change.
  const BytePacker packer(block.rounding);
  for (Index first = 0, moved = 0; first < block.pixels;
       first += depthwise_pixels, moved += block.input_step) {
    const auto* filters = static_cast<const std::int32_t*>(block.filters);
    for (Index channel = 0; channel < block.channels; channel += chunk) {
      const __mmask64 wanted = first_bytes(block.channels - channel);
      const std::int32_t* const terms = std::exchange(filters, filters + term_count * chunk);
      Words sums[depthwise_pixels * 4];
      HEADRACE_UNROLL
      for (int i = 0; i < depthwise_pixels * 4; ++i) sums[i] = load_words(terms + i % 4 * lanes);
      for (Index top = 0; top < block.filter_rows; top += 4, filters += Width * chunk) {
        // Rows past the last have weights of 0, and may read anything.
        const void* const* lines[4];
        HEADRACE_UNROLL
        for (int row = 0; row < 4; ++row)
          lines[row] = block.inputs + std::min(top + row, block.filter_rows - 1) * columns;
        HEADRACE_UNROLL
        for (int column = 0; column < columns; ++column) {
          __m512i rows[4];
          HEADRACE_UNROLL
          for (int row = 0; row < 4; ++row)
            rows[row] = _mm512_maskz_loadu_epi8(
                wanted, static_cast<const std::uint8_t*>(lines[row][column]) + (moved + channel));
          Words quads[4];
          interleave(rows, quads);
          HEADRACE_UNROLL
          for (int i = 0; i < depthwise_pixels * 4; ++i) {
            const int tap = column - i / 4 * Stride;
            if (tap >= 0 && tap < Width)
              sums[i] = NativeDots::add(sums[i], quads[i % 4],
                                        load_words(filters + tap * chunk + i % 4 * lanes));
          }
        }
      }
      HEADRACE_UNROLL
      for (int i = 0; i < depthwise_pixels * 4; ++i) {
        const std::int32_t* const own = terms + i % 4 * lanes;
        sums[i] = rounded(hn::MulAdd(from_integer(sums[i]), from_bits(load_words(own + chunk)),
                                     from_bits(load_words(own + 2 * chunk))));
      }
      HEADRACE_UNROLL
      for (Index pixel = 0; pixel < depthwise_pixels; ++pixel) {
        if (first + pixel >= block.pixels) continue;
        const Words* const own = sums + 4 * pixel;
        _mm512_mask_storeu_epi8(block.bytes + (first + pixel) * block.channels + channel, wanted,
                                packer.interleaved(own[0], own[1], own[2], own[3]));
      }
    }
  }
}

QuadDepthwise table(Index width, Index stride) {
  if (!has_native_dots()) return {};
  if (width == 1 && stride == 1) return {convolve<1, 1>, prepare};
  if (width == 3 && stride == 1) return {convolve<3, 1>, prepare};
  if (width == 3 && stride == 2) return {convolve<3, 2>, prepare};
  if (width == 5 && stride == 1) return {convolve<5, 1>, prepare};
  if (width == 5 && stride == 2) return {convolve<5, 2>, prepare};
  if (width == 7 && stride == 1) return {convolve<7, 1>, prepare};
  return {};
}
#else
QuadDepthwise table(Index /*width*/, Index /*stride*/) { return {}; }
#endif

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(table);
QuadDepthwise quad_depthwise(Index width, Index stride) {
  return HWY_DYNAMIC_DISPATCH(table)(width, stride);
}

}  // namespace headrace::kernels::cpu
#endif
