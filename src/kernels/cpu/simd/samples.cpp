#include "kernels/cpu/simd/samples.hpp"

#include "base/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/samples.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/narrow-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int most_axis_taps = 4;

HWY_INLINE Vector brought_inside(const SampleProblem& problem, Vector point, Index size) {
  const auto last = static_cast<float>(size - 1);
  const float margin = problem.corners_aligned ? 0 : 0.5F, length = last + 2 * margin;
  if (problem.reflects && length != 0) {
    const Vector moved = point + splat(margin), period = splat(2 * length);
    const Vector phase = hn::NegMulAdd(hn::Floor(moved / period), period, moved);
    point = splat(length) - hn::Abs(phase - splat(length)) - splat(margin);
  }
  return at_most(at_least(point, zero()), splat(last));
}

// Keys's cubic convolution with a = -0.75, at a distance up to 1, and from 1 to 2.
HWY_INLINE Vector near_weight(Vector x) {
  return (x * splat(1.25F) - splat(2.25F)) * x * x + splat(1);
}
HWY_INLINE Vector far_weight(Vector x) {
  return ((x - splat(5)) * x + splat(8)) * x * splat(-0.75F) + splat(3);
}

// Sets the weights of the point's taps on one axis, and gives the place of the first.
HWY_INLINE Vector weigh_taps(Index taps, Vector point, Vector (&weights)[most_axis_taps]) {
  const Vector one = splat(1), low = hn::Floor(point), part = point - low;
  if (taps == 1) {
    weights[0] = one;
    return hn::Round(point);
  }
  if (taps == 2) {
    weights[0] = one - part;
    weights[1] = part;
    return low;
  }
  weights[0] = far_weight(part + one);
  weights[1] = near_weight(part);
  weights[2] = near_weight(one - part);
  weights[3] = far_weight(splat(2) - part);
  return low - one;
}

// Replaces each of the first `count` taps of a vector of points by one for each tap on the next
// axis.
HWY_INLINE void spread_taps(const SampleProblem& problem, Index size, Vector point, Index count,
                            const SampleTaps& taps, Index at) {
  // A cubic's taps are each brought inside instead.
  if (!problem.zero_outside && problem.taps != most_axis_taps)
    point = brought_inside(problem, point, size);
  Vector weights[most_axis_taps] = {};
  const Vector first = weigh_taps(problem.taps, point, weights);
  // From the last, since the new taps of an old one lie at or behind it.
  for (Index tap = problem.taps - 1; tap >= 0; --tap) {
    const Vector place = first + splat(static_cast<float>(tap));
    const Vector kept = brought_inside(problem, place, size);
    const Words whole = hn::ConvertTo(Integers(), hn::IfThenZeroElse(hn::IsNaN(kept), kept));
    const auto is_outside = hn::RebindMask(Integers(), hn::Not(kept == place));
    const Words mark = problem.zero_outside ? hn::IfThenElseZero(is_outside, word(-1)) : word(0);
    for (Index old = 0; old < count; ++old) {
      const Index from = old * taps.stride + at, to = from + tap * count * taps.stride;
      const Words before = load_words(taps.pixels + from);
      const Words pixel = hn::Max(before, word(0)) * word(static_cast<int>(size)) + whole;
      store_words(hn::IfThenElse(hn::Min(before, mark) < word(0), word(-1), pixel),
                  taps.pixels + to);
      store(load(taps.weights + from) * weights[tap], taps.weights + to);
    }
  }
}

HWY_FLATTEN void locate(const SampleProblem& problem,
                        const SampleRoutines::Coordinates& coordinates, const SampleTaps& taps) {
  for (Index at = 0; at < taps.points; at += lanes) {
    store_words(word(0), taps.pixels + at);
    store(splat(1), taps.weights + at);
    Index count = 1;
    for (std::size_t axis = 0; axis < problem.sizes.size(); ++axis, count *= problem.taps) {
      const float* const points = coordinates[axis] + at;
      const Index left = taps.points - at;
      spread_taps(problem, problem.sizes[axis],
                  left >= lanes ? load(points) : Part{left}.load(points), count, taps, at);
    }
  }
}

HWY_FLATTEN void gather(const SampleTaps& given, const float* channel, std::int32_t step,
                        float* output) {
  const SampleTaps taps = given;  // A copy, which vector stores cannot change.
  for_each_vector(taps.points, [&](Index at, auto access) HWY_ATTR {
    Vector sum = zero();
    for (Index entry = at; entry < taps.taps * taps.stride; entry += taps.stride) {
      const Words pixel = load_words(taps.pixels + entry);
      const Vector value = hn::GatherIndex(Floats(), channel, hn::Max(pixel, word(0)) * word(step));
      sum = hn::IfThenElse(hn::RebindMask(Floats(), pixel < word(0)), sum,
                           hn::MulAdd(value, load(taps.weights + entry), sum));
    }
    access.store(sum, output + at);
  });
}

const SampleRoutines* table() {
  static constexpr SampleRoutines routines{.locate = locate, .gather = gather};
  return &routines;
}

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(table);
const SampleRoutines& sample_routines() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace headrace::kernels::cpu
#endif
