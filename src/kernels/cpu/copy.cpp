#include "kernels/cpu/copy.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace headrace::kernels::cpu {
namespace {

// A call to memcpy costs about as much as moving this many elements one by one.
constexpr Index shortest_run = 8;

template <Index Bytes>
void copy_elements(const std::byte* from, Steps from_steps, std::byte* to, Steps to_steps,
                   Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row) {
    const std::byte* source = from + row * from_steps.row * Bytes;
    std::byte* target = to + row * to_steps.row * Bytes;
    Index column = 0;
    if (from_steps.column == 0 && to_steps.column == 1) {
      constexpr Index group = 16 / Bytes;  // One store on any processor with vectors.
      std::byte pattern[group * Bytes];
      for (Index i = 0; i < group; ++i) std::memcpy(pattern + i * Bytes, source, Bytes);
#pragma GCC unroll 4
      for (; column + group <= columns; column += group) {
        std::memcpy(target + column * Bytes, pattern, sizeof(pattern));
      }
    }
#pragma GCC unroll 4
    for (; column < columns; ++column) {
      std::memcpy(target + column * to_steps.column * Bytes,
                  source + column * from_steps.column * Bytes, Bytes);
    }
  }
}

bool is_few_planes(Index count) { return count >= 2 && count <= Interleaving::most_planes; }

}  // namespace

// Copies a block that is dense down the columns of `from` and along the rows of `to`, if there is a
// vector routine for it.
bool BlockCopier::transpose(const void* from, Index from_stride, void* to, Index to_stride,
                            Index rows, Index columns, Index element_bytes) const {
  if (is_few_planes(columns) && to_stride == columns) {
    interleaving_(columns, element_bytes).join(from, to, from_stride, rows);
  } else if (is_few_planes(rows) && from_stride == rows) {
    interleaving_(rows, element_bytes).split(from, to, to_stride, columns);
  } else if (from_stride != 0 && element_bytes == sizeof(float)) {
    routines_->transpose(static_cast<const float*>(from), from_stride, static_cast<float*>(to),
                         to_stride, rows, columns);
  } else if (from_stride != 0 && element_bytes == 1) {
    routines_->transpose_bytes(static_cast<const std::uint8_t*>(from), from_stride,
                               static_cast<std::uint8_t*>(to), to_stride, rows, columns);
  } else {
    return false;
  }
  return true;
}

void BlockCopier::copy(const void* from, Steps from_steps, void* to, Steps to_steps, Index rows,
                       Index columns, Index element_bytes) const {
  if (rows == 0 || columns == 0) return;
  const auto* source = static_cast<const std::byte*>(from);
  auto* target = static_cast<std::byte*>(to);
  if (from_steps.row == 1 && to_steps.column == 1 && rows > 1 && columns > 1 &&
      transpose(from, from_steps.column, to, to_steps.row, rows, columns, element_bytes)) {
    return;
  }
  if (columns < shortest_run && rows > columns) {
    std::swap(rows, columns);
    std::swap(from_steps.row, from_steps.column);
    std::swap(to_steps.row, to_steps.column);
  }
  if (from_steps.column == 1 && to_steps.column == 1 && columns >= shortest_run) {
    for (Index row = 0; row < rows; ++row) {
      std::memcpy(target + row * to_steps.row * element_bytes,
                  source + row * from_steps.row * element_bytes, columns * element_bytes);
    }
    return;
  }
  if (is_few_planes(from_steps.column) && to_steps.column == 1 && columns >= 4 * shortest_run) {
    // The planes after the first may end before the last element, so that is copied alone.
    const Interleaving::Move split = interleaving_(from_steps.column, element_bytes).split;
    for (Index row = 0; row < rows; ++row) {
      split(source + row * from_steps.row * element_bytes,
            target + row * to_steps.row * element_bytes, 0, columns - 1);
    }
    source += (columns - 1) * from_steps.column * element_bytes;
    target += (columns - 1) * element_bytes;
    columns = 1;
  }
  switch (element_bytes) {
    case 1:
      return copy_elements<1>(source, from_steps, target, to_steps, rows, columns);
    case 2:
      return copy_elements<2>(source, from_steps, target, to_steps, rows, columns);
    case 4:
      return copy_elements<4>(source, from_steps, target, to_steps, rows, columns);
    default:
      return copy_elements<8>(source, from_steps, target, to_steps, rows, columns);
  }
}

}  // namespace headrace::kernels::cpu
