// Layer normalisation, in passes along each row. A row that is too long for a tile is resumable,
// and takes each pass a piece at a time.

#include <array>
#include <cmath>

#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

template <class T>
struct NormRow {
  NormRow(const LayerNormProblem& problem, Index row, void* const* operands)
      : input(static_cast<const T*>(operands[LayerNormProblem::input]) + row * problem.length),
        scale(static_cast<const T*>(operands[LayerNormProblem::scale])),
        bias(static_cast<const T*>(operands[LayerNormProblem::bias])),
        output(static_cast<T*>(operands[LayerNormProblem::output]) + row * problem.length) {}

  const T *input, *scale, *bias;
  T* output;
};

class DoubleNorm {
 public:
  static constexpr int passes = 4;

  DoubleNorm(const LayerNormProblem& problem, NormRow<double> row) : problem_(problem), row_(row) {}

  void run(int pass, Range piece) {
    if (pass < 2 && !problem_.centred) return;
    const auto [input, scale, bias, output] = row_;
    const auto count = static_cast<double>(problem_.length);
    const double mean = sums_[0] / count, correction = sums_[1] / count;
    if (pass == 3) {
      const double factor = 1 / std::sqrt(sums_[2] / count + problem_.epsilon);
      for (Index i = piece.first; i < piece.end(); ++i) {
        output[i] =
            (input[i] - mean - correction) * factor * (scale ? scale[i] : 1) + (bias ? bias[i] : 0);
      }
      return;
    }
    double sum = 0;
    for (Index i = piece.first; i < piece.end(); ++i) {
      const double deviation = input[i] - mean - correction;
      sum += pass == 0 ? input[i] : pass == 1 ? input[i] - mean : deviation * deviation;
    }
    sums_[pass] += sum;
  }

 private:
  LayerNormProblem problem_;
  NormRow<double> row_;
  std::array<double, 3> sums_{};  // Of the elements, of what their mean leaves, and of the squares.
};

class LongNorm {
 public:
  static constexpr int passes = 3;

  LongNorm(const LayerNormProblem& problem, NormRow<float> row) : problem_(problem), row_(row) {}

  void run(int pass, Range piece) {
    const auto at = [&](auto* start) { return start ? start + piece.first : nullptr; };
    if (pass == 0 && problem_.centred) {
      sum_ += routines_->reduce_row(ReduceOp::sum, at(row_.input), piece.count);
      moments_.rough_mean = static_cast<float>(sum_ / static_cast<double>(problem_.length));
    } else if (pass == 1) {
      routines_->add_moments(problem_, at(row_.input), piece.count, moments_);
    } else if (pass == 2) {
      routines_->finish_norm(problem_, moments_, at(row_.input), piece.count, at(row_.scale),
                             at(row_.bias), at(row_.output));
    }
  }

 private:
  const RowRoutines* routines_ = &row_routines();
  LayerNormProblem problem_;
  NormRow<float> row_;
  double sum_ = 0;
  Moments moments_;
};

}  // namespace

KernelPointer make_kernel(const LayerNormProblem& problem, std::size_t workers) {
  const std::string_view name = problem.centred ? "layer norm" : "rms norm";
  const bool doubles = problem.dtype == DType::f64;
  const Index element_cost = doubles ? 64 : 8, work = problem.length * element_cost + line_cost;
  if (work > longest_whole_tile * tile_bytes) {
    const Index piece = 2 * tile_bytes / element_cost;
    return make_resumable(name, problem.rows, [=](Index row, void* const* operands) {
      return doubles ? run_in_pieces(DoubleNorm(problem, {problem, row, operands}), problem.length,
                                     piece)
                     : run_in_pieces(LongNorm(problem, {problem, row, operands}), problem.length,
                                     piece);
    });
  }
  const auto normalize_row = row_routines().normalize_row;
  const auto run_whole = [=](Range rows, void* const* operands) {
    for (Index row = rows.first; row < rows.end(); ++row) {
      if (doubles) {
        run_at_once(DoubleNorm(problem, {problem, row, operands}), problem.length);
      } else {
        const auto [input, scale, bias, output] = NormRow<float>(problem, row, operands);
        normalize_row(problem, input, scale, bias, output);
      }
    }
  };
  return make_loop_in_place(name, problem.rows,
                            count_tiles(problem.rows, work, tile_bytes, workers), run_whole);
}

}  // namespace headrace::kernels::cpu
