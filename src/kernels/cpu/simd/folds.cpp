// Reductions in every type. They are plain loops of a fixed length, which the compiler turns into
// the vectors of each target.

#include "kernels/cpu/simd/folds.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/folds.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
constexpr Index width = sizeof(T) == 1 ? 32 : 16;

template <class T>
struct Sum {
  using Total = T;
  static constexpr T identity = 0;
  static HWY_INLINE T combine(T a, T b) { return a + b; }
};

template <class T>
struct Product {
  using Total = T;
  static constexpr T identity = 1;
  // Narrow integers would be promoted to a signed `int`, which must not overflow.
  static HWY_INLINE T combine(T a, T b) { return 1U * a * b; }
};

template <class T, bool Largest>
struct Extreme {
  using Total = T;
  using Limits = std::numeric_limits<T>;
  static constexpr T identity = Limits::has_infinity
                                    ? (Largest ? -Limits::infinity() : Limits::infinity())
                                    : (Largest ? Limits::lowest() : Limits::max());

  static HWY_INLINE bool reaches(T x, T bar) {
    const bool beyond = Largest ? x >= bar : x <= bar;
    if constexpr (Limits::has_quiet_NaN) {
      const bool not_a_number = std::isnan(x);
      return beyond | not_a_number;  // A branch would keep the loop scalar.
    }
    return beyond;
  }
  static HWY_INLINE T combine(T a, T b) { return reaches(b, a) ? b : a; }

  // The compiler makes branches of several such choices among floats, so they have a vector form.
  template <class V>
  static HWY_INLINE V combine_vectors(V a, V b) {
    return hn::IfThenElse(hn::Or(Largest ? b >= a : b <= a, hn::IsNaN(b)), b, a);
  }

  // For floats that fill a vector. The last one may overlap the one before it.
  static HWY_INLINE T of_line(const T* values, Index count) {
    const hn::ScalableTag<T> tag;
    constexpr Index lanes = hn::MaxLanes(hn::ScalableTag<T>());
    auto best = hn::LoadU(tag, values + count - lanes);
    auto not_a_number = hn::IsNaN(best);
    for (Index first = 0; first + lanes < count; first += lanes) {
      const auto next = hn::LoadU(tag, values + first);
      best = Largest ? hn::Max(best, next) : hn::Min(best, next);
      not_a_number = hn::Or(not_a_number, hn::IsNaN(next));
    }
    if (!hn::AllFalse(tag, not_a_number)) return Limits::quiet_NaN();
    return hn::GetLane(Largest ? hn::MaxOfLanes(tag, best) : hn::MinOfLanes(tag, best));
  }
};

template <class T, class Rule>
constexpr bool is_extreme_of_floats =
    std::is_floating_point_v<T> && requires { typename Rule::Limits; };

// As `add_rows`, for the columns that fill vectors. Gives how many those are.
template <class T, class Rule, bool Four>
HWY_INLINE Index add_vectors(const T* values, Index stride, Index columns, T* totals) {
  const hn::ScalableTag<T> tag;
  constexpr Index lanes = hn::MaxLanes(hn::ScalableTag<T>());
  Index first = 0;
  for (; first + lanes <= columns; first += lanes) {
    const T* const top = values + first;
    auto value = hn::LoadU(tag, top);
    if constexpr (Four) {
      value = Rule::combine_vectors(Rule::combine_vectors(value, hn::LoadU(tag, top + stride)),
                                    Rule::combine_vectors(hn::LoadU(tag, top + 2 * stride),
                                                          hn::LoadU(tag, top + 3 * stride)));
    }
    hn::StoreU(Rule::combine_vectors(hn::LoadU(tag, totals + first), value), tag, totals + first);
  }
  return first;
}

// Combines one row, or four, into the totals.
template <class T, class Rule, bool Four, class Total = typename Rule::Total>
HWY_INLINE void add_rows(const T* HWY_RESTRICT values, Index stride, Index columns,
                         Total* HWY_RESTRICT totals) {
  const auto rows_at = [=](Index column) HWY_ATTR HEADRACE_INLINED {
    const T* const top = values + column;
    if constexpr (Four) {
      return Rule::combine(Rule::combine(top[0], top[stride]),
                           Rule::combine(top[2 * stride], top[3 * stride]));
    } else {
      return static_cast<Total>(*top);
    }
  };
  Index first = 0;
  if constexpr (is_extreme_of_floats<T, Rule>) {
    first = add_vectors<T, Rule, Four>(values, stride, columns, totals);
  } else {
    for (; first + width<T> <= columns; first += width<T>) {
      for (Index i = 0; i < width<T>; ++i)
        totals[first + i] = Rule::combine(totals[first + i], rows_at(first + i));
    }
  }
  for (; first < columns; ++first) totals[first] = Rule::combine(totals[first], rows_at(first));
}

template <class T, class Rule, class Total = typename Rule::Total>
HWY_NOINLINE void fold_rows(const T* HWY_RESTRICT values, Index stride, Index rows, Index columns,
                            Total* HWY_RESTRICT totals) {
  std::fill_n(totals, columns, Rule::identity);
  Index row = 0;
  for (; row + 4 <= rows; row += 4)
    add_rows<T, Rule, true>(values + row * stride, stride, columns, totals);
  for (; row < rows; ++row) add_rows<T, Rule, false>(values + row * stride, 0, columns, totals);
}

template <class T, class Rule>
void fold(const FoldBlock& block, void* results) {
  using Total = typename Rule::Total;
  const auto [data, stride, rows, columns] = block;
  const auto* const values = static_cast<const T*>(data);
  auto* const totals = static_cast<Total*>(results);
  if (columns >= width<T> || stride != columns || rows < width<T>)
    return fold_rows<T, Rule>(values, stride, rows, columns, totals);
  if constexpr (is_extreme_of_floats<T, Rule>) {
    if (columns == 1) {
      *totals = Rule::of_line(values, rows);
      return;
    }
  }
  // Narrow rows are joined into ones that fill vectors.
  constexpr Index joined = width<T>;
  Total lanes[joined * joined];
  const Index line = joined * columns, lines = rows / joined;
  fold_rows<T, Rule>(values, line, lines, line, lanes);
  add_rows<T, Rule, false>(values + lines * line, 0, rows % joined * columns, lanes);
  for (Index column = 0; column < columns; ++column) {
    Total even = lanes[column], odd = lanes[columns + column];
    for (Index row = 2; row < joined; row += 2) {
      even = Rule::combine(even, lanes[row * columns + column]);
      odd = Rule::combine(odd, lanes[(row + 1) * columns + column]);
    }
    totals[column] = Rule::combine(even, odd);
  }
}

template <class T, class Rule, bool Exclusive, class Total = typename Rule::Total>
HWY_NOINLINE void scan_rows(const T* HWY_RESTRICT values, Index stride, Index rows, Index columns,
                            Total* HWY_RESTRICT totals, T* HWY_RESTRICT output) {
  const auto step = [=](Total& total, Index place) HWY_ATTR HEADRACE_INLINED {
    const Total before = total;
    total = Rule::combine(before, values[place]);
    output[place] = static_cast<T>(Exclusive ? before : total);
  };
  if (columns == 1) {  // Its total stays in a register.
    Total total = *totals;
    for (Index row = 0; row < rows; ++row) step(total, row * stride);
    *totals = total;
    return;
  }
  for (Index row = 0; row < rows; ++row) {
    Index first = 0;
    for (; first + width<T> <= columns; first += width<T>) {
      for (Index i = 0; i < width<T>; ++i) step(totals[first + i], row * stride + first + i);
    }
    for (; first < columns; ++first) step(totals[first], row * stride + first);
  }
}

template <class T, class Rule>
void scan(const FoldBlock& block, void* totals, bool exclusive, void* output) {
  (exclusive ? scan_rows<T, Rule, true>
             : scan_rows<T, Rule, false>)(static_cast<const T*>(block.data), block.stride,
                                          block.rows, block.columns,
                                          static_cast<typename Rule::Total*>(totals),
                                          static_cast<T*>(output));
}

constexpr Index searched = 32;

template <class Rule, class T>
HWY_INLINE bool any_reaches(const T* values, T bar) {
  hwy::MakeUnsigned<T> found = 0;
  for (Index i = 0; i < searched; ++i) found |= Rule::reaches(values[i], bar) ? 1 : 0;
  return found != 0;
}

template <class Rule, class T>
Index locate_in_line(const T* values, Index count, T extreme, bool last) {
  const Index step = last ? -1 : 1, behind = last ? searched - 1 : 0;
  Index place = last ? count - 1 : 0;
  for (; count > searched && !any_reaches<Rule>(values + place - behind, extreme);
       count -= searched)
    place += step * searched;
  for (; count > 1 && !Rule::reaches(values[place], extreme); --count) place += step;
  return place;
}

template <class T, class Rule>
void locate(const FoldBlock& block, const void* extremes, bool last, Index* found) {
  const auto [data, stride, rows, columns] = block;
  const auto *top = static_cast<const T*>(data), *bars = static_cast<const T*>(extremes);
  if (stride == 1 && columns == 1) {
    *found = locate_in_line<Rule>(top, rows, *bars, last);
    return;
  }
  // Rows are ranked so that the wanted one is the greatest.
  std::int32_t best[FoldBlock::most_columns];
  std::fill_n(best, columns, 0);
  for (Index row = 0; row < rows; ++row) {
    const T* const values = top + row * stride;
    const auto rank = static_cast<std::int32_t>(last ? row : rows - 1 - row);
    const auto update = [&](Index column) HWY_ATTR HEADRACE_INLINED {
      const std::int32_t earlier = best[column];
      const std::int32_t now = rank & -std::int32_t{Rule::reaches(values[column], bars[column])};
      best[column] = earlier < now ? now : earlier;
    };
    Index first = 0;
    for (; first + width<T> <= columns; first += width<T>) {
      for (Index i = 0; i < width<T>; ++i) update(first + i);
    }
    for (; first < columns; ++first) update(first);
  }
  for (Index i = 0; i < columns; ++i) found[i] = last ? best[i] : rows - 1 - best[i];
}

template <class T, class Rule>
Index collect(const void* data, Index count, const void* given, std::uint32_t* places) {
  const auto* const values = static_cast<const T*>(data);
  const T bar = *static_cast<const T*>(given);
  Index found = 0;
  for (Index first = 0; first < count; first += searched) {
    const Index end = first + searched < count ? first + searched : count;
    if (end - first == searched && !any_reaches<Rule>(values + first, bar)) continue;
    for (Index place = first; place < end; ++place) {
      places[found] = static_cast<std::uint32_t>(place);
      found += Rule::reaches(values[place], bar) ? 1 : 0;
    }
  }
  return found;
}

template <class T, bool Largest>
FoldRoutines extreme_routines(DType dtype) {
  using Rule = Extreme<T, Largest>;
  return {dtype, fold<T, Rule>, nullptr, locate<T, Rule>, collect<T, Rule>};
}

template <class T, class Rule>
FoldRoutines total_routines(DType total_type) {
  FoldRoutines routines{total_type, fold<T, Rule>};
  if constexpr (sizeof(T) >= 4) routines.scan = scan<T, Rule>;
  return routines;
}

template <class T>
FoldRoutines typed_routines(ReduceOp op, DType dtype) {
  if (op == ReduceOp::max || op == ReduceOp::arg_max) return extreme_routines<T, true>(dtype);
  if (op == ReduceOp::min || op == ReduceOp::arg_min) return extreme_routines<T, false>(dtype);
  if constexpr (std::is_floating_point_v<T>) {
    return op == ReduceOp::product ? total_routines<T, Product<double>>(DType::f64)
                                   : total_routines<T, Sum<double>>(DType::f64);
  } else {
    // Unsigned arithmetic wraps, and gives the bits of the signed result too.
    using Bits = std::make_unsigned_t<T>;
    if (op == ReduceOp::product) return total_routines<Bits, Product<Bits>>(dtype);
    if (op == ReduceOp::sum || sizeof(T) == 8) return total_routines<Bits, Sum<Bits>>(dtype);
    return {std::is_signed_v<T> ? DType::i64 : DType::u64, fold<T, Sum<std::uint64_t>>};
  }
}

// clang-format off
FoldRoutines find_routines(ReduceOp op, DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::u8: return typed_routines<std::uint8_t>(op, DType::u8);
    case DType::u16: return typed_routines<std::uint16_t>(op, dtype);
    case DType::u32: return typed_routines<std::uint32_t>(op, dtype);
    case DType::u64: return typed_routines<std::uint64_t>(op, dtype);
    case DType::i8: return typed_routines<std::int8_t>(op, dtype);
    case DType::i16: return typed_routines<std::int16_t>(op, dtype);
    case DType::i32: return typed_routines<std::int32_t>(op, dtype);
    case DType::i64: return typed_routines<std::int64_t>(op, dtype);
    case DType::f32: return typed_routines<float>(op, dtype);
    case DType::f64: return typed_routines<double>(op, dtype);
    default: return {};
  }
}
// clang-format on

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(find_routines);
FoldRoutines fold_routines(ReduceOp op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_routines)(op, dtype);
}

}  // namespace headrace::kernels::cpu
#endif
