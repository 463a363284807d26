// Kernels whose outputs count along an axis: running sums, iota and the places of true elements.

#include <numeric>
#include <utility>

#include "base/fail.hpp"
#include "kernels/cpu/simd/folds.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

// Scalar loops take a few cycles an element, so this many fill a tile.
constexpr Index tile_elements = 32'768;

// A long axis is cut into pieces. The first phase then sums each piece, the second turns those sums
// into where each piece starts, and the last scans the pieces side by side. Integers are summed as
// unsigned, which wraps, and floats as doubles.
template <class T, class Sum = T>
class ScanKernel final : public TiledKernel {
 public:
  ScanKernel(const ScanProblem& problem, std::size_t workers)
      : problem_(problem),
        width_(std::min(problem.inner, FoldBlock::most_columns)),
        groups_(divide_up(problem.inner, width_)) {
    const Index work = problem.length * width_;
    pieces_ = std::max<Index>(1, divide_up(work, tile_elements));
    tiles_ = count_tiles(lines() * pieces_, work / pieces_ + 8, tile_elements, workers);
    start_tiles_ = count_tiles(lines(), pieces_ * width_, tile_elements, workers);
  }

  std::string_view name() const override { return "scan"; }
  std::size_t phase_count() const override { return pieces_ > 1 ? 3 : 1; }
  std::size_t tile_count(std::size_t phase) const override {
    return phase == 1 ? start_tiles_ : tiles_;
  }
  std::size_t workspace_bytes() const override {
    return pieces_ > 1 ? lines() * pieces_ * width_ * sizeof(Sum) : 0;
  }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    auto* starts = pieces_ > 1 ? static_cast<Sum*>(operands[ScanProblem::workspace]) : nullptr;
    if (phase == 1) {
      return find_starts(even_part(lines(), start_tiles_, static_cast<Index>(tile)), starts);
    }
    const bool last = phase + 1 == phase_count();
    const Range items = even_part(lines() * pieces_, tiles_, static_cast<Index>(tile));
    for (Index item = items.first; item < items.end(); ++item) {
      Sum* const start = starts ? starts + item * width_ : nullptr;
      const Piece piece = piece_of(item);
      const T* const input = static_cast<const T*>(operands[ScanProblem::input]) + piece.offset;
      if (last) {
        scan(piece, start, input, static_cast<T*>(operands[ScanProblem::output]) + piece.offset);
      } else {
        std::fill_n(start, width_, 0);
        add_up_({input, piece.stride, piece.rows, piece.columns}, start);
      }
    }
  }

 private:
  struct Piece {
    Index offset, stride;  // Of its first row, and from there to the next.
    Index rows, columns;
  };

  Index lines() const { return problem_.outer * groups_; }

  Piece piece_of(Index item) const {
    const Index line = item / pieces_, inner = problem_.inner;
    const Range steps = even_part(problem_.length, pieces_, item % pieces_);
    const Range columns = fixed_part(inner, width_, line % groups_);
    const Index row = problem_.reverse ? problem_.length - 1 - steps.first : steps.first;
    return {(line / groups_ * problem_.length + row) * inner + columns.first,
            problem_.reverse ? -inner : inner, steps.count, columns.count};
  }

  void find_starts(Range lines, Sum* starts) const {
    for (Index line = lines.first; line < lines.end(); ++line) {
      Sum totals[FoldBlock::most_columns];
      std::fill_n(totals, width_, 0);
      for (Index item = line * pieces_; item < (line + 1) * pieces_; ++item) {
        for (Index i = 0; i < width_; ++i)
          totals[i] += std::exchange(starts[item * width_ + i], Sum{totals[i]});
      }
    }
  }

  void scan(Piece piece, const Sum* start, const T* input, T* output) const {
    const bool exclusive = problem_.exclusive;
    const auto step = [=](Sum& sum, Index place) {
      const Sum before = sum;
      sum += input[place];
      output[place] = static_cast<T>(exclusive ? before : sum);
    };
    if (piece.columns == 1) {  // Its sum stays in a register.
      Sum sum = start ? *start : 0;
      for (Index row = 0; row < piece.rows; ++row) step(sum, row * piece.stride);
      return;
    }
    Sum sums[FoldBlock::most_columns];
    for (Index i = 0; i < piece.columns; ++i) sums[i] = start ? start[i] : 0;
    for (Index row = 0; row < piece.rows; ++row) {
      for (Index i = 0; i < piece.columns; ++i) step(sums[i], row * piece.stride + i);
    }
  }

  ScanProblem problem_;
  decltype(FoldRoutines::fold) add_up_ = fold_routines(ReduceOp::sum, problem_.dtype).fold;
  Index width_, groups_, pieces_ = 1, tiles_ = 1, start_tiles_ = 1;
};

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
      count_({input + piece.first, 1, piece.count}, starts + tile);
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
  decltype(FoldRoutines::fold) count_ = fold_routines(ReduceOp::mean, DType::u8).fold;
  decltype(FoldRoutines::collect) collect_ = fold_routines(ReduceOp::max, DType::u8).collect;
  Index size_, pieces_;
};

}  // namespace

KernelPointer make_kernel(const ScanProblem& problem, std::size_t workers) {
  switch (problem.dtype) {
    case DType::f32:
      return std::make_unique<ScanKernel<float, double>>(problem, workers);
    case DType::f64:
      return std::make_unique<ScanKernel<double>>(problem, workers);
    case DType::i32:
    case DType::u32:
      return std::make_unique<ScanKernel<std::uint32_t>>(problem, workers);
    case DType::i64:
    case DType::u64:
      return std::make_unique<ScanKernel<std::uint64_t>>(problem, workers);
    default:
      reject("a running sum is not defined for {}", to_string(problem.dtype));
  }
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
