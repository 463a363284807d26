#pragma once

#include <optional>

#include "kernels/cpu/gemm.hpp"

namespace headrace::kernels::cpu {

/// Cuts GEMMs with packed matrices into tiles. A depth too great for the cache is cut into
/// phases, which add up in the output.
class GemmTiling {
 public:
  struct Shape {
    Index matrices = 1;  ///< Independent GEMMs, whose packed matrices follow one another.
    Index rows = 0;
    Index segments = 1;  ///< The runs that a row of A comes in. They divide `layout.k`.
    Panels layout;
    Index own_steps = 0;  ///< What a row of A does not share with its neighbours.
    Index repeats = 1;  ///< How many matrices the caller makes of each packed one, and multiplies.
  };

  struct Tile {
    Index matrix = 0;
    Range rows, segments;
    Range depth;  ///< Within each segment.
    bool first_phase = true, last_phase = true;
    /// Where in the packed matrices the same worker is likely to read next.
    std::optional<Index> following;
    /// Complete but for its pointers.
    PackedGemm product;
  };

  GemmTiling(const Gemm& gemm, const Shape& shape, std::size_t workers);

  Index phase_count() const { return segment_parts_ * depth_parts_; }
  Index tile_count() const { return shape_.matrices * bands_ * panel_groups_ * chunks_; }
  Tile tile(std::size_t phase, std::size_t number) const;

 private:
  // The first row of B in a phase.
  Index first_k(Index phase) const;
  std::optional<Index> following(Index phase, Index number) const;

  Shape shape_;
  Index workers_;
  Index strips_ = 1, segment_parts_ = 1, depth_parts_ = 1;
  // Tiles are numbered by matrix, band of rows, group of panels, and chunk of the band.
  Index bands_ = 1, panel_groups_ = 1, chunks_ = 1;
  bool resident_ = false;
};

/// Runs a tile, given its rows of A and the packed matrices and destination of the whole problem.
void run_tile_gemm(const Gemm& gemm, GemmTiling::Tile& tile, const void* const* a,
                   const void* packed, const Destination& destination);

}  // namespace headrace::kernels::cpu
