#pragma once

#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {

/// The depth that the smallest block of a GEMM, `columns` wide, has time for in a tile of
/// `limit` multiply-adds. A deeper GEMM adds up in its output, over several phases. The parts
/// are nearly equal, and all but the last have an even length.
inline Index phase_depth(Index depth, Index columns, Index limit) {
  const Index most = std::max<Index>(2, limit / (16 * columns));
  return depth <= most ? depth : round_up(divide_up(depth, divide_up(depth, most)), 2);
}

/// Cuts a batch of [m, n] GEMMs into blocks, each over one phase's depth. They are numbered by
/// batch, then column, then row.
class GemmBlocks {
 public:
  struct Part {
    Index batch = 0;
    Range rows, columns;
  };

  /// Blocks of about `work`. They are tall before they are wide, since each fetches or packs its
  /// own columns of B.
  GemmBlocks(Index batch, Index m, Index n, Index column_unit, Index element_work, Index work)
      : batch_(batch), m_(m), n_(n) {
    const Index unit_work = std::min(n, column_unit) * element_work;
    const Index rows = std::min(m, std::max<Index>(work / unit_work, Index{2} * strip_rows));
    // A short block waits for B to arrive, and takes as long as one of 16 rows.
    columns_ = column_unit * std::max<Index>(1, work / (std::max<Index>(rows, 16) * unit_work));
    row_parts_ = divide_up(m, rows);
    column_parts_ = divide_up(n, columns_);
  }

  Index count() const { return batch_ * row_parts_ * column_parts_; }
  Part operator[](Index number) const {
    return {number / row_parts_ / column_parts_, even_part(m_, row_parts_, number % row_parts_),
            fixed_part(n_, columns_, number / row_parts_ % column_parts_)};
  }

 private:
  Index batch_, m_, n_;
  Index row_parts_ = 1, columns_ = 1, column_parts_ = 1;
};

}  // namespace headrace::kernels::cpu
