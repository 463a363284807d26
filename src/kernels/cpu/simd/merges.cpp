#include "kernels/cpu/simd/merges.hpp"

#include <algorithm>
#include <type_traits>

#include "base/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/merges.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/narrow-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

template <class Function>
HWY_INLINE void with_merge(Merge merge, const Function& function) {
  switch (merge) {
    case Merge::pick:
      return function(std::integral_constant<Merge, Merge::pick>());
    case Merge::weigh:
      return function(std::integral_constant<Merge, Merge::weigh>());
    case Merge::sum:
      return function(std::integral_constant<Merge, Merge::sum>());
    case Merge::max:
      return function(std::integral_constant<Merge, Merge::max>());
  }
}

template <class Access>
HWY_INLINE Vector read_values(const float* from, Access access) {
  return access.load(from);
}
template <class Access>
HWY_INLINE Vector read_values(const std::uint8_t* from, Access access) {
  return from_integer(load_words(from, access));
}

// Merges `read(tap, i)` into `values[i]`. Only `weigh` adds to what they hold.
template <Merge How, int Count, class Read, class Weight>
HWY_INLINE void merge_taps(Vector (&values)[Count], Index taps, const Read& read,
                           const Weight& weight) {
  if constexpr (How == Merge::weigh) {
    for (Index tap = 0; tap < taps; ++tap) {
      const Vector factor = weight(tap);
      HEADRACE_UNROLL
      for (int i = 0; i < Count; ++i) values[i] = hn::MulAdd(read(tap, i), factor, values[i]);
    }
  } else {
    HEADRACE_UNROLL
    for (int i = 0; i < Count; ++i) values[i] = read(0, i);
    for (Index tap = 1; How != Merge::pick && tap < taps; ++tap) {
      HEADRACE_UNROLL
      for (int i = 0; i < Count; ++i)
        values[i] = How == Merge::sum ? values[i] + read(tap, i) : maximum(values[i], read(tap, i));
    }
  }
}

template <Merge How, int Count, class Row, class Access>
HWY_INLINE void merge_vectors(const RowTaps& taps, const Row& row, Index at, Access access,
                              float* output) {
  Vector values[Count];
  HEADRACE_UNROLL
  for (Vector& value : values) value = splat(taps.offset);
  if (How == Merge::weigh && taps.addend) {
    HEADRACE_UNROLL
    for (int i = 0; i < Count; ++i) values[i] = access.load(taps.addend + at + i * lanes);
  }
  merge_taps<How>(
      values, taps.count,
      [&](Index tap, int i) HWY_ATTR { return read_values(row(tap) + at + i * lanes, access); },
      [&](Index tap) HWY_ATTR { return splat(taps.weights[tap]); });
  HEADRACE_UNROLL
  for (int i = 0; i < Count; ++i) {
    const bool divides = How == Merge::sum && taps.divisor != 1;
    access.store(divides ? values[i] / splat(taps.divisor) : values[i], output + at + i * lanes);
  }
}

// A masked store is slow on some processors, so the last vector overlaps the one before instead.
template <Merge How, class Row>
HWY_INLINE void merge_run(const RowTaps& taps, const Row& row, Index length, float* output) {
  if (length < lanes) return merge_vectors<How, 1>(taps, row, 0, Part{length}, output);
  Index at = 0;
  // It takes eight sums to hide the latency of multiply-adds.
  for (; How == Merge::weigh && at + 8 * lanes <= length; at += 8 * lanes)
    merge_vectors<How, 8>(taps, row, at, Whole{}, output);
  for (; at + 4 * lanes <= length; at += 4 * lanes)
    merge_vectors<How, 4>(taps, row, at, Whole{}, output);
  for (; at < length; at += lanes)
    merge_vectors<How, 1>(taps, row, std::min(at, length - lanes), Whole{}, output);
}

template <class T>
HWY_FLATTEN void rows_of(const RowTaps& given, Index length, float* output) {
  const RowTaps taps = given;  // A copy, which vector stores cannot change.
  with_merge(taps.merge, [&](auto how) HWY_ATTR {
    merge_run<how()>(
        taps, [&](Index tap) { return static_cast<const T*>(taps.rows[tap]); }, length, output);
  });
}

template <Merge How>
HWY_INLINE void merge_pixels(const LineTaps& taps, Index line) {
  float* const output = taps.outputs[line];
  for (Index pixel = 0; pixel * taps.pixel < taps.length; ++pixel) {
    RowTaps own{.count = taps.taps};
    if (How == Merge::weigh) own.weights = taps.factors + pixel * taps.taps;
    if (How == Merge::sum) own.divisor = taps.factors[pixel] * taps.line_divisors[line];
    const float* const first = taps.lines[line] + taps.starts[pixel];
    merge_run<How>(
        own, [&](Index tap) { return first + tap * taps.step; }, taps.pixel,
        output + pixel * taps.pixel);
  }
}

HWY_FLATTEN void pixels(const LineTaps& given) {
  const LineTaps taps = given;
  with_merge(taps.merge, [&](auto how) HWY_ATTR {
    for (Index line = 0; line < taps.line_count; ++line) merge_pixels<how()>(taps, line);
  });
}

// One vector of outputs in each of several lines, which share the loads from the tables. `Near`
// promises a reach of 1, and lines of at least a vector.
template <Merge How, int Lines, bool Near>
struct VectorOfLines {
  const LineTaps& taps;
  const float* const (&lines)[Lines];
  Index number;

  template <class Fetch>
  HWY_INLINE void merge(Vector (&values)[Lines], Index start, const Fetch& fetch) const {
    HEADRACE_UNROLL
    for (Vector& value : values) value = splat(-0.0F);
    merge_taps<How>(
        values, taps.taps,
        [&](Index tap, int i) HWY_ATTR { return fetch(lines[i] + (start + tap * taps.step)); },
        [&](Index tap)
            HWY_ATTR { return load(taps.factors + (number * taps.taps + tap) * lanes); });
  }

  // Weights belong to the outputs' lanes. Without them, the lanes are moved only once, at the end.
  HWY_INLINE void merge_shuffled(Vector (&values)[Lines], Index start, Words offsets) const {
    const auto indices = hn::IndicesFromVec(Floats(), hn::And(offsets, word(lanes - 1)));
    merge(values, start, [&](const float* from) HWY_ATTR {
      return How == Merge::weigh ? hn::TableLookupLanes(load(from), indices) : load(from);
    });
    if constexpr (How != Merge::weigh) {
      HEADRACE_UNROLL
      for (Vector& value : values) value = hn::TableLookupLanes(value, indices);
    }
  }

  HWY_INLINE void compute(Vector (&values)[Lines]) const {
    const Index start = taps.starts[number];
    const Words offsets = load_words(taps.offsets + number * lanes);
    if (!Near && taps.reach == 0) {
      return merge(values, start, [&](const float* from) HWY_ATTR {
        return hn::GatherIndex(Floats(), from, offsets);
      });
    }
    merge_shuffled(values, start, offsets);
    for (Index passed = lanes; !Near && passed < taps.reach * lanes; passed += lanes) {
      Vector further[Lines];
      merge_shuffled(further, start + passed, offsets);
      const auto done = hn::RebindMask(Floats(), offsets < word(static_cast<int>(passed)));
      HEADRACE_UNROLL
      for (int i = 0; i < Lines; ++i) values[i] = hn::IfThenElse(done, values[i], further[i]);
    }
  }
};

template <Merge How, int Lines, bool Near>
HWY_NOINLINE HWY_FLATTEN void merge_lines(const LineTaps& given, Index first) {
  const LineTaps taps = given;
  const float* lines[Lines];
  float* outputs[Lines];
  HEADRACE_UNROLL
  for (int i = 0; i < Lines; ++i) {
    lines[i] = taps.lines[first + i];
    outputs[i] = taps.outputs[first + i];
  }
  for (Index number = 0; number * lanes < taps.length; ++number) {
    Vector values[Lines];
    VectorOfLines<How, Lines, Near>{taps, lines, number}.compute(values);
    if constexpr (How == Merge::sum) {
      const Vector divisors = load(taps.factors + number * lanes);
      HEADRACE_UNROLL
      for (int i = 0; i < Lines; ++i) values[i] /= divisors * splat(taps.line_divisors[first + i]);
    }
    if (!Near && taps.length < lanes) {
      HEADRACE_UNROLL
      for (int i = 0; i < Lines; ++i) Part{taps.length}.store(values[i], outputs[i]);
    } else {
      const Index at = std::min(number * lanes, taps.length - lanes);
      HEADRACE_UNROLL
      for (int i = 0; i < Lines; ++i) store(values[i], outputs[i] + at);
    }
  }
}

HWY_FLATTEN void vectors(const LineTaps& taps) {
  const bool near = taps.reach == 1 && taps.length >= lanes;
  with_merge(taps.merge, [&](auto how) HWY_ATTR {
    const auto merge_four = near ? merge_lines<how(), 4, true> : merge_lines<how(), 4, false>;
    Index line = 0;
    for (; line + 4 <= taps.line_count; line += 4) merge_four(taps, line);
    for (; line < taps.line_count; ++line) merge_lines<how(), 1, false>(taps, line);
  });
}

HWY_FLATTEN void to_bytes(const float* from, Index count, std::uint8_t* to) {
  for_each_vector(count, [&](Index i, auto access) HWY_ATTR {
    const Vector bounded = at_most(at_least(access.load(from + i), zero()), splat(255));
    store_bytes(bits_of(bounded + splat(rounder)), to + i, access);
  });
}

void add_to(const float* from, Index count, float* sums) {
  if (count < lanes) {
    for (Index i = 0; i < count; ++i) sums[i] += from[i];
    return;
  }
  // The last vector may overlap the one before, so it is read before that one is written.
  const Index last = count - lanes;
  const Vector tail = load(sums + last) + load(from + last);
  for (Index i = 0; i < last; i += lanes) store(load(sums + i) + load(from + i), sums + i);
  store(tail, sums + last);
}

HWY_FLATTEN void offer_tap(const float* from, std::int32_t stride, Index count, std::int32_t tap,
                           float* maxima, std::int32_t* winners) {
  auto* const numbers = reinterpret_cast<float*>(winners);
  const auto offer = [&](Index i, auto access) HWY_ATTR {
    const Words steps = hn::Min(hn::Iota(Integers(), 0), word(static_cast<int>(access.count - 1)));
    const Vector value = stride == 1
                             ? access.load(from + i)
                             : hn::GatherIndex(Floats(), from + i * stride, steps * word(stride));
    const Vector best = access.load(maxima + i), winner = access.load(numbers + i);
    const auto is_first = hn::RebindMask(Floats(), bits_of(winner) < word(0));
    const auto wins =
        hn::Or(hn::Or(is_first, value > best), hn::AndNot(hn::IsNaN(best), hn::IsNaN(value)));
    access.store(hn::IfThenElse(wins, value, best), maxima + i);
    access.store(hn::IfThenElse(wins, from_bits(word(tap)), winner), numbers + i);
  };
  if (count < lanes) return offer(0, Part{count});
  // Offering a tap twice changes nothing.
  for (Index i = 0; i < count; i += lanes) offer(std::min(i, count - lanes), Whole{});
}

const MergeRoutines* table() {
  static constexpr MergeRoutines routines{.float_rows = rows_of<float>,
                                          .byte_rows = rows_of<std::uint8_t>,
                                          .pixels = pixels,
                                          .vectors = vectors,
                                          .to_bytes = to_bytes,
                                          .add_to = add_to,
                                          .offer_tap = offer_tap};
  return &routines;
}

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(table);
const MergeRoutines& merge_routines() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace headrace::kernels::cpu
#endif
