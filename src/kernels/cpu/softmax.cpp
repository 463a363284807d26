// Softmax, in three passes along each line: the maximum, the sum of the terms, and the scaling. A
// line that is too long for a tile is resumable, and takes each pass a piece at a time.

#include <array>
#include <cmath>
#include <limits>

#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

/// Neighbouring lines of a problem, which share their cache lines.
template <class T>
struct Lines {
  Lines(const SoftmaxProblem& problem, Index width, Index item, void* const* operands) {
    const Index groups = divide_up(problem.inner, width);
    const Range columns = fixed_part(problem.inner, width, item % groups);
    const Index offset = item / groups * problem.length * problem.inner + columns.first;
    input = static_cast<const T*>(operands[SoftmaxProblem::input]) + offset;
    output = static_cast<T*>(operands[SoftmaxProblem::output]) + offset;
    count = columns.count;
  }

  const T* input;
  T* output;
  Index count;
};

class DoubleSoftmax {
 public:
  static constexpr int passes = 3;

  DoubleSoftmax(const SoftmaxProblem& problem, Lines<double> line)
      : line_(line), stride_(problem.inner), log_(problem.log) {}

  void run(int pass, Range piece) {
    const double* const input = line_.input;
    double* const output = line_.output;
    const Index first = piece.first * stride_, end = piece.end() * stride_;
    if (pass == 0) {
      for (Index i = first; i < end; i += stride_) max_ = std::max(max_, input[i]);
    } else if (pass == 1) {
      for (Index i = first; i < end; i += stride_) add(output[i] = std::exp(input[i] - max_));
    } else {
      // The largest term is 1, and `excess_` has the digits that the others lost beside it.
      const double log_sum = std::log1p(sum_ - 1 - excess_);
      for (Index i = first; i < end; i += stride_)
        output[i] = log_ ? input[i] - max_ - log_sum : output[i] / (sum_ - excess_);
    }
  }

 private:
  // A compensated sum, so that the error does not grow with the length.
  void add(double term) {
    const double next = sum_ + term;
    excess_ += (next - std::max(sum_, term)) - std::min(sum_, term);
    sum_ = next;
  }

  Lines<double> line_;
  Index stride_;
  bool log_;
  double max_ = -std::numeric_limits<double>::infinity(), sum_ = 0, excess_ = 0;
};

// Each lane keeps its own totals. A dense line is spread over all the lanes, which then share them.
class LongSoftmax {
 public:
  static constexpr int passes = 3;

  LongSoftmax(const SoftmaxProblem& problem, Lines<float> lines)
      : lines_(lines), stride_(problem.inner), log_(problem.log) {
    max_.fill(-std::numeric_limits<float>::infinity());
  }

  void run(int pass, Range piece) {
    if (stride_ != 1) return run(pass, piece.first * stride_, stride_, piece.count, lines_.count);
    const Index rows = piece.count / max_lanes, rest = piece.count % max_lanes;
    run(pass, piece.first, max_lanes, rows, max_lanes);
    run(pass, piece.end() - rest, max_lanes, 1, rest);
    if (pass == 0) max_.fill(std::ranges::max(max_));
  }

 private:
  using Lanes = std::array<float, max_lanes>;

  void run(int pass, Index offset, Index stride, Index rows, Index columns) {
    const SoftmaxColumns block{
        lines_.input + offset, lines_.output + offset, stride, rows, columns, log_};
    Lanes a{}, b{};
    if (pass == 0) {
      routines_->reduce_columns(ReduceOp::max, block.input, stride, rows, columns, a.data());
      for (Index i = 0; i < columns; ++i) max_[i] = std::max(max_[i], a[i]);
    } else if (pass == 1) {
      routines_->softmax_terms(block, max_.data(), a.data(), b.data());
      for (Index i = 0; i < columns; ++i) {
        sum_[line_of(i)] += a[i];
        small_[line_of(i)] += b[i];
      }
    } else {
      for (Index i = 0; i < columns; ++i) {
        const double sum = sum_[line_of(i)];
        a[i] = log_ ? 1 : static_cast<float>(1 / sum);
        // The largest term is 1. Where it nearly is the sum, the others lost digits beside it.
        const double log_sum = sum < 1.5 ? std::log1p(small_[line_of(i)]) : std::log(sum);
        b[i] = log_ ? static_cast<float>(log_sum) : 0;
      }
      routines_->finish_softmax(block, a.data(), b.data());
    }
  }

  Index line_of(Index lane) const { return stride_ == 1 ? 0 : lane; }

  const RowRoutines* routines_ = &row_routines();
  Lines<float> lines_;
  Index stride_;
  bool log_;
  Lanes max_;
  std::array<double, max_lanes> sum_{}, small_{};
};

}  // namespace

KernelPointer make_kernel(const SoftmaxProblem& problem, std::size_t workers) {
  const bool doubles = problem.dtype == DType::f64;
  const Index width = doubles ? 1 : std::min(problem.inner, max_lanes);
  const Index items = problem.outer * divide_up(problem.inner, width);
  // Lines that lie apart cost a cache line for each element, however few they are.
  const Index element_cost = doubles ? 128 : 12 * (problem.inner > width ? max_lanes : width);
  const Index work = problem.length * element_cost + line_cost;
  if (work > longest_whole_tile * tile_bytes) {
    const Index piece = round_up(2 * tile_bytes / element_cost, max_lanes);
    return make_resumable("softmax", items, [=](Index item, void* const* operands) {
      return doubles ? run_in_pieces(DoubleSoftmax(problem, {problem, width, item, operands}),
                                     problem.length, piece)
                     : run_in_pieces(LongSoftmax(problem, {problem, width, item, operands}),
                                     problem.length, piece);
    });
  }
  const RowRoutines* routines = &row_routines();
  const auto run_whole = [=](Range range, void* const* operands) {
    for (Index item = range.first; item < range.end(); ++item) {
      if (doubles) {
        run_at_once(DoubleSoftmax(problem, {problem, width, item, operands}), problem.length);
        continue;
      }
      const Lines<float> lines(problem, width, item, operands);
      if (problem.inner == 1) {
        routines->softmax_row(lines.input, problem.length, problem.log, lines.output);
      } else {
        routines->softmax_columns(
            {lines.input, lines.output, problem.inner, problem.length, lines.count, problem.log});
      }
    }
  };
  return make_loop("softmax", items, count_tiles(items, work, tile_bytes, workers), run_whole);
}

}  // namespace headrace::kernels::cpu
