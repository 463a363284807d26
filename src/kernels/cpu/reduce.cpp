// Reductions. A long axis is cut into pieces, whose totals a second phase reduces in the same way.

#include <array>

#include "base/fail.hpp"
#include "kernels/cpu/copy.hpp"
#include "kernels/cpu/scalar_loops.hpp"
#include "kernels/cpu/simd/folds.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

constexpr Index most_columns = FoldBlock::most_columns;
// Columns whose pieces are merged together: few, since there may be thousands of pieces.
constexpr Index merged_columns = 16;
// Rows that the f32 routine adds up before the sum moves to a double.
constexpr Index most_float_rows = 512;
// Lines up to this length are transposed, so that each has a lane and none ends in a sum of lanes.
constexpr Index longest_transposed_line = 24;
// The size of a piece does not depend on the number of workers, so neither do the results.
constexpr Index piece_bytes = tile_bytes / 8;

std::byte* element_at(void* start, Index offset, DType dtype) {
  return static_cast<std::byte*>(start) + offset * size_of(dtype);
}

// Where the totals of some columns go, and for an index the rows of the extremes.
struct Totals {
  void* values = nullptr;
  Index* rows = nullptr;
};

struct TotalsBuffer {
  Totals at(Index column, DType dtype) {
    return {element_at(values, column, dtype), rows + column};
  }

  alignas(cache_line_bytes) std::byte values[most_columns * sizeof(double)];
  Index rows[most_columns];
};

// Reduces blocks of one type.
class BlockReducer {
 public:
  BlockReducer(const ReduceProblem& problem, DType dtype)
      : routines_(fold_routines(problem.op, dtype)),
        op_(problem.op == ReduceOp::mean ? ReduceOp::sum : problem.op),
        gives_index_(traits_of(op_).gives_index),
        last_(problem.last_index) {
    if (!routines_.fold) reject("reduction is not defined for {}", to_string(dtype));
    if (gives_index_) op_ = op_ == ReduceOp::arg_max ? ReduceOp::max : ReduceOp::min;
    if (dtype == DType::f32 && op_ != ReduceOp::product) floats_ = &row_routines();
  }

  DType total_type() const { return routines_.total_type; }
  bool gives_index() const { return gives_index_; }

  void reduce(const FoldBlock& block, Totals totals) const {
    if (floats_ != nullptr && (block.stride == 1 || block.columns >= max_lanes / 2)) {
      fold_floats(block, totals.values);
    } else {
      routines_.fold(block, totals.values);
    }
    if (gives_index_) routines_.locate(block, totals.values, last_, totals.rows);
  }

 private:
  // Short sums in f32 take half the vectors that sums in f64 would.
  void fold_floats(const FoldBlock& block, void* totals) const {
    const auto [data, stride, rows, columns] = block;
    const auto* const values = static_cast<const float*>(data);
    auto* const extremes = static_cast<float*>(totals);
    auto* const sums = static_cast<double*>(totals);
    if (stride == 1 && op_ == ReduceOp::sum) {
      *sums = floats_->reduce_row(op_, values, rows);
    } else if (stride == 1) {
      *extremes = static_cast<float>(floats_->reduce_row(op_, values, rows));
    } else if (op_ != ReduceOp::sum) {
      floats_->reduce_columns(op_, values, stride, rows, columns, extremes);
    } else {
      std::fill_n(sums, columns, 0);
      float partial[most_columns];
      for (Index first = 0; first < rows; first += most_float_rows) {
        floats_->reduce_columns(op_, values + first * stride, stride,
                                std::min(most_float_rows, rows - first), columns, partial);
        for (Index i = 0; i < columns; ++i) sums[i] += partial[i];
      }
    }
  }

  FoldRoutines routines_;
  const RowRoutines* floats_ = nullptr;
  ReduceOp op_;
  bool gives_index_, last_;
};

// The columns that are reduced together. Memory streams faster in long rows, and short ones give a
// small input more tiles.
Index group_width(const ReduceProblem& problem) {
  const auto bytes = static_cast<Index>(size_of(problem.dtype));
  const bool large = problem.outer * problem.length * problem.inner * bytes >= 4 * tile_bytes;
  return std::min(problem.inner, large ? most_columns * 4 / std::max<Index>(bytes, 4) : 256);
}

class ReduceKernel final : public TiledKernel {
 public:
  ReduceKernel(const ReduceProblem& problem, std::size_t workers)
      : problem_(problem),
        reducer_(problem, problem.dtype),
        merger_(problem, reducer_.total_type()),
        narrow_(find_cast_loop(reducer_.total_type(), problem.dtype)),
        width_(group_width(problem)),
        groups_(divide_up(problem.inner, width_)) {
    const Index row_work =
        width_ * std::max<Index>(size_of(problem.dtype), 2) * (reducer_.gives_index() ? 2 : 1);
    // A piece is long enough that its totals are small beside its input.
    pieces_ = std::max<Index>(
        1, std::min(divide_up(problem.length * row_work, piece_bytes), problem.length / 128));
    const Index work = (problem.length / pieces_ + 8) * row_work + 64;
    if (pieces_ == 1 && groups_ == 1)
      batch_ = std::clamp<Index>(piece_bytes / 2 / work, 1, most_columns / width_);
    tiles_ = count_tiles(items(), batch_ * work, tile_bytes, workers);
    merge_tiles_ = count_tiles(merge_items(), pieces_ * std::min(width_, merged_columns) * 16,
                               tile_bytes, workers);
    if (problem.op == ReduceOp::mean) {
      divide_ = find_scalar_loop(ScalarOp::divide, reducer_.total_type());
      std::array<Index, max_lanes> lengths;
      lengths.fill(problem.length);
      const LoopInput given{lengths.data()};
      find_cast_loop(DType::i64, reducer_.total_type())(&given, divisors_.data(), max_lanes);
    }
  }

  std::string_view name() const override { return "reduce"; }
  std::size_t phase_count() const override { return pieces_ > 1 ? 2 : 1; }
  std::size_t tile_count(std::size_t phase) const override {
    return phase == 0 ? tiles_ : merge_tiles_;
  }
  // The totals of the pieces, as [outer, piece, inner], and behind them their rows.
  std::size_t workspace_bytes() const override {
    return pieces_ > 1 ? partials() * sizeof(Index) * (reducer_.gives_index() ? 2 : 1) : 0;
  }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    const Range range = phase == 0
                            ? even_part(items(), tiles_, static_cast<Index>(tile))
                            : even_part(merge_items(), merge_tiles_, static_cast<Index>(tile));
    for (Index item = range.first; item < range.end(); ++item) {
      if (phase == 1) {
        merge(item, operands);
      } else if (pieces_ > 1) {
        reduce_piece(item, operands);
      } else {
        reduce_batch(item, operands);
      }
    }
  }

 private:
  // Numbered by outer index, piece and group of columns, which is the order of memory.
  Index items() const { return divide_up(problem_.outer, batch_) * pieces_ * groups_; }
  Index merge_groups() const { return divide_up(problem_.inner, merged_columns); }
  Index merge_items() const { return problem_.outer * merge_groups(); }
  Index partials() const { return problem_.outer * pieces_ * problem_.inner; }

  FoldBlock block_of(Index outer, Range rows, Range columns, void* const* operands) const {
    const Index offset = (outer * problem_.length + rows.first) * problem_.inner + columns.first;
    return {element_at(operands[ReduceProblem::input], offset, problem_.dtype), problem_.inner,
            rows.count, columns.count};
  }

  Totals partials_at(Index offset, void* const* operands) const {
    void* const workspace = operands[ReduceProblem::workspace];
    return {
        element_at(workspace, offset, reducer_.total_type()),
        reducer_.gives_index() ? static_cast<Index*>(workspace) + partials() + offset : nullptr};
  }

  void reduce_batch(Index item, void* const* operands) const {
    const Index length = problem_.length;
    const Range outers = fixed_part(problem_.outer, batch_, item / groups_);
    const Range columns = fixed_part(problem_.inner, width_, item % groups_);
    TotalsBuffer totals;
    if (problem_.inner == 1 && length <= longest_transposed_line && problem_.outer >= max_lanes) {
      const auto bytes = static_cast<Index>(size_of(problem_.dtype));
      void* const turned = scratch_bytes(Scratch::block, length * batch_ * bytes);
      copier_.copy(block_of(outers.first, {}, {}, operands).data, {1, length}, turned, {batch_, 1},
                   length, outers.count, bytes);
      reducer_.reduce({turned, batch_, length, outers.count}, totals.at(0, reducer_.total_type()));
    } else {
      for (Index i = 0; i < outers.count; ++i) {
        reducer_.reduce(block_of(outers.first + i, {0, length}, columns, operands),
                        totals.at(i * columns.count, reducer_.total_type()));
      }
    }
    store(totals, {outers.first * problem_.inner + columns.first, outers.count * columns.count},
          operands);
  }

  void reduce_piece(Index item, void* const* operands) const {
    const Index line = item / groups_;
    const Range rows = even_part(problem_.length, pieces_, line % pieces_);
    const Range columns = fixed_part(problem_.inner, width_, item % groups_);
    const Totals totals = partials_at(line * problem_.inner + columns.first, operands);
    reducer_.reduce(block_of(line / pieces_, rows, columns, operands), totals);
    for (Index i = 0; totals.rows != nullptr && i < columns.count; ++i)
      totals.rows[i] += rows.first;
  }

  void merge(Index item, void* const* operands) const {
    const Index outer = item / merge_groups(), inner = problem_.inner;
    const Range columns = fixed_part(inner, merged_columns, item % merge_groups());
    const Totals parts = partials_at(outer * pieces_ * inner + columns.first, operands);
    TotalsBuffer totals;
    merger_.reduce({parts.values, inner, pieces_, columns.count}, {totals.values, totals.rows});
    for (Index i = 0; parts.rows != nullptr && i < columns.count; ++i)
      totals.rows[i] = parts.rows[totals.rows[i] * inner + i];
    store(totals, {outer * inner + columns.first, columns.count}, operands);
  }

  void store(TotalsBuffer& totals, Range places, void* const* operands) const {
    void* const output = operands[ReduceProblem::output];
    if (reducer_.gives_index()) {
      std::copy_n(totals.rows, places.count, static_cast<Index*>(output) + places.first);
      return;
    }
    const LoopInput inputs[] = {{totals.values}, {divisors_.data(), 0}};
    if (divide_ != nullptr) divide_(inputs, totals.values, places.count);
    narrow_(inputs, element_at(output, places.first, problem_.dtype), places.count);
  }

  ReduceProblem problem_;
  BlockReducer reducer_, merger_;
  BlockCopier copier_;
  ElementLoop narrow_, divide_ = nullptr;
  alignas(double) std::array<std::byte, max_lanes * sizeof(double)> divisors_{};
  // An item has one piece of a group of columns, or all the rows of a batch of outer indices.
  Index width_, groups_, pieces_ = 1, batch_ = 1, tiles_ = 1, merge_tiles_ = 1;
};

}  // namespace

KernelPointer make_kernel(const ReduceProblem& problem, std::size_t workers) {
  return std::make_unique<ReduceKernel>(problem, workers);
}

}  // namespace headrace::kernels::cpu
