#include <algorithm>
#include <cmath>

#include "base/floats.hpp"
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

// The nodes of an attention from its softmax on.
struct SoftmaxChain {
  ValueId softmax = absent, product = absent;
  bool guarded = false;
};

// `mask` may be absent.
ValueId fuse(Rewriter& rewriter, const SoftmaxChain& chain, ValueId scores, ValueId mask) {
  const auto decline = [&](std::string_view why) { return rewriter.decline(chain.softmax, why); };
  const ValueId id = chain.product;
  double scale = 1;
  scores = unscaled(rewriter, scores, scale);
  const ir::Node& product = rewriter[scores];
  if (!is_plain_matmul(product) || !product.type.is_static()) return absent;
  if (rewriter.uses(scores) != 1) return decline("not attention: the scores have other users");
  const ValueId q = unscaled(rewriter, product.operands[0], scale);
  const ValueId k = unscaled(rewriter, product.operands[1], scale);
  const ValueId v = rewriter[id].operands[1];

  if (rewriter[k].is<ir::Packed>() || rewriter[v].is<ir::Packed>())
    return decline("not attention: the keys or the values are weights");
  const auto sizes = [&](ValueId each) {
    return each != absent ? rewriter[each].type.sizes : Indices();
  };
  const std::string_view obstacle = attention_obstacle(sizes(q), sizes(k), sizes(v), sizes(mask));
  if (!obstacle.empty()) return decline(obstacle);
  DType declared = product.as<ir::Matmul>()->declared;
  if (!is_half(declared) || declared != rewriter[id].as<ir::Matmul>()->declared)
    declared = DType::f32;
  return rewriter.builder(id).add(ir::Attention{static_cast<float>(scale), chain.guarded, declared},
                                  {q, k, v, mask});
}

}  // namespace

std::string_view attention_obstacle(const Indices& q, const Indices& k, const Indices& v,
                                    const Indices& mask) {
  if (q.size() < 2 || q.size() > 4) return "not attention: its rank is not from 2 to 4";
  for (const Indices* operand : {&q, &k, &v}) {
    if (operand->size() != q.size() || ir::product(*operand) <= 0)
      return "not attention: the operands differ in rank, or one is empty";
  }
  if (k.rbegin()[1] != q.back() || v.rbegin()[1] != k.back())
    return "not attention: the inner sizes differ";
  // The kernel cannot be interrupted along the depth of a head, as two products can.
  constexpr Index deepest_heads = 2048;
  if (q.back() + v.back() > deepest_heads) return "not attention: its heads are too deep";
  Indices scores = q;
  scores.back() = k.back();
  const auto fits = [](Index size, Index wanted) { return size == wanted || size == 1; };
  const bool broadcasts = mask.size() <= q.size() &&
                          std::equal(mask.rbegin(), mask.rend(), scores.rbegin(), fits) &&
                          std::equal(k.begin(), k.end() - 2, q.begin(), fits) &&
                          std::equal(v.begin(), v.end() - 2, q.begin(), fits);
  return broadcasts ? "" : "not attention: the queries or the scores would have to be broadcast";
}

ValueId recognize_attention(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!is_plain_matmul(node) || !node.type.is_static()) return absent;
  const ValueId behind_guard = behind_nan_guard(rewriter, node.operands[0]);
  const bool guarded = behind_guard != absent;
  const SoftmaxChain chain{guarded ? behind_guard : node.operands[0], id, guarded};
  const ir::Node& probabilities = rewriter[chain.softmax];
  const auto* softmax = probabilities.as<ir::Softmax>();
  if (softmax == nullptr || softmax->log) return absent;

  const auto decline = [&](std::string_view why) { return rewriter.decline(chain.softmax, why); };
  if (node.type.dtype != DType::f32) return decline("not attention: it is not in f32");
  if (rewriter.uses(node.operands[0]) != 1 || rewriter.uses(chain.softmax) != (guarded ? 2 : 1))
    return decline("not attention: the probabilities have other users");
  if (softmax->axis != -1 && softmax->axis != probabilities.type.rank() - 1)
    return decline("not attention: it does not run along the keys");

  decline("not attention: its input is not a scaled product with at most one mask added");
  const ValueId logits = probabilities.operands[0];
  if (!rewriter[logits].is(ScalarOp::add)) return fuse(rewriter, chain, logits, absent);
  if (rewriter.uses(logits) != 1) return decline("not attention: the scores have other users");
  return rewriter.either_order(
      logits, [&](ValueId scores, ValueId mask) { return fuse(rewriter, chain, scores, mask); });
}

}  // namespace headrace::compiler
