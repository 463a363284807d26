#pragma once

// What gathers and scatters share. Both work on blocks: a line of indices is looked up at once, and
// each of them stands for a run of elements.

#include <array>
#include <cstddef>

#include "kernels/cpu/copy.hpp"
#include "kernels/cpu/tiling.hpp"
#include "kernels/loop_nest.hpp"

namespace headrace::kernels::cpu {

/// For the data, the indices, and the dense values that are gathered or scattered.
using IndexedOffsets = std::array<Index, 3>;

/// An axis of a block.
struct IndexedAxis {
  /// Under this length, a line is not worth its setting up if another axis is longer.
  static constexpr Index short_line = 16;

  /// Cuts an axis of the nest into pieces of at most `most`, which the nest then counts.
  static IndexedAxis cut(LoopNest& nest, std::size_t axis, Index most);

  Index count(Index number) const { return fixed_part(length, piece, number).count; }

  Index length = 1, piece = 1;
  IndexedOffsets steps{1, 0, 1};
};

/// Makes the last axis of the nest one along which the indices stay the same, by adding one if
/// need be, and gives the nest another before it.
void end_with_run(LoopNest& nest);

class IndexedMover {
 public:
  static constexpr Index longest_line = 256;

  struct Block {
    void* data = nullptr;
    const void* indices = nullptr;
    void* values = nullptr;
    IndexedOffsets offsets{};
    Index line = 1, run = 1;  ///< Their lengths.
  };

  IndexedMover() = default;
  IndexedMover(const GatherProblem& places, const IndexedAxis& line, const IndexedAxis& run);

  /// The longest line for such runs.
  static Index line_limit(const IndexedAxis& run, DType dtype);
  /// Of a whole block, in the unit of `tile_bytes`.
  Index block_cost() const;

  void gather(const Block& block) const;
  /// In the order of the line. Without `combine`, the values replace the data.
  void scatter(const Block& block, ElementLoop combine) const;

 private:
  void look_up(const Block& block, Index* places) const;
  template <bool Gathers>
  void move(const Block& block, const Index* places) const;

  GatherProblem problem_;
  IndexedAxis line_, run_;
  Index bytes_ = 1;
  BlockCopier copier_;
};

}  // namespace headrace::kernels::cpu
