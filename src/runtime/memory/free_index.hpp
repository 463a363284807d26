#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "runtime/memory/block.hpp"

namespace headrace::detail {

/// The fit policy: finds a free block in constant time, by two-level segregated fit (Masmano and
/// others, 2004). Each power of two is divided into 16 bins, so a fit is within 6% of the best.
class FreeIndex {
 public:
  /// Sizes must be at least 16.
  void insert(PoolBlock* block) noexcept;
  void remove(PoolBlock* block) noexcept;

  /// Null only if no block is large enough.
  PoolBlock* find(std::size_t size) const noexcept;
  std::size_t largest() const noexcept;

 private:
  static constexpr unsigned column_bits = 4;
  static constexpr unsigned columns = 1U << column_bits;
  static constexpr unsigned rows = 64;

  static unsigned bin_of(std::size_t size) noexcept;

  std::uint64_t occupied_rows_ = 0;
  std::array<std::uint32_t, rows> occupied_columns_ = {};
  std::array<PoolBlock*, std::size_t{rows} * columns> bins_ = {};
};

inline unsigned FreeIndex::bin_of(std::size_t size) noexcept {
  const unsigned row = std::bit_width(size) - 1;
  return row * columns + (size >> (row - column_bits)) % columns;
}

inline void FreeIndex::insert(PoolBlock* block) noexcept {
  const unsigned bin = block->bin = bin_of(block->size);
  block->previous_free = nullptr;
  block->next_free = bins_[bin];
  if (block->next_free != nullptr) block->next_free->previous_free = block;
  bins_[bin] = block;
  occupied_columns_[bin / columns] |= 1U << (bin % columns);
  occupied_rows_ |= std::uint64_t{1} << (bin / columns);
}

inline void FreeIndex::remove(PoolBlock* block) noexcept {
  if (block->next_free != nullptr) block->next_free->previous_free = block->previous_free;
  if (block->previous_free != nullptr) {
    block->previous_free->next_free = block->next_free;
    return;
  }
  const unsigned bin = block->bin;
  bins_[bin] = block->next_free;
  // Without branches, which mixed sizes make unpredictable.
  std::uint32_t& row = occupied_columns_[bin / columns];
  row &= ~(std::uint32_t{block->next_free == nullptr} << (bin % columns));
  occupied_rows_ &= ~(std::uint64_t{row == 0} << (bin / columns));
}

inline PoolBlock* FreeIndex::find(std::size_t size) const noexcept {
  const unsigned bin = bin_of(size);
  if (bins_[bin] != nullptr && bins_[bin]->size >= size) return bins_[bin];

  // Any block of a higher bin fits.
  unsigned row = bin / columns;
  std::uint32_t higher = occupied_columns_[row] & (~1U << (bin % columns));
  if (higher == 0) {
    if (const std::uint64_t higher_rows = occupied_rows_ & (~std::uint64_t{1} << row)) {
      row = std::countr_zero(higher_rows);
      higher = occupied_columns_[row];
    }
  }
  if (higher != 0) return bins_[row * columns + std::countr_zero(higher)];

  // Searching the request's own bin is still far cheaper than growing the pool.
  PoolBlock* block = bins_[bin];
  while (block != nullptr && block->size < size) block = block->next_free;
  return block;
}

inline std::size_t FreeIndex::largest() const noexcept {
  if (occupied_rows_ == 0) return 0;
  const unsigned row = std::bit_width(occupied_rows_) - 1;
  const unsigned column = std::bit_width(occupied_columns_[row]) - 1;
  std::size_t size = 0;
  for (PoolBlock* block = bins_[row * columns + column]; block != nullptr;
       block = block->next_free) {
    size = std::max(size, block->size);
  }
  return size;
}

}  // namespace headrace::detail
