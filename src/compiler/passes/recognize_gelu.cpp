#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "compiler/passes/match.hpp"
#include "compiler/passes/rules.hpp"

namespace headrace::compiler {
namespace {

using enum ScalarOp;

// The value that `id` multiplies by `factor`, as nearly as its type can write that.
ValueId scaled_by(const Rewriter& rewriter, ValueId id, double factor) {
  const WithScalar scaled = match_scaled(rewriter, id);
  const double tolerance =
      std::max(rewriter[id].type.dtype == DType::f32 ? 2e-7 : 1e-15, scaled.roundoff);
  return scaled && std::abs(scaled.scalar / factor - 1) <= tolerance ? scaled.value : absent;
}

bool is_cube(const Rewriter& rewriter, ValueId id, ValueId x) {
  if (id == absent || !rewriter[id].is(multiply)) return false;
  return absent != rewriter.either_order(id, [&](ValueId square, ValueId other) {
    const ir::Node& node = rewriter[square];
    return other == x && node.is(multiply) && node.operands == std::vector{x, x} ? x : absent;
  });
}

// `gate` is 1 + erf(x / sqrt 2), or 1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3)).
std::optional<ScalarOp> match_gate(const Rewriter& rewriter, ValueId gate, ValueId x) {
  const WithScalar sum = match_with_scalar(rewriter, gate, add);
  if (!sum || sum.scalar != 1) return {};
  const ir::Node& curve = rewriter[sum.value];
  if (curve.is(erf) && scaled_by(rewriter, curve.operands[0], 1 / std::numbers::sqrt2) == x) {
    return gelu;
  }
  if (!curve.is(tanh)) return {};
  const ValueId inner = scaled_by(rewriter, curve.operands[0], std::sqrt(2 / std::numbers::pi));
  if (inner == absent || !rewriter[inner].is(add)) return {};
  const ValueId found = rewriter.either_order(inner, [&](ValueId linear, ValueId cubic) {
    return linear == x && is_cube(rewriter, scaled_by(rewriter, cubic, 0.044715), x) ? x : absent;
  });
  return found == absent ? std::nullopt : std::optional(gelu_tanh);
}

}  // namespace

ValueId recognize_gelu(Rewriter& rewriter, ValueId id) {
  if (!rewriter[id].is(multiply) || !is_floating(rewriter[id].type.dtype)) return absent;
  // The factors 0.5, x and the gate come in any order and grouping.
  return rewriter.either_order(id, [&](ValueId pair, ValueId third) {
    if (!rewriter[pair].is(multiply)) return absent;
    std::array factors{rewriter[pair].operands[0], rewriter[pair].operands[1], third};
    std::ranges::sort(factors);
    do {
      const auto [half, x, gate] = factors;
      if (rewriter.scalar_beside(half, x) != 0.5) continue;
      if (const auto op = match_gate(rewriter, gate, x)) return rewriter.builder(id).apply(*op, x);
    } while (std::ranges::next_permutation(factors).found);
    return absent;
  });
}

}  // namespace headrace::compiler
