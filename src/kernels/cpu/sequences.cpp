// Kernels whose outputs count along an axis: running sums, iota and the places of true elements.

#include <numeric>

#include "base/fail.hpp"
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
      : problem_(problem), groups_(divide_up(problem.inner, most_columns)) {
    const Index work = problem.length * std::min(problem.inner, most_columns);
    pieces_ = std::max<Index>(1, divide_up(work, tile_elements));
    tiles_ = count_tiles(lines() * pieces_, work / pieces_ + 8, tile_elements, workers);
    start_tiles_ = count_tiles(lines(), pieces_ * most_columns, tile_elements, workers);
  }

  std::string_view name() const override { return "scan"; }
  std::size_t phase_count() const override { return pieces_ > 1 ? 3 : 1; }
  std::size_t tile_count(std::size_t phase) const override {
    return phase == 1 ? start_tiles_ : tiles_;
  }
  std::size_t workspace_bytes() const override {
    return pieces_ > 1 ? lines() * pieces_ * sizeof(Sums) : 0;
  }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    auto* starts = pieces_ > 1 ? static_cast<Sums*>(operands[ScanProblem::workspace]) : nullptr;
    if (phase == 1) {
      return find_starts(even_part(lines(), start_tiles_, static_cast<Index>(tile)), starts);
    }
    const bool last = phase + 1 == phase_count();
    const Range items = even_part(lines() * pieces_, tiles_, static_cast<Index>(tile));
    for (Index item = items.first; item < items.end(); ++item) {
      Sums sums = last && starts ? starts[item] : Sums{};
      scan(item, static_cast<const T*>(operands[ScanProblem::input]),
           last ? static_cast<T*>(operands[ScanProblem::output]) : nullptr, sums);
      if (!last) starts[item] = sums;
    }
  }

 private:
  static constexpr Index most_columns = 16;
  using Sums = std::array<Sum, most_columns>;

  Index lines() const { return problem_.outer * groups_; }

  void find_starts(Range lines, Sums* starts) const {
    for (Index line = lines.first; line < lines.end(); ++line) {
      Sums total{};
      for (Index item = line * pieces_; item < (line + 1) * pieces_; ++item) {
        const Sums piece = starts[item];
        starts[item] = total;
        for (Index i = 0; i < most_columns; ++i) total[i] += piece[i];
      }
    }
  }

  void scan(Index item, const T* input, T* output, Sums& sums) const {
    const Index line = item / pieces_;
    const Range steps = even_part(problem_.length, pieces_, item % pieces_);
    const Range columns = fixed_part(problem_.inner, most_columns, line % groups_);
    const Index first_row = line / groups_ * problem_.length;
    for (Index step = steps.first; step < steps.end(); ++step) {
      const Index row = first_row + (problem_.reverse ? problem_.length - 1 - step : step);
      const Index offset = row * problem_.inner + columns.first;
      for (Index i = 0; i < columns.count; ++i) {
        const Sum before = sums[i];
        sums[i] += input[offset + i];
        if (output) output[offset + i] = static_cast<T>(problem_.exclusive ? before : sums[i]);
      }
    }
  }

  ScanProblem problem_;
  Index groups_, pieces_ = 1, tiles_ = 1, start_tiles_ = 1;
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
      starts[tile] = std::count(input + piece.first, input + piece.end(), true);
    } else {
      std::exclusive_scan(starts, starts + pieces_, starts, Index{0});
    }
  }

 private:
  void write(const bool* input, Range piece, Index found, Index* output) const {
    if (piece.count == 0) return;
    const Extents& shape = problem_.shape;
    const auto rank = static_cast<Index>(shape.size());
    auto* point = scratch<Index>(Scratch::cursor, rank);
    for (Index axis = rank, rest = piece.first; axis-- > 0; rest /= shape[axis]) {
      point[axis] = rest % shape[axis];
    }
    for (Index i = piece.first; i < piece.end() && found < problem_.count; ++i) {
      if (input[i]) {
        for (Index axis = 0; axis < rank; ++axis)
          output[axis * problem_.count + found] = point[axis];
        ++found;
      }
      for (Index axis = rank; axis-- > 0;) {
        if (++point[axis] < shape[axis]) break;
        point[axis] = 0;
      }
    }
  }

  NonZeroProblem problem_;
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
