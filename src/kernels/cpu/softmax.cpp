// Softmax, in three passes along each line: the maximum, the sum of the terms, and the scaling. A
// line that is too long for a tile is resumable, and takes each pass a piece at a time.

#include <array>
#include <cmath>
#include <limits>

#include "kernels/cpu/copy.hpp"
#include "kernels/cpu/program.hpp"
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

  DoubleSoftmax(const SoftmaxProblem& problem, ElementLoop exp, Lines<double> line)
      : exp_(exp), line_(line), stride_(problem.inner), log_(problem.log) {}

  void run(int pass, Range piece) {
    const double* const input = line_.input;
    double* const output = line_.output;
    const Index first = piece.first * stride_, end = piece.end() * stride_;
    if (pass == 0) {
      double max = max_;
      for (Index i = first; i < end; i += stride_) max = std::max(max, input[i]);
      max_ = max;
    } else if (pass == 1) {
      for (Index done = 0; done < piece.count; done += most_terms)
        add_terms(piece.first + done, std::min(most_terms, piece.count - done));
    } else {
      // The largest term is 1, and `excess_` has the digits that the others lost beside it.
      const double log_sum = std::log1p(sum_ - 1 - excess_);
      const double max = max_, factor = 1 / (sum_ - excess_);
      for (Index i = first; i < end; i += stride_)
        output[i] = log_ ? input[i] - max - log_sum : output[i] * factor;
    }
  }

 private:
  static constexpr Index most_terms = 256;

  // A compensated sum, so that the error does not grow with the length.
  void add_terms(Index first, Index count) {
    double terms[most_terms];
    for (Index i = 0; i < count; ++i) terms[i] = line_.input[(first + i) * stride_] - max_;
    const LoopInput exponents{terms};
    exp_(&exponents, terms, count);
    double sum = sum_, excess = excess_;
    for (Index i = 0; i < count; ++i) {
      const double term = terms[i], next = sum + term;
      line_.output[(first + i) * stride_] = term;
      excess += (next - std::max(sum, term)) - std::min(sum, term);
      sum = next;
    }
    sum_ = sum;
    excess_ = excess;
  }

  ElementLoop exp_;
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

// Short rows are transposed, so that each has a lane and none ends in a sum of lanes.
KernelPointer make_short_softmax(const SoftmaxProblem& problem, std::size_t workers) {
  constexpr Index batch = 128;
  const Index length = problem.length, items = divide_up(problem.outer, batch);
  const auto run = [=, copier = BlockCopier(), routines = &row_routines()](Range range,
                                                                           void* const* operands) {
    auto* const turned = scratch<float>(Scratch::block, length * batch);
    for (Index item = range.first; item < range.end(); ++item) {
      const Range rows = fixed_part(problem.outer, batch, item);
      const Lines<float> lines(problem, 1, rows.first, operands);
      copier.copy(lines.input, {1, length}, turned, {batch, 1}, length, rows.count);
      routines->softmax_columns({turned, turned, batch, length, rows.count, problem.log});
      copier.copy(turned, {1, batch}, lines.output, {length, 1}, rows.count, length);
    }
  };
  return make_loop("softmax", items, count_tiles(items, 20 * length * batch, tile_bytes, workers),
                   run);
}

}  // namespace

KernelPointer make_kernel(const SoftmaxProblem& problem, std::size_t workers) {
  constexpr Index longest_short_row = 32;
  const bool doubles = problem.dtype == DType::f64;
  if (!doubles && problem.inner == 1 && problem.length <= longest_short_row &&
      problem.outer >= max_lanes) {
    return make_short_softmax(problem, workers);
  }
  const ElementLoop exp = doubles ? find_element_loop(ScalarOp::exp, DType::f64) : nullptr;
  const Index width = doubles ? 1 : std::min(problem.inner, max_lanes);
  const Index items = problem.outer * divide_up(problem.inner, width);
  // Lines that lie apart cost a cache line for each element, however few they are.
  const Index element_cost = doubles ? 128 : 12 * (problem.inner > width ? max_lanes : width);
  const Index work = problem.length * element_cost + line_cost;
  if (work > longest_whole_tile * tile_bytes) {
    const Index piece = round_up(2 * tile_bytes / element_cost, max_lanes);
    return make_resumable("softmax", items, [=](Index item, void* const* operands) {
      return doubles ? run_in_pieces(DoubleSoftmax(problem, exp, {problem, width, item, operands}),
                                     problem.length, piece)
                     : run_in_pieces(LongSoftmax(problem, {problem, width, item, operands}),
                                     problem.length, piece);
    });
  }
  const RowRoutines* routines = &row_routines();
  const auto run_whole = [=](Range range, void* const* operands) {
    for (Index item = range.first; item < range.end(); ++item) {
      if (doubles) {
        run_at_once(DoubleSoftmax(problem, exp, {problem, width, item, operands}), problem.length);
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
