// Transposes of blocks of 32-bit elements and of bytes.

#if defined(HEADRACE_SIMD_TRANSPOSES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADRACE_SIMD_TRANSPOSES_INL
#undef HEADRACE_SIMD_TRANSPOSES_INL
#else
#define HEADRACE_SIMD_TRANSPOSES_INL
#endif

#include "kernels/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {

inline void transpose_scalars(const float* from, Index from_stride, float* to, Index to_stride,
                              Index rows, Index columns) {
  for (Index column = 0; column < columns; ++column) {
    for (Index row = 0; row < rows; ++row) {
      std::memcpy(to + row * to_stride + column, from + column * from_stride + row, sizeof(float));
    }
  }
}

#if HWY_TARGET == HWY_SCALAR
constexpr auto transpose = transpose_scalars;
#else

// Fills each 128-bit block of a vector from its own place.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const float* from, Index stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    const float* upper = from + static_cast<Index>(hn::MaxLanes(half) / 4) * stride;
    return hn::Combine(tag, load_blocks(half, upper, stride), load_blocks(half, from, stride));
  }
}

// Writes four rows of one vector. The loads do the moves between blocks, which shuffles do slowly.
template <class Tag>
HWY_INLINE void transpose_four(Tag tag, const float* from, Index from_stride, float* to,
                               Index to_stride) {
  const auto a = load_blocks(tag, from, 4 * from_stride);
  const auto b = load_blocks(tag, from + from_stride, 4 * from_stride);
  const auto c = load_blocks(tag, from + 2 * from_stride, 4 * from_stride);
  const auto d = load_blocks(tag, from + 3 * from_stride, 4 * from_stride);
  const auto ac_low = hn::InterleaveLower(tag, a, c), ac_high = hn::InterleaveUpper(tag, a, c);
  const auto bd_low = hn::InterleaveLower(tag, b, d), bd_high = hn::InterleaveUpper(tag, b, d);
  hn::StoreU(hn::InterleaveLower(tag, ac_low, bd_low), tag, to);
  hn::StoreU(hn::InterleaveUpper(tag, ac_low, bd_low), tag, to + to_stride);
  hn::StoreU(hn::InterleaveLower(tag, ac_high, bd_high), tag, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(tag, ac_high, bd_high), tag, to + 3 * to_stride);
}

// Transposes whole vectors of columns, for at least four rows, and gives how many columns that was.
template <class Tag>
HWY_INLINE Index transpose_vectors(Tag tag, const float* from, Index from_stride, float* to,
                                   Index to_stride, Index rows, Index columns) {
  constexpr Index width = hn::MaxLanes(Tag());
  Index column = 0;
  for (; column + width <= columns; column += width) {
    for (Index next = 0; next < rows; next += 4) {
      const Index row = next + 4 <= rows ? next : rows - 4;  // The last group may overlap.
      transpose_four(tag, from + column * from_stride + row, from_stride,
                     to + row * to_stride + column, to_stride);
    }
  }
  return column;
}

inline void transpose(const float* from, Index from_stride, float* to, Index to_stride, Index rows,
                      Index columns) {
  const hn::FixedTag<float, 4> four;
  Index column = 0;
  if (rows >= 4) {
    column = transpose_vectors(Floats(), from, from_stride, to, to_stride, rows, columns);
    if (lanes > 4 && column < columns) {
      column += transpose_vectors(four, from + column * from_stride, from_stride, to + column,
                                  to_stride, rows, columns - column);
    }
  }
  if (column == columns) return;
  transpose_scalars(from + column * from_stride, from_stride, to + column, to_stride, rows,
                    columns - column);
}
#endif

// Blocks of 16 by 16 go through four rounds of interleaving.
inline void transpose_bytes(const std::uint8_t* from, Index from_stride, std::uint8_t* to,
                            Index to_stride, Index rows, Index columns) {
  Index whole_rows = 0, whole_columns = 0;
#if HWY_TARGET != HWY_SCALAR
  constexpr Index side = 16;
  const hn::FixedTag<std::uint8_t, side> tag;
  whole_rows = rows & -side;
  whole_columns = columns & -side;
  for (Index column = 0; column < whole_columns; column += side) {
    for (Index row = 0; row < whole_rows; row += side) {
      hn::Vec<decltype(tag)> lines[2][side];
      HEADRACE_UNROLL
      for (Index i = 0; i < side; ++i)
        lines[0][i] = hn::LoadU(tag, from + (column + i) * from_stride + row);
      HEADRACE_UNROLL
      for (Index step = 0; step < 4 * side / 2; ++step) {
        const Index source = step / 8 % 2, i = step % 8;
        lines[1 - source][2 * i] = hn::InterleaveLower(tag, lines[source][i], lines[source][i + 8]);
        lines[1 - source][2 * i + 1] =
            hn::InterleaveUpper(tag, lines[source][i], lines[source][i + 8]);
      }
      HEADRACE_UNROLL
      for (Index i = 0; i < side; ++i)
        hn::StoreU(lines[0][i], tag, to + (row + i) * to_stride + column);
    }
  }
#endif
  for (Index column = 0; column < columns; ++column) {
    for (Index row = column < whole_columns ? whole_rows : 0; row < rows; ++row)
      to[row * to_stride + column] = from[column * from_stride + row];
  }
}

}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
