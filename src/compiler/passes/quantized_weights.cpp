#include "compiler/passes/quantized_weights.hpp"

#include <algorithm>
#include "base/division.hpp"

namespace headrace::compiler {

Index choose_block(Index k, Index given) {
  constexpr Index least = 16, most = 256;
  for (Index block = most; block >= least; block /= 2) {
    const bool divides = given >= k || given % block == 0;
    if (divides && (round_up(k, block) - k <= k / 16 || block == least)) return block;
  }
  return 0;
}

// Packed numbers are not transposed by folding, so that is left to whatever reads them.
bool is_stored(const Rewriter& rewriter, ValueId id) {
  if (rewriter[id].is<ir::Transpose>()) id = rewriter[id].operands[0];
  return rewriter[id].is<ir::Constant>() || decoded_constant(rewriter, id) != nullptr;
}

const compose::Decode* decoded_constant(const Rewriter& rewriter, ValueId id) {
  const auto* decode = compose::composite_of<compose::Decode>(rewriter[id]);
  return decode != nullptr && rewriter[rewriter[id].operands[0]].is<ir::Constant>() ? decode
                                                                                    : nullptr;
}

std::optional<QuantizedWeights> match_quantized_weights(const Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  const auto* op = compose::composite_of<compose::Dequantize>(node);
  const auto stored = [&](ValueId each) { return each == absent || is_stored(rewriter, each); };
  if (op == nullptr || !std::ranges::all_of(node.operands, stored)) return {};
  QuantizedWeights found{{op->dtype, 0, 0}, node.operands, rewriter[node.operands[0]].type.sizes};
  const Index rank = std::ssize(found.sizes);
  for (const ValueId parameter : std::span(node.operands).subspan(1)) {
    if (parameter == absent || rewriter[parameter].type.element_count() == 1) continue;
    if (op->axis < -rank || op->axis >= rank) return {};
    found.op = {op->dtype, ir::normalize_axis(op->axis, rank), op->block};
    found.per_tensor = false;
    if (rewriter[parameter].type.sizes != found.op.parameter_sizes(found.sizes)) return {};
  }
  return found;
}

}  // namespace headrace::compiler
