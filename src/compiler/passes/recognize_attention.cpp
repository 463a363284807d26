#include <algorithm>
#include <cmath>

#include "compiler/passes/match.hpp"
#include "compiler/passes/rules.hpp"

namespace headrace::compiler {
namespace {

bool is_plain_matmul(const ir::Node& node) {
  return node.is<ir::Matmul>() && node.as<ir::Matmul>()->epilogue == Epilogue();
}

// Peels scalar factors off a value and multiplies `scale` by them. Factors far from 1 stay where
// they are, since moving one could make a product overflow or vanish.
ValueId unscaled(const Rewriter& rewriter, ValueId id, double& scale) {
  while (const WithScalar scaled = match_scaled(rewriter, id)) {
    const double magnitude = std::abs(scaled.scalar);
    const bool moderate = magnitude > 1e-4 && magnitude < 1e4;
    if (rewriter.uses(id) != 1 || !moderate) break;
    scale *= scaled.scalar;
    id = scaled.value;
  }
  return id;
}

// PyTorch follows the softmax with where(is_nan(p), 0, p), for rows that are masked whole.
ValueId behind_nan_guard(const Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!node.is(ScalarOp::select)) return absent;
  const ValueId probabilities = node.operands[2];
  const ir::Node& test = rewriter[node.operands[0]];
  const bool guards = test.is(ScalarOp::is_nan) && test.operands[0] == probabilities &&
                      rewriter.uses(node.operands[0]) == 1 &&
                      rewriter.scalar_beside(node.operands[1], probabilities) == 0.0;
  return guards ? probabilities : absent;
}

// `mask` may be absent. `id` is the product with the values.
ValueId fuse(Rewriter& rewriter, ValueId id, ValueId scores, ValueId mask, bool guarded) {
  double scale = 1;
  scores = unscaled(rewriter, scores, scale);
  const ir::Node& product = rewriter[scores];
  if (!is_plain_matmul(product) || rewriter.uses(scores) != 1 || !product.type.is_static())
    return absent;
  const ValueId q = unscaled(rewriter, product.operands[0], scale);
  const ValueId k = unscaled(rewriter, product.operands[1], scale);
  const ValueId v = rewriter[id].operands[1];

  const Indices& result = rewriter[id].type.sizes;
  for (const ValueId operand : {q, k, v}) {
    const ir::Node& node = rewriter[operand];
    if (node.is<ir::Packed>() || node.type.sizes.size() != result.size() ||
        node.type.element_count() <= 0) {
      return absent;
    }
  }
  // Neither the mask nor the keys and values may broadcast the queries or the scores.
  if (!std::equal(result.begin(), result.end() - 1, rewriter[q].type.sizes.begin())) return absent;
  if (rewriter[rewriter[id].operands[0]].type != product.type) return absent;
  return rewriter.builder(id).add(ir::Attention{static_cast<float>(scale), guarded},
                                  {q, k, v, mask});
}

}  // namespace

ValueId recognize_attention(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!is_plain_matmul(node) || node.type.dtype != DType::f32 || !node.type.is_static() ||
      node.type.rank() < 2 || node.type.rank() > 4 || rewriter.uses(node.operands[0]) != 1) {
    return absent;
  }
  const ValueId behind_guard = behind_nan_guard(rewriter, node.operands[0]);
  const bool guarded = behind_guard != absent;
  const ValueId probabilities = guarded ? behind_guard : node.operands[0];
  const auto* softmax = rewriter[probabilities].as<ir::Softmax>();
  if (softmax == nullptr || softmax->log || rewriter.uses(probabilities) != (guarded ? 2 : 1) ||
      (softmax->axis != -1 && softmax->axis != rewriter[probabilities].type.rank() - 1)) {
    return absent;
  }
  const ValueId logits = rewriter[probabilities].operands[0];
  if (!rewriter[logits].is(ScalarOp::add)) return fuse(rewriter, id, logits, absent, guarded);
  if (rewriter.uses(logits) != 1) return absent;
  return rewriter.either_order(logits, [&](ValueId scores, ValueId mask) {
    return fuse(rewriter, id, scores, mask, guarded);
  });
}

}  // namespace headrace::compiler
