// Softmax and layer normalisation.

#include <cmath>
#include <limits>

#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

// Costs are in bytes of memory traffic that take as long. A row ends in sums across the lanes.
constexpr Index row_cost = 256;

void softmax_doubles(const double* input, Index stride, Index length, bool log, double* output) {
  double max = -std::numeric_limits<double>::infinity();
  for (Index i = 0; i < length; ++i) max = std::max(max, input[i * stride]);
  double sum = 0,
         excess = 0;  // A compensated sum, so that the error does not grow with the length.
  for (Index i = 0; i < length; ++i) {
    output[i * stride] = std::exp(input[i * stride] - max);
    const double term = output[i * stride], next = sum + term;
    excess += (next - std::max(sum, term)) - std::min(sum, term);
    sum = next;
  }
  // The largest term is 1, and `excess` has the digits that the others lost beside it.
  const double log_sum = std::log1p(sum - 1 - excess);
  for (Index i = 0; i < length; ++i) {
    output[i * stride] =
        log ? input[i * stride] - max - log_sum : output[i * stride] / (sum - excess);
  }
}

void normalize_doubles(const LayerNormProblem& problem, const double* input, const double* scale,
                       const double* bias, double* output) {
  const Index length = problem.length;
  const auto count = static_cast<double>(length);
  double mean = 0, correction = 0, squares = 0;
  if (problem.centred) {
    for (Index i = 0; i < length; ++i) mean += input[i];
    mean /= count;
    for (Index i = 0; i < length; ++i) correction += input[i] - mean;
    correction /= count;
  }
  for (Index i = 0; i < length; ++i) {
    output[i] = input[i] - mean - correction;
    squares += output[i] * output[i];
  }
  const double factor = 1 / std::sqrt(squares / count + problem.epsilon);
  for (Index i = 0; i < length; ++i) {
    output[i] = output[i] * factor * (scale ? scale[i] : 1) + (bias ? bias[i] : 0);
  }
}

template <class T, class Routine>
KernelPointer make_layer_norm(const LayerNormProblem& problem, Routine normalize,
                              Index element_cost, std::size_t workers) {
  const Index work = problem.length * element_cost + row_cost;
  return make_loop(
      problem.centred ? "layer norm" : "rms norm", problem.rows,
      count_tiles(problem.rows, work, tile_bytes, workers), [=](Range rows, void* const* operands) {
        for (Index row = rows.first; row < rows.end(); ++row) {
          normalize(problem, static_cast<const T*>(operands[0]) + row * problem.length,
                    static_cast<const T*>(operands[1]), static_cast<const T*>(operands[2]),
                    static_cast<T*>(operands[3]) + row * problem.length);
        }
      });
}

}  // namespace

KernelPointer make_kernel(const SoftmaxProblem& problem, std::size_t workers) {
  const RowRoutines* routines = &row_routines();
  const bool doubles = problem.dtype == DType::f64;
  // An item is one row, or the columns that share a cache line.
  const Index width = doubles ? 1 : std::min(problem.inner, max_lanes);
  const Index groups = divide_up(problem.inner, width), items = problem.outer * groups;
  const Index work = problem.length * width * (doubles ? 128 : 12) + row_cost;
  return make_loop("softmax", items, count_tiles(items, work, tile_bytes, workers),
                   [=](Range range, void* const* operands) {
                     for (Index item = range.first; item < range.end(); ++item) {
                       const Range columns = fixed_part(problem.inner, width, item % groups);
                       const Index offset =
                           item / groups * problem.length * problem.inner + columns.first;
                       if (doubles) {
                         softmax_doubles(static_cast<const double*>(operands[0]) + offset,
                                         problem.inner, problem.length, problem.log,
                                         static_cast<double*>(operands[1]) + offset);
                         continue;
                       }
                       const float* input = static_cast<const float*>(operands[0]) + offset;
                       float* output = static_cast<float*>(operands[1]) + offset;
                       if (problem.inner == 1) {
                         routines->softmax_row(input, problem.length, problem.log, output);
                       } else {
                         routines->softmax_columns(input, problem.inner, problem.length,
                                                   columns.count, problem.log, output);
                       }
                     }
                   });
}

KernelPointer make_kernel(const LayerNormProblem& problem, std::size_t workers) {
  if (problem.dtype == DType::f64) {
    return make_layer_norm<double>(problem, normalize_doubles, 64, workers);
  }
  return make_layer_norm<float>(problem, row_routines().normalize_row, 8, workers);
}

}  // namespace headrace::kernels::cpu
