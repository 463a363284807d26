#include "kernels/cpu/simd/cells.hpp"

#include <algorithm>

#include "base/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/cells.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector apply(const CellRule::Function& function, Vector x) {
  using Shape = CellRule::Function::Shape;
  if (function.shape == Shape::sigmoid) return sigmoid(x);
  if (function.shape == Shape::tanh) return tanh(x);
  const Vector line = x * splat(function.slope) + splat(function.offset);
  return at_most(at_least(line, splat(function.low)), splat(function.high));
}

/// One vector of a row's units.
template <class Access>
struct Units {
  const CellRule& rule;
  const CellRow& row;
  Index first;
  Access access;

  HWY_INLINE Vector read(const float* from, Index gate = 0) const {
    return access.load(from + gate * row.stride + first);
  }
  HWY_INLINE void write(Vector value, float* to) const { access.store(value, to + first); }

  HWY_INLINE Vector product(Index gate) const {
    const Vector value = access.load(row.products + gate * row.product_stride + first);
    return row.bias != nullptr ? value + read(row.bias, gate) : value;
  }
  HWY_INLINE Vector sum(Index gate) const { return read(row.inputs, gate) + product(gate); }
  HWY_INLINE Vector activate(const CellRule::Function& function, Vector x) const {
    return apply(function, at_most(at_least(x, splat(-rule.bound)), splat(rule.bound)));
  }
  HWY_INLINE Vector open(Index gate) const { return activate(rule.gate, sum(gate)); }
  HWY_INLINE Vector open(Index gate, Vector cell) const {
    const Vector x = sum(gate);
    return activate(rule.gate, row.peepholes != nullptr ? x + read(row.peepholes, gate) * cell : x);
  }
  HWY_INLINE void blend(Vector kept_share, Vector candidate_sum) const {
    const Vector candidate = activate(rule.candidate, candidate_sum);
    write(hn::MulAdd(splat(1) - kept_share, candidate, kept_share * read(row.before)), row.hidden);
  }
};

template <class Body>
HWY_INLINE void for_each_units(const CellRule& rule, const CellRow& row, const Body& body) {
  for_each_vector(row.count, [&](Index first, auto access) HWY_ATTR {
    body(Units<decltype(access)>{rule, row, first, access});
  });
}

HWY_FLATTEN void plain(const CellRule& rule, const CellRow& row) {
  for_each_units(rule, row, [&](const auto& units) HWY_ATTR {
    units.write(units.activate(rule.candidate, units.sum(0)), row.hidden);
  });
}

HWY_FLATTEN void gated(const CellRule& rule, const CellRow& row) {
  for_each_units(rule, row, [&](const auto& units) HWY_ATTR {
    units.blend(units.open(0),
                hn::MulAdd(units.open(1), units.product(2), units.read(row.inputs, 2)));
  });
}

HWY_FLATTEN void reset(const CellRule& rule, const CellRow& row) {
  for_each_units(rule, row, [&](const auto& units) HWY_ATTR {
    units.write(units.open(0), row.hidden);
    units.write(units.open(1) * units.read(row.before), row.kept);
  });
}

HWY_FLATTEN void update(const CellRule& rule, const CellRow& row) {
  for_each_units(rule, row, [&](const auto& units) HWY_ATTR {
    units.blend(units.read(row.hidden), units.sum(2));
  });
}

// In two loops, since one would be a chain too long for the processor to see past.
HWY_FLATTEN void memory(const CellRule& rule, const CellRow& row) {
  for_each_units(rule, row, [&](const auto& units) HWY_ATTR {
    const Vector before = units.read(row.before), admit = units.open(0, before);
    const Vector keep = rule.coupled ? splat(1) - admit : units.open(2, before);
    const Vector candidate = units.activate(rule.candidate, units.sum(3));
    units.write(hn::MulAdd(keep, before, admit * candidate), row.kept);
  });
  for_each_units(rule, row, [&](const auto& units) HWY_ATTR {
    const Vector cell = units.read(row.kept);
    units.write(units.open(1, cell) * apply(rule.output, cell), row.hidden);
  });
}

// Where the panels run out, the last one is repeated.
template <int Vectors>
void multiply_panels(const float* row, Index depth, const RowPanel* panels, Index count) {
  constexpr int together = 4;
  for (Index first = 0; first < count; first += together) {
    RowPanel own[together];
    Vector sums[together * Vectors];
    HEADRACE_UNROLL
    for (int i = 0; i < together; ++i) own[i] = panels[std::min(first + i, count - 1)];
    HEADRACE_UNROLL
    for (Vector& sum : sums) sum = zero();
    for (Index step = 0; step < depth; ++step) {
      const Vector value = splat(row[step]);
      HEADRACE_UNROLL
      for (int i = 0; i < together * Vectors; ++i) {
        const float* const weights = own[i / Vectors].weights + step * Vectors * lanes;
        sums[i] = hn::MulAdd(value, load(weights + i % Vectors * lanes), sums[i]);
      }
    }
    HEADRACE_UNROLL
    for (int i = 0; i < together * Vectors; ++i)
      store(sums[i], own[i / Vectors].products + i % Vectors * lanes);
  }
}

void multiply_row(const float* row, Index depth, const RowPanel* panels, Index count, Index width) {
  static constexpr std::array by_width{multiply_panels<1>, multiply_panels<2>, multiply_panels<3>,
                                       multiply_panels<max_panel_vectors>};
  by_width[width / lanes - 1](row, depth, panels, count);
}

const CellRoutines* table() {
  static constexpr CellRoutines routines{.plain = plain,
                                         .gated = gated,
                                         .memory = memory,
                                         .reset = reset,
                                         .update = update,
                                         .multiply_row = multiply_row};
  return &routines;
}

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(table);
const CellRoutines& cell_routines() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace headrace::kernels::cpu
#endif
