// Reductions. A long axis is cut into pieces, whose partial results a second phase merges.

#include <cmath>
#include <limits>

#include "base/dispatch.hpp"
#include "base/fail.hpp"
#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

// Columns that are reduced together. Their partial results stay in the first-level cache.
constexpr Index most_columns = 256;
// Columns whose pieces are merged together: few, since there may be thousands of pieces.
constexpr Index merged_columns = 8;
// Rows that the vector routine adds in f32 before the sum moves to a double.
constexpr Index most_float_rows = 512;

// Sums and products are kept in the widest type of their kind. Integers wrap there as they would
// have in their own type, and a mean of narrow ones stays exact.
template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double,
                                std::conditional_t<std::is_signed_v<T>, Index, std::uint64_t>>;

template <class W>
struct Partial {
  W value;
  Index index;  // Of the extreme.
};

template <class W>
class Reduction {
 public:
  explicit Reduction(const ReduceProblem& problem)
      : op_(problem.op == ReduceOp::mean ? ReduceOp::sum : problem.op),
        largest_(op_ == ReduceOp::max || op_ == ReduceOp::arg_max),
        last_(problem.last_index) {}

  ReduceOp op() const { return op_; }

  template <class T>
  Partial<W> identity(Index first) const {
    using Limits = std::numeric_limits<T>;
    if (!traits_of(op_).finds_extreme) return {W{op_ == ReduceOp::product ? W{1} : W{0}}, 0};
    if constexpr (Limits::has_infinity) {
      return {largest_ ? -Limits::infinity() : Limits::infinity(), first};
    } else {
      return {largest_ ? Limits::lowest() : Limits::max(), first};
    }
  }

  // `next` stands for elements that come after those of `total`.
  void merge(Partial<W>& total, Partial<W> next) const {
    using Arithmetic = std::conditional_t<std::is_integral_v<W>, std::uint64_t, W>;
    const auto a = static_cast<Arithmetic>(total.value), b = static_cast<Arithmetic>(next.value);
    if (op_ == ReduceOp::sum) {
      total.value = static_cast<W>(a + b);
    } else if (op_ == ReduceOp::product) {
      total.value = static_cast<W>(a * b);
    } else if (last_ ? !beats(total.value, next.value) : beats(next.value, total.value)) {
      total = next;
    }
  }

 private:
  bool beats(W a, W b) const {
    return (largest_ ? a > b : a < b) || (std::isnan(a) && !std::isnan(b));
  }

  ReduceOp op_;
  bool largest_, last_;
};

// The part of a reduction that depends on the element type.
template <class W>
struct Reducer {
  // Reduces `rows` of the `columns` that start at element `offset` of the input.
  void (*accumulate)(const ReduceProblem& problem, const RowRoutines& routines, const void* input,
                     Index offset, Range rows, Index columns, Partial<W>* partials);
  void (*store)(const ReduceProblem& problem, const Partial<W>* partials, Index count, void* output,
                Index offset);
};

bool has_vector_form(const ReduceProblem& problem) {
  return problem.dtype == DType::f32 && problem.op != ReduceOp::product &&
         !traits_of(problem.op).gives_index &&
         (problem.inner == 1 ? problem.length : problem.inner) >= 4;
}

void accumulate_floats(const ReduceProblem& problem, const RowRoutines& routines, const void* input,
                       Index offset, Range rows, Index columns, Partial<double>* partials) {
  const Reduction<double> reduction(problem);
  const float* values = static_cast<const float*>(input) + offset;
  if (problem.inner == 1) {
    *partials = {routines.reduce_row(reduction.op(), values + rows.first, rows.count), 0};
    return;
  }
  std::fill_n(partials, columns, reduction.identity<float>(0));
  float results[most_columns];
  for (Index first = rows.first; first < rows.end(); first += most_float_rows) {
    routines.reduce_columns(reduction.op(), values + first * problem.inner, problem.inner,
                            std::min(most_float_rows, rows.end() - first), columns, results);
    for (Index i = 0; i < columns; ++i) reduction.merge(partials[i], {results[i], 0});
  }
}

template <class T>
void accumulate(const ReduceProblem& problem, const RowRoutines& /*routines*/, const void* input,
                Index offset, Range rows, Index columns, Partial<Wide<T>>* partials) {
  // Going down a few rows at a time keeps the total in a register and the rows in cache.
  constexpr Index rows_per_pass = 64;
  const Reduction<Wide<T>> reduction(problem);
  const T* values = static_cast<const T*>(input) + offset;
  std::fill_n(partials, columns, reduction.template identity<T>(rows.first));
  for (Index first = rows.first; first < rows.end(); first += rows_per_pass) {
    const Index end = std::min(rows.end(), first + rows_per_pass);
    for (Index column = 0; column < columns; ++column) {
      Partial<Wide<T>> total = reduction.template identity<T>(first);
      for (Index row = first; row < end; ++row) {
        reduction.merge(total, {values[row * problem.inner + column], row});
      }
      reduction.merge(partials[column], total);
    }
  }
}

template <class T>
void store(const ReduceProblem& problem, const Partial<Wide<T>>* partials, Index count,
           void* output, Index offset) {
  const bool divide =
      problem.op == ReduceOp::mean && (problem.length > 0 || !std::is_integral_v<T>);
  for (Index i = 0; i < count; ++i) {
    if (traits_of(problem.op).gives_index) {
      static_cast<Index*>(output)[offset + i] = partials[i].index;
    } else {
      const Wide<T> value = partials[i].value;
      static_cast<T*>(output)[offset + i] =
          static_cast<T>(divide ? value / static_cast<Wide<T>>(problem.length) : value);
    }
  }
}

template <class W>
class ReduceKernel final : public TiledKernel {
 public:
  ReduceKernel(const ReduceProblem& problem, Reducer<W> reducer, std::size_t workers)
      : problem_(problem), reducer_(reducer), groups_(divide_up(problem.inner, most_columns)) {
    const Index row_work =
        std::min(problem.inner, most_columns) * (has_vector_form(problem) ? 4 : 16);
    const Index work = tile_work(items() * problem.length * row_work, tile_bytes, workers);
    // A piece is long enough that its partial results are small beside its input.
    pieces_ = std::max<Index>(
        1, std::min(divide_up(problem.length * row_work, work), problem.length / 128));
    tiles_ = count_tiles(items() * pieces_, (problem.length / pieces_ + 8) * row_work + 64,
                         tile_bytes, workers);
    merge_tiles_ = count_tiles(
        merge_items(), pieces_ * std::min(problem.inner, merged_columns) * 32, tile_bytes, workers);
  }

  std::string_view name() const override { return "reduce"; }
  std::size_t phase_count() const override { return pieces_ > 1 ? 2 : 1; }
  std::size_t tile_count(std::size_t phase) const override {
    return phase == 0 ? tiles_ : merge_tiles_;
  }
  // The partial results, as [outer, piece, inner].
  std::size_t workspace_bytes() const override {
    return pieces_ > 1 ? problem_.outer * pieces_ * problem_.inner * sizeof(Partial<W>) : 0;
  }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    if (phase == 0) {
      reduce(even_part(items() * pieces_, tiles_, static_cast<Index>(tile)), operands);
    } else {
      merge(even_part(merge_items(), merge_tiles_, static_cast<Index>(tile)), operands);
    }
  }

 private:
  Index items() const { return problem_.outer * groups_; }
  Index merge_groups() const { return divide_up(problem_.inner, merged_columns); }
  Index merge_items() const { return problem_.outer * merge_groups(); }

  void reduce(Range range, void* const* operands) const {
    const Index inner = problem_.inner;
    Partial<W> local[most_columns];
    // Numbered by outer index, piece and group of columns, which is the order of memory.
    Index group = range.first % groups_, piece = range.first / groups_ % pieces_;
    Index outer = range.first / groups_ / pieces_;
    for (Index done = 0; done < range.count; ++done) {
      const Range columns = fixed_part(inner, most_columns, group);
      const Index offset = outer * problem_.length * inner + columns.first;
      if (pieces_ == 1) {
        reducer_.accumulate(problem_, *routines_, operands[ReduceProblem::input], offset,
                            {0, problem_.length}, columns.count, local);
        reducer_.store(problem_, local, columns.count, operands[ReduceProblem::output],
                       outer * inner + columns.first);
      } else {
        reducer_.accumulate(problem_, *routines_, operands[ReduceProblem::input], offset,
                            even_part(problem_.length, pieces_, piece), columns.count,
                            partials_of(outer, piece, operands) + columns.first);
      }
      if (++group < groups_) continue;
      group = 0;
      if (++piece < pieces_) continue;
      piece = 0;
      ++outer;
    }
  }

  void merge(Range range, void* const* operands) const {
    const Reduction<W> reduction(problem_);
    for (Index item = range.first; item < range.end(); ++item) {
      const Index outer = item / merge_groups();
      const Range columns = fixed_part(problem_.inner, merged_columns, item % merge_groups());
      Partial<W>* totals = partials_of(outer, 0, operands) + columns.first;
      for (Index piece = 1; piece < pieces_; ++piece) {
        const Partial<W>* next = partials_of(outer, piece, operands) + columns.first;
        for (Index i = 0; i < columns.count; ++i) reduction.merge(totals[i], next[i]);
      }
      reducer_.store(problem_, totals, columns.count, operands[ReduceProblem::output],
                     outer * problem_.inner + columns.first);
    }
  }

  Partial<W>* partials_of(Index outer, Index piece, void* const* operands) const {
    return static_cast<Partial<W>*>(operands[ReduceProblem::workspace]) +
           (outer * pieces_ + piece) * problem_.inner;
  }

  ReduceProblem problem_;
  Reducer<W> reducer_;
  const RowRoutines* routines_ = &row_routines();
  Index groups_, pieces_ = 1, tiles_ = 1, merge_tiles_ = 1;
};

}  // namespace

KernelPointer make_kernel(const ReduceProblem& problem, std::size_t workers) {
  if (has_vector_form(problem)) {
    return std::make_unique<ReduceKernel<double>>(
        problem, Reducer<double>{accumulate_floats, store<float>}, workers);
  }
  return dispatch(problem.dtype, [&]<class T>(std::type_identity<T>) -> KernelPointer {
    if constexpr (std::is_arithmetic_v<T>) {
      return std::make_unique<ReduceKernel<Wide<T>>>(
          problem, Reducer<Wide<T>>{accumulate<T>, store<T>}, workers);
    } else {
      reject("reduction is not defined for {}", to_string(problem.dtype));
    }
  });
}

}  // namespace headrace::kernels::cpu
