// Kernels whose outputs count along an axis: running totals, iota and the places of true elements.

#include <numeric>

#include "base/fail.hpp"
#include "kernels/cpu/simd/folds.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

// Scalar loops take a few cycles an element, so this many fill a tile.
constexpr Index tile_elements = 32'768;

// A long axis is cut into pieces. If there are lines enough to share out, each piece is a phase and
// hands its totals to the next. If not, the first phase totals each piece, the second turns those
// totals into where each piece starts, and the last scans the pieces side by side.
class ScanKernel final : public TiledKernel {
 public:
  ScanKernel(const ScanProblem& problem, std::size_t workers)
      : problem_(problem),
        routines_(routines_for(problem.dtype)),
        merging_(routines_for(routines_.total_type)),
        width_(std::min(problem.inner, FoldBlock::most_columns)),
        groups_(divide_up(problem.inner, width_)) {
    if (!routines_.scan) reject("a running total is not defined for {}", to_string(problem.dtype));
    // Wide rows go a vector at a time.
    const Index work = problem.length * (width_ < 16 ? width_ : width_ / 2);
    pieces_ = std::max<Index>(1, divide_up(work, tile_elements));
    in_order_ = pieces_ == 1 || lines() >= 8 || problem.inner >= FoldBlock::most_columns;
    tiles_ = count_tiles(in_order_ ? lines() : lines() * pieces_, work / pieces_ + 32,
                         tile_elements, workers);
    start_tiles_ =
        count_tiles(lines() * bands(), pieces_ * std::min(width_, band), tile_elements, workers);
  }

  std::string_view name() const override { return "scan"; }
  std::size_t phase_count() const override { return in_order_ ? pieces_ : 3; }
  std::size_t tile_count(std::size_t phase) const override {
    return !in_order_ && phase == 1 ? start_tiles_ : tiles_;
  }
  // The totals of each line. Or else those of [line, piece, column], and behind them the starts.
  std::size_t workspace_bytes() const override {
    if (pieces_ == 1) return 0;
    return in_order_ ? table_bytes() / pieces_ : 2 * table_bytes();
  }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    const Index per_line = in_order_ ? 1 : (phase == 1 ? bands() : pieces_);
    const Range items = even_part(lines() * per_line, static_cast<Index>(tile_count(phase)),
                                  static_cast<Index>(tile));
    for (Index item = items.first; item < items.end(); ++item) {
      if (in_order_) {
        continue_line(item, static_cast<Index>(phase), operands);
      } else if (phase == 1) {
        find_starts(item, operands);
      } else {
        const FoldBlock block = block_of(item / pieces_, item % pieces_, operands);
        std::byte* const totals = totals_at(item * width_, operands);
        phase == 0 ? routines_.fold(block, totals) : scan(block, totals + table_bytes(), operands);
      }
    }
  }

 private:
  // The columns whose starts are found together: few, since there may be thousands of pieces.
  static constexpr Index band = 16;

  FoldRoutines routines_for(DType dtype) const {
    return fold_routines(problem_.multiplies ? ReduceOp::product : ReduceOp::sum, dtype);
  }
  Index lines() const { return problem_.outer * groups_; }
  Index bands() const { return divide_up(width_, band); }
  Range columns_of(Index line) const { return fixed_part(problem_.inner, width_, line % groups_); }
  std::size_t table_bytes() const {
    return lines() * pieces_ * width_ * size_of(routines_.total_type);
  }
  std::byte* totals_at(Index place, void* const* operands) const {
    return static_cast<std::byte*>(operands[ScanProblem::workspace]) +
           place * size_of(routines_.total_type);
  }

  void find_starts(Index item, void* const* operands) const {
    const Index line = item / bands();
    const Range columns = fixed_part(columns_of(line).count, band, item % bands());
    if (columns.count <= 0) return;
    std::byte* const totals = totals_at(line * pieces_ * width_ + columns.first, operands);
    alignas(double) std::byte running[band * sizeof(double)];
    merging_.fold({totals, width_, 0, columns.count}, running);
    merging_.scan({totals, width_, pieces_, columns.count}, running, true, totals + table_bytes());
  }

  FoldBlock block_of(Index line, Index piece, void* const* operands) const {
    const Index inner = problem_.inner;
    const Range steps = even_part(problem_.length, pieces_, piece), columns = columns_of(line);
    const Index row = problem_.reverse ? problem_.length - 1 - steps.first : steps.first;
    const Index offset = (line / groups_ * problem_.length + row) * inner + columns.first;
    return {static_cast<const std::byte*>(operands[ScanProblem::input]) +
                offset * size_of(problem_.dtype),
            problem_.reverse ? -inner : inner, steps.count, columns.count};
  }

  void scan(const FoldBlock& block, void* totals, void* const* operands) const {
    const std::ptrdiff_t offset = static_cast<const std::byte*>(block.data) -
                                  static_cast<const std::byte*>(operands[ScanProblem::input]);
    routines_.scan(block, totals, problem_.exclusive,
                   static_cast<std::byte*>(operands[ScanProblem::output]) + offset);
  }

  void continue_line(Index line, Index piece, void* const* operands) const {
    const FoldBlock block = block_of(line, piece, operands);
    alignas(double) std::byte own[FoldBlock::most_columns * sizeof(double)];
    std::byte* const totals = pieces_ == 1 ? own : totals_at(line * width_, operands);
    if (piece == 0) routines_.fold({block.data, block.stride, 0, block.columns}, totals);
    scan(block, totals, operands);
  }

  ScanProblem problem_;
  FoldRoutines routines_, merging_;
  Index width_, groups_, pieces_ = 1, tiles_ = 1, start_tiles_ = 1;
  bool in_order_ = true;
};

// Any byte but 0 is true. The fixed count lets the compiler use vectors.
Index count_set(const std::uint8_t* flags, Index count) {
  constexpr Index block = 128;
  Index set = 0;
  for (; count >= block; count -= block, flags += block) {
    std::uint8_t in_block = 0;
    for (Index each = 0; each < block; ++each) in_block += flags[each] != 0 ? 1 : 0;
    set += in_block;
  }
  return set + count - std::count(flags, flags + count, 0);
}

// With several pieces, two phases first find how many true elements come before each.
class NonZeroKernel final : public TiledKernel {
 public:
  explicit NonZeroKernel(const NonZeroProblem& problem)
      : problem_(problem),
        size_(product(problem.shape)),
        pieces_(std::max<Index>(1, divide_up(size_, tile_elements / 2))) {}

  std::string_view name() const override { return "nonzero"; }
  std::size_t phase_count() const override { return pieces_ > 1 ? 3 : 1; }
  std::size_t tile_count(std::size_t phase) const override { return phase == 1 ? 1 : pieces_; }
  std::size_t workspace_bytes() const override { return pieces_ > 1 ? pieces_ * sizeof(Index) : 0; }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    const auto* input = static_cast<const bool*>(operands[NonZeroProblem::input]);
    auto* starts = pieces_ > 1 ? static_cast<Index*>(operands[NonZeroProblem::workspace]) : nullptr;
    const Range piece = even_part(size_, pieces_, static_cast<Index>(tile));
    if (phase + 1 == phase_count()) {
      write(input, piece, starts ? starts[tile] : 0,
            static_cast<Index*>(operands[NonZeroProblem::output]));
    } else if (phase == 0) {
      starts[tile] =
          count_set(static_cast<const std::uint8_t*>(operands[NonZeroProblem::input]) + piece.first,
                    piece.count);
    } else {
      std::exclusive_scan(starts, starts + pieces_, starts, Index{0});
    }
  }

 private:
  void write(const bool* input, Range piece, Index found, Index* output) const {
    const Extents& shape = problem_.shape;
    if (piece.count == 0 || shape.empty()) return;
    constexpr std::uint8_t set = 1;
    auto* const places = scratch<std::uint32_t>(Scratch::block, piece.count);
    const Index count =
        std::min(collect_(input + piece.first, piece.count, &set, places), problem_.count - found);
    if (count <= 0) return;
    // Along each axis, a coordinate stays the same over `span` elements.
    Index span = size_;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      span /= shape[axis];
      write_axis({places, static_cast<std::size_t>(count)}, piece.first, span, shape[axis],
                 output + static_cast<Index>(axis) * problem_.count + found);
    }
  }

  // The places rise, so a division is needed only when one leaves the stretch of the one before.
  static void write_axis(std::span<const std::uint32_t> places, Index first, Index span,
                         Index length, Index* coordinates) {
    const Index stretch = span == 1 ? length : span, slope = span == 1 ? 1 : 0;
    Index end = 0, base = 0;
    for (const std::uint32_t offset : places) {
      const Index place = first + offset;
      if (place >= end) {
        const Index number = quotient(place, stretch);
        end = (number + 1) * stretch;
        base = span == 1 ? -number * stretch : number % length;
      }
      *coordinates++ = base + slope * place;
    }
  }

  NonZeroProblem problem_;
  decltype(FoldRoutines::collect) collect_ = fold_routines(ReduceOp::max, DType::u8).collect;
  Index size_, pieces_;
};

}  // namespace

KernelPointer make_kernel(const ScanProblem& problem, std::size_t workers) {
  return std::make_unique<ScanKernel>(problem, workers);
}

KernelPointer make_kernel(const IotaProblem& problem, std::size_t workers) {
  return make_loop("iota", problem.length, count_tiles(problem.length, 8, tile_bytes, workers),
                   [](Range range, void* const* operands) {
                     auto* output = static_cast<Index*>(operands[IotaProblem::output]);
                     std::iota(output + range.first, output + range.end(), range.first);
                   });
}

KernelPointer make_kernel(const NonZeroProblem& problem, std::size_t /*workers*/) {
  return std::make_unique<NonZeroKernel>(problem);
}

}  // namespace headrace::kernels::cpu
