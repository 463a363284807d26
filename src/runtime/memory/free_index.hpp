#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/memory/block.hpp"

namespace headrace::detail {

/// The fit policy: finds a free block in constant time, by two-level segregated fit (Masmano and
/// others, 2004). Each power of two is divided into 16 bins, so a fit is within 6% of the best.
class FreeIndex {
 public:
  /// Sizes must be at least 16.
  void insert(Block* block) noexcept;
  void remove(Block* block) noexcept;

  /// Null only if no block is large enough.
  Block* find(std::size_t size) const noexcept;
  std::size_t largest() const noexcept;

 private:
  static constexpr unsigned column_bits = 4;
  static constexpr unsigned columns = 1U << column_bits;
  static constexpr unsigned rows = 64;

  static unsigned bin_of(std::size_t size) noexcept;

  std::uint64_t occupied_rows_ = 0;
  std::array<std::uint32_t, rows> occupied_columns_ = {};
  std::array<Block*, std::size_t{rows} * columns> bins_ = {};
};

}  // namespace headrace::detail
