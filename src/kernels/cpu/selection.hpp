#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/simd/folds.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {

/// An element, as an unsigned key that rises in the wanted order, so that one sort serves every
/// type.
struct SortEntry {
  std::uint64_t key;
  Index index;
};

/// Finds the first elements, in a sort's order, of one piece of a row.
class Selector {
 public:
  explicit Selector(const SortProblem& problem);

  /// The longest piece that a tile has time for.
  Index piece_length() const;
  /// The result lies in scratch memory. Equal keys keep their order.
  std::span<const SortEntry> select(const void* input, Index row, Range piece) const;

 private:
  struct Bar {
    alignas(double) std::byte value[sizeof(double)];
    std::uint64_t key = 0;
  };

  void make_entries(const void* values, const std::uint32_t* places, Index count, Index first_index,
                    SortEntry* entries) const;
  Bar find_bar(const std::byte* values, Index length) const;
  std::span<const SortEntry> pick(const std::byte* values, Range piece) const;

  SortProblem problem_;
  FoldRoutines extremes_;
  Index bytes_, groups_;
};

}  // namespace headrace::kernels::cpu
