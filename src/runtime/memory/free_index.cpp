#include "runtime/memory/free_index.hpp"

#include <algorithm>
#include <bit>

namespace headrace::detail {

unsigned FreeIndex::bin_of(std::size_t size) noexcept {
  const unsigned row = std::bit_width(size) - 1;
  return row * columns + (size >> (row - column_bits)) % columns;
}

void FreeIndex::insert(Block* block) noexcept {
  const unsigned bin = bin_of(block->size);
  block->previous_free = nullptr;
  block->next_free = bins_[bin];
  if (block->next_free != nullptr) block->next_free->previous_free = block;
  bins_[bin] = block;
  occupied_columns_[bin / columns] |= 1U << (bin % columns);
  occupied_rows_ |= std::uint64_t{1} << (bin / columns);
}

void FreeIndex::remove(Block* block) noexcept {
  if (block->next_free != nullptr) block->next_free->previous_free = block->previous_free;
  if (block->previous_free != nullptr) {
    block->previous_free->next_free = block->next_free;
    return;
  }
  const unsigned bin = bin_of(block->size);
  bins_[bin] = block->next_free;
  if (bins_[bin] != nullptr) return;
  occupied_columns_[bin / columns] &= ~(1U << (bin % columns));
  if (occupied_columns_[bin / columns] == 0) {
    occupied_rows_ &= ~(std::uint64_t{1} << (bin / columns));
  }
}

Block* FreeIndex::find(std::size_t size) const noexcept {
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
  Block* block = bins_[bin];
  while (block != nullptr && block->size < size) block = block->next_free;
  return block;
}

std::size_t FreeIndex::largest() const noexcept {
  if (occupied_rows_ == 0) return 0;
  const unsigned row = std::bit_width(occupied_rows_) - 1;
  const unsigned column = std::bit_width(occupied_columns_[row]) - 1;
  std::size_t size = 0;
  for (Block* block = bins_[row * columns + column]; block != nullptr; block = block->next_free) {
    size = std::max(size, block->size);
  }
  return size;
}

}  // namespace headrace::detail
