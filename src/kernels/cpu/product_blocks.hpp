#pragma once

#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {

/// Cuts a batch of [m, n] products into blocks, each over the whole depth. They are numbered by
/// batch, then column, then row.
class ProductBlocks {
 public:
  struct Block {
    Index batch = 0;
    Range rows, columns;
  };

  /// Blocks of about `work`. They are tall before they are wide, since each fetches or packs its
  /// own columns of B.
  ProductBlocks(Index batch, Index m, Index n, Index column_unit, Index element_work, Index work)
      : batch_(batch), m_(m), n_(n) {
    const Index unit_work = std::min(n, column_unit) * element_work;
    const Index rows = std::min(m, std::max<Index>(work / unit_work, Index{2} * strip_rows));
    // A short block waits for B to arrive, and takes as long as one of 16 rows.
    columns_ = column_unit * std::max<Index>(1, work / (std::max<Index>(rows, 16) * unit_work));
    row_parts_ = divide_up(m, rows);
    column_parts_ = divide_up(n, columns_);
  }

  Index count() const { return batch_ * row_parts_ * column_parts_; }
  Block operator[](Index number) const {
    return {number / row_parts_ / column_parts_, even_part(m_, row_parts_, number % row_parts_),
            fixed_part(n_, columns_, number / row_parts_ % column_parts_)};
  }

 private:
  Index batch_, m_, n_;
  Index row_parts_ = 1, columns_ = 1, column_parts_ = 1;
};

}  // namespace headrace::kernels::cpu
