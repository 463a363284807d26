// Activations that are several elementwise nodes, and that a product can apply as it stores.

#include <cmath>
#include <limits>

#include "compiler/passes/match.hpp"

namespace headrace::compiler {
namespace {

using Activation = Epilogue::Activation;

// min(max(slope * x + offset, low), high)
struct Ramp {
  double slope = 1, offset = 0;
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  Ramp scaled(double by) const { return {slope * by, offset * by, low * by, high * by}; }
  Ramp shifted(double by) const { return {slope, offset + by, low + by, high + by}; }
};

// If `id` is a ramp of `x`, in at most `steps` nodes that nothing else uses.
std::optional<Ramp> match_ramp(const Rewriter& rewriter, ValueId id, ValueId x, int steps) {
  if (id == x) return Ramp();
  if (steps == 0 || rewriter.uses(id) != 1) return {};
  const WithScalar scaled = match_scaled(rewriter, id);
  const WithScalar shifted = match_with_scalar(rewriter, id, ScalarOp::add);
  const WithScalar raised = match_lower_bound(rewriter, id);
  const WithScalar capped = match_with_scalar(rewriter, id, ScalarOp::min);
  const WithScalar step = scaled ? scaled : shifted ? shifted : raised ? raised : capped;
  // Larger constants could make a step overflow or lose digits, which the ramp would not.
  if (!step || !(std::abs(step.scalar) <= 6)) return {};
  std::optional<Ramp> ramp = match_ramp(rewriter, step.value, x, steps - 1);
  if (!ramp) return {};
  if (scaled) return step.scalar > 0 ? std::optional(ramp->scaled(step.scalar)) : std::nullopt;
  if (shifted) return ramp->shifted(step.scalar);
  if (step.scalar < ramp->low || step.scalar > ramp->high) return {};
  (raised ? ramp->low : ramp->high) = step.scalar;
  return ramp;
}

bool is_hard_sigmoid(const Ramp& ramp) {
  const auto near = [](double value, double exact) { return std::abs(value / exact - 1) < 2e-7; };
  return near(ramp.slope, 1.0 / 6) && near(ramp.offset, 0.5) && ramp.low == 0 && near(ramp.high, 1);
}

// x * gate(x), times `factor`.
Activated match_gated(const Rewriter& rewriter, ValueId id, double factor) {
  Activated found{.uses = 2};
  found.value = rewriter.either_order(id, [&](ValueId x, ValueId gate) {
    const ir::Node& node = rewriter[gate];
    if (factor == 1 && node.is(ScalarOp::sigmoid) && node.operands[0] == x &&
        rewriter.uses(gate) == 1) {
      found.activation = Activation::silu;
      return x;
    }
    const std::optional<Ramp> ramp = match_ramp(rewriter, gate, x, 4);
    found.activation = Activation::hard_swish;
    return ramp && is_hard_sigmoid(ramp->scaled(factor)) ? x : absent;
  });
  return found;
}

// select(x < 0, x * slope, x)
Activated match_leaky_relu(const Rewriter& rewriter, const ir::Node& node) {
  const ValueId x = node.operands[2];
  const ir::Node& test = rewriter[node.operands[0]];
  const WithScalar leak = match_with_scalar(rewriter, node.operands[1], ScalarOp::multiply);
  if (!test.is(ScalarOp::less) || test.operands[0] != x || leak.value != x ||
      rewriter.scalar_beside(test.operands[1], x) != 0.0 || rewriter.uses(node.operands[0]) != 1 ||
      rewriter.uses(node.operands[1]) != 1) {
    return {};
  }
  return {x, 3, Activation::leaky_relu, static_cast<float>(leak.scalar)};
}

}  // namespace

Activated match_activation(const Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (node.is(ScalarOp::select)) return match_leaky_relu(rewriter, node);
  if (const WithScalar scaled = match_scaled(rewriter, id)) {
    const bool gated =
        rewriter[scaled.value].is(ScalarOp::multiply) && rewriter.uses(scaled.value) == 1;
    return gated ? match_gated(rewriter, scaled.value, scaled.scalar) : Activated();
  }
  if (node.is(ScalarOp::multiply)) return match_gated(rewriter, id, 1);
  constexpr std::pair<ScalarOp, Activation> plain[] = {{ScalarOp::gelu, Activation::gelu},
                                                       {ScalarOp::gelu_tanh, Activation::gelu_tanh},
                                                       {ScalarOp::tanh, Activation::tanh},
                                                       {ScalarOp::sigmoid, Activation::sigmoid}};
  for (const auto& [op, activation] : plain) {
    if (node.is(op)) return {node.operands[0], 1, activation};
  }
  return {};
}

}  // namespace headrace::compiler
