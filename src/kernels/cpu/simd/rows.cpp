// The inner loops of reductions, softmax and normalisation.

#include <algorithm>
#include <cmath>

#include "base/simd_targets.hpp"
#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/tiling.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

// The rounding error of a sum grows with the terms that one lane adds in turn, so after this many
// the partial sum moves to a second level.
constexpr Index terms_per_lane = 64;

// Combines `term(index, access)` over an array, in four chains to hide the latency of `combine`.
template <class Term, class Combine>
HWY_INLINE Vector fold(Range range, Vector identity, const Term& term, const Combine& combine) {
  Vector a = identity, b = identity, c = identity, d = identity;
  Index i = range.first;
  for (; i + 4 * lanes <= range.end(); i += 4 * lanes) {
    a = combine(a, term(i, Whole{}));
    b = combine(b, term(i + lanes, Whole{}));
    c = combine(c, term(i + 2 * lanes, Whole{}));
    d = combine(d, term(i + 3 * lanes, Whole{}));
  }
  for_each_vector(range.end() - i, [&](Index rest, auto access) HWY_ATTR {
    a = combine(a, access.keep(term(i + rest, access), identity));
  });
  return combine(combine(a, b), combine(c, d));
}

template <class Term>
HWY_INLINE double sum_terms(Index length, const Term& term) {
  constexpr Index block = 4 * lanes * terms_per_lane;
  double total = 0;
  for (Index first = 0; first < length; first += block) {
    total += sum_of_lanes(fold({first, std::min(block, length - first)}, zero(), term,
                               [](Vector a, Vector b) HWY_ATTR { return a + b; }));
  }
  return total;
}

// A NaN may or may not come through. In a softmax it makes the sum NaN either way.
template <class Term>
HWY_INLINE float largest_term(Index length, const Term& term) {
  const Vector largest = fold({0, length}, splat(-infinity), term,
                              [](Vector a, Vector b) HWY_ATTR { return hn::Max(a, b); });
  return max_of_lanes(largest);
}

HWY_FLATTEN double reduce_row(ReduceOp op, const float* row, Index length) {
  if (op == ReduceOp::sum) {
    return sum_terms(length, [&](Index i, auto access) HWY_ATTR { return access.load(row + i); });
  }
  const float sign = op == ReduceOp::max ? 1 : -1;
  const Vector largest = fold(
      {0, length}, splat(-infinity),
      [&](Index i, auto access) HWY_ATTR { return access.load(row + i) * splat(sign); },
      [](Vector a, Vector b) HWY_ATTR { return maximum(a, b); });
  if (!hn::AllFalse(Floats(), hn::IsNaN(largest))) return std::numeric_limits<double>::quiet_NaN();
  return sign * max_of_lanes(largest);
}

template <class Combine>
HWY_INLINE void fold_columns(const float* input, Index stride, Index rows, Index columns,
                             float identity, float* results, const Combine& combine) {
  // Rows whose distance is a power of two share a set of the cache, which has at least 8 lines.
  constexpr Index rows_per_pass = 6;
  std::fill_n(results, columns, identity);
  for (Index first = 0; first < rows; first += rows_per_pass) {
    const Index end = std::min(rows, first + rows_per_pass);
    for_each_vector(columns, [&](Index column, auto access) HWY_ATTR {
      Vector value = splat(identity);
      for (Index row = first; row < end; ++row) {
        value = combine(value, access.load(input + row * stride + column));
      }
      access.store(combine(value, access.load(results + column)), results + column);
    });
  }
}

HWY_FLATTEN void reduce_columns(ReduceOp op, const float* input, Index stride, Index rows,
                                Index columns, float* results) {
  if (op == ReduceOp::sum) {
    fold_columns(input, stride, rows, columns, 0, results,
                 [](Vector a, Vector b) HWY_ATTR { return a + b; });
  } else if (op == ReduceOp::max) {
    fold_columns(input, stride, rows, columns, -infinity, results,
                 [](Vector a, Vector b) HWY_ATTR { return maximum(a, b); });
  } else {
    fold_columns(input, stride, rows, columns, infinity, results,
                 [](Vector a, Vector b) HWY_ATTR { return minimum(a, b); });
  }
}

HWY_FLATTEN void scale_row(const float* input, Index length, float factor, float* output) {
  for_each_vector(length, [&](Index i, auto access) HWY_ATTR {
    access.store(access.load(input + i) * splat(factor), output + i);
  });
}

HWY_NOINLINE HWY_FLATTEN void exponentiate(const float* input, Index length, float shift,
                                           float* output) {
  map_vectors(
      length, [&](Index i, auto access) HWY_ATTR { return access.load(input + i) - splat(shift); },
      [](Vector value) HWY_ATTR { return exp_nonpositive(value); }, output);
}

HWY_FLATTEN void softmax_row(const float* input, Index length, bool take_log, float* output) {
  const float max =
      largest_term(length, [&](Index i, auto access) HWY_ATTR { return access.load(input + i); });
  exponentiate(input, length, max, output);
  const double sum = reduce_row(ReduceOp::sum, output, length);
  if (!take_log) return scale_row(output, length, static_cast<float>(1 / sum), output);
  auto log_sum = static_cast<float>(std::log(sum));
  // The largest term is 1. Where it nearly is the sum, adding the others to it has lost their
  // digits.
  if (sum < 1.125) {
    *std::max_element(output, output + length) = 0;
    log_sum = static_cast<float>(std::log1p(reduce_row(ReduceOp::sum, output, length)));
  }
  for_each_vector(length, [&](Index i, auto access) HWY_ATTR {
    access.store(access.load(input + i) - splat(max) - splat(log_sum), output + i);
  });
}

template <class Access>
HWY_INLINE void add_terms(const SoftmaxColumns& lines, Index column, Access access, Vector max,
                          Vector& sum, Vector& small) {
  const auto [input, output, stride, rows, columns, take_log] = lines;
  for (Index first = 0; first < rows; first += terms_per_lane) {
    Vector partial = zero(), partial_small = zero();
    for (Index row = first; row < std::min(rows, first + terms_per_lane); ++row) {
      const Vector shifted = access.load(input + row * stride + column) - max;
      const Vector value = exp_nonpositive(shifted);
      access.store(take_log ? shifted : value, output + row * stride + column);
      partial += value;
      partial_small += hn::IfThenElseZero(shifted < zero(), value);
    }
    sum += partial;
    small += partial_small;
  }
}

template <class Access>
HWY_INLINE void scale_terms(const SoftmaxColumns& lines, Index column, Access access, Vector factor,
                            Vector offset) {
  const Index stride = lines.stride, rows = lines.rows;
  float* const to = lines.output + column;
  for (Index row = 0; row < rows; ++row)
    access.store(hn::MulSub(access.load(to + row * stride), factor, offset), to + row * stride);
}

HWY_FLATTEN void softmax_columns(const SoftmaxColumns& lines) {
  for_each_vector(lines.columns, [&](Index column, auto access) HWY_ATTR {
    Vector max = splat(-infinity), sum = zero(), small = zero();
    for (Index row = 0; row < lines.rows; ++row)
      max = hn::Max(max, access.load(lines.input + row * lines.stride + column));
    add_terms(lines, column, access, max, sum, small);
    if (!lines.log) return scale_terms(lines, column, access, splat(1) / sum, zero());
    // The largest term is 1. Where it nearly is the sum, the others lost digits beside it.
    const auto nearly_one = sum < splat(1.5F);
    sum = hn::IfThenElse(nearly_one, splat(1) + small, sum);
    const Vector lost = hn::IfThenElseZero(nearly_one, small - (sum - splat(1)));
    scale_terms(lines, column, access, splat(1), log(sum) + lost / sum);
  });
}

HWY_FLATTEN void softmax_terms(const SoftmaxColumns& lines, const float* max, float* sums,
                               float* small_sums) {
  for_each_vector(lines.columns, [&](Index column, auto access) HWY_ATTR {
    Vector sum = zero(), small = zero();
    add_terms(lines, column, access, access.load(max + column), sum, small);
    access.store(sum, sums + column);
    access.store(small, small_sums + column);
  });
}

HWY_FLATTEN void finish_softmax(const SoftmaxColumns& lines, const float* factors,
                                const float* offsets) {
  for_each_vector(lines.columns, [&](Index column, auto access) HWY_ATTR {
    scale_terms(lines, column, access, access.load(factors + column),
                access.load(offsets + column));
  });
}

// Each step goes over all rows before the next begins. Within a row every step waits for the one
// before, but the processor can overlap the same step of neighbouring rows.
HWY_FLATTEN void continue_softmax(const ScoreBlock& piece, RunningSoftmax* states) {
  const ScoreBlock block = piece;  // A copy, which vector stores cannot change.
  for (Index row = 0; row < block.rows; ++row) {
    float* scores = block.scores + row * block.stride;
    const float* mask = block.mask ? block.mask + row * block.mask_stride : nullptr;
    Vector largest = splat(states[row].max);
    for_each_vector(block.length, [&](Index i, auto access) HWY_ATTR {
      Vector score = access.load(scores + i) * splat(block.scale);
      if (mask) score += access.load(mask + i);
      score = access.keep(score, splat(-infinity));  // Then the later steps need no tail.
      store(score, scores + i);
      largest = at_least(largest, score);
    });
    const float earlier = states[row].max;
    states[row].max = max_of_lanes(largest);
    states[row].factor = earlier == -infinity ? 0 : std::exp(earlier - states[row].max);
  }

  const Index padded = round_up(block.length, lanes);
  // While every key so far is masked, the weights must be 0 and not exp(-inf + inf).
  const auto shift = [&](Index row) { return states[row].max == -infinity ? 0 : states[row].max; };
  for (Index row = 0; row < block.rows; ++row) {
    float* scores = block.scores + row * block.stride;
    exponentiate(scores, padded, shift(row), scores);
  }
  for (Index row = 0; row < block.rows; ++row) {
    const float* scores = block.scores + row * block.stride;
    Vector sum = zero();
    for (Index i = 0; i < padded; i += lanes) sum += load(scores + i);
    states[row].sum = states[row].sum * states[row].factor + sum_of_lanes(sum);
  }
}

HWY_FLATTEN void rotate_row(const float* row, const float* cosines, const float* sines, Index count,
                            bool interleaved, float* output) {
  if (interleaved) {
    Index i = 0;
    for (; i + lanes <= count; i += lanes) {
      Vector a, b;
      hn::LoadInterleaved2(Floats(), row + 2 * i, a, b);
      const Vector cosine = hn::LoadU(Floats(), cosines + i), sine = hn::LoadU(Floats(), sines + i);
      hn::StoreInterleaved2(a * cosine - b * sine, a * sine + b * cosine, Floats(), output + 2 * i);
    }
    for (; i < count; ++i) {
      const float a = row[2 * i], b = row[2 * i + 1];
      output[2 * i] = a * cosines[i] - b * sines[i];
      output[2 * i + 1] = a * sines[i] + b * cosines[i];
    }
    return;
  }
  for_each_vector(count, [&](Index i, auto access) HWY_ATTR {
    const Vector a = access.load(row + i), b = access.load(row + count + i);
    const Vector cosine = access.load(cosines + i), sine = access.load(sines + i);
    access.store(a * cosine - b * sine, output + i);
    access.store(a * sine + b * cosine, output + count + i);
  });
}

HWY_FLATTEN void add_moments(const LayerNormProblem& problem, const float* input, Index count,
                             Moments& moments) {
  const Vector rough = splat(moments.rough_mean);
  const auto offset = [&](Index i, auto access) HWY_ATTR { return access.load(input + i) - rough; };
  if (problem.centred) moments.differences += sum_terms(count, offset);
  moments.squares += sum_terms(count, [&](Index i, auto access) HWY_ATTR {
    const Vector value = offset(i, access);
    return value * value;
  });
}

HWY_FLATTEN void finish_norm(const LayerNormProblem& problem, const Moments& moments,
                             const float* input, Index count, const float* scale, const float* bias,
                             float* output) {
  const double per_element = 1 / static_cast<double>(problem.length);
  const double correction = moments.differences * per_element;
  const double variance = std::max(moments.squares * per_element - correction * correction, 0.0);
  const Vector factor = splat(1 / std::sqrt(static_cast<float>(variance + problem.epsilon)));
  const Vector rough = splat(moments.rough_mean), shift = splat(static_cast<float>(correction));
  for_each_vector(count, [&](Index i, auto access) HWY_ATTR {
    Vector value = (access.load(input + i) - rough - shift) * factor;
    if (scale) value *= access.load(scale + i);
    if (bias) value += access.load(bias + i);
    access.store(value, output + i);
  });
}

HWY_FLATTEN void normalize_row(const LayerNormProblem& problem, const float* input,
                               const float* scale, const float* bias, float* output) {
  const Index length = problem.length;
  const double per_element = 1 / static_cast<double>(length);
  Moments moments{static_cast<float>(
      problem.centred ? reduce_row(ReduceOp::sum, input, length) * per_element : 0)};
  add_moments(problem, input, length, moments);
  finish_norm(problem, moments, input, length, scale, bias, output);
}

const RowRoutines* table() {
  static constexpr RowRoutines routines{.reduce_row = reduce_row,
                                        .reduce_columns = reduce_columns,
                                        .softmax_row = softmax_row,
                                        .softmax_columns = softmax_columns,
                                        .softmax_terms = softmax_terms,
                                        .finish_softmax = finish_softmax,
                                        .normalize_row = normalize_row,
                                        .add_moments = add_moments,
                                        .finish_norm = finish_norm,
                                        .continue_softmax = continue_softmax,
                                        .scale_row = scale_row,
                                        .rotate_row = rotate_row};
  return &routines;
}

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(table);
const RowRoutines& row_routines() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace headrace::kernels::cpu
#endif
