#include <algorithm>

#include "compiler/passes/match.hpp"
#include "compiler/passes/rules.hpp"

namespace headrace::compiler {
namespace {

using enum ScalarOp;

struct Mean {
  ValueId of = absent;
  Index first_axis = 0;
};

// A mean over the last axes, which it keeps.
Mean match_mean(const Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  const auto* reduce = node.as<ir::Reduce>();
  if (reduce == nullptr || reduce->op != ReduceOp::mean || !reduce->keep_axes) return {};
  const auto axes = reduce->reduced_axes({rewriter.program(), node.operands});
  if (!axes || axes->empty() || !axes->back() || !std::is_sorted(axes->begin(), axes->end()))
    return {};
  return {node.operands[0], std::count(axes->begin(), axes->end(), false)};
}

// x / sqrt(mean(x^2) + epsilon), from its numerator and its denominator. It is a layer norm if x
// is a value less its own mean.
ValueId match_quotient(Rewriter& rewriter, ValueId id, ValueId x, ValueId deviation) {
  if (!rewriter[deviation].is(sqrt)) return absent;
  const WithScalar sum = match_with_scalar(rewriter, rewriter[deviation].operands[0], add);
  if (!sum || !rewriter[sum.value].is<ir::Reduce>()) return absent;
  const ir::Node& square = rewriter[rewriter[sum.value].operands[0]];
  if (!square.is(multiply) || square.operands != std::vector{x, x}) return absent;
  const Mean variance = match_mean(rewriter, sum.value);
  if (variance.of == absent)
    return rewriter.decline(id, "not a norm: it does not take a mean over the last axes");

  ir::Builder builder = rewriter.builder(id);
  if (rewriter[x].is(subtract)) {
    const Mean mean = match_mean(rewriter, rewriter[x].operands[1]);
    if (mean.of == rewriter[x].operands[0] && mean.first_axis == variance.first_axis)
      return builder.add(ir::LayerNorm{mean.first_axis, sum.scalar}, {mean.of});
  }
  return builder.add(ir::LayerNorm{variance.first_axis, sum.scalar, false}, {x});
}

std::span<const Index> without_leading_ones(std::span<const Index> sizes) {
  return {std::ranges::find_if(sizes, [](Index size) { return size != 1; }), sizes.end()};
}

}  // namespace

ValueId recognize_layer_norm(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!is_floating(node.type.dtype)) return absent;
  if (node.is(divide)) return match_quotient(rewriter, id, node.operands[0], node.operands[1]);
  if (!node.is(multiply)) return absent;
  return rewriter.either_order(id, [&](ValueId centred, ValueId inverse) {
    if (!rewriter[inverse].is(reciprocal)) return absent;
    return match_quotient(rewriter, id, centred, rewriter[inverse].operands[0]);
  });
}

ValueId absorb_layer_norm_affine(Rewriter& rewriter, ValueId id) {
  const bool scales = rewriter[id].is(multiply);
  if (!scales && !rewriter[id].is(add)) return absent;
  return rewriter.either_order(id, [&](ValueId normalized, ValueId parameter) {
    const ir::Node& norm = rewriter[normalized];
    if (!norm.is<ir::LayerNorm>() || rewriter.uses(normalized) != 1 || !norm.type.ranked)
      return absent;
    // The kernel scales and then shifts, once each.
    if (norm.operand(2) != absent || (scales && norm.operand(1) != absent)) return absent;
    const ir::Type& given = rewriter[parameter].type;
    const Index axis = ir::normalize_axis(norm.as<ir::LayerNorm>()->axis, norm.type.rank());
    if (!given.is_static() || given.rank() > norm.type.rank() ||
        !std::ranges::equal(without_leading_ones(given.sizes),
                            without_leading_ones(std::span(norm.type.sizes).subspan(axis)))) {
      return rewriter.decline(id, "a norm takes in only one value for each element of a row");
    }
    return rewriter.builder(normalized)
        .add(norm.op,
             {norm.operands[0], scales ? parameter : norm.operand(1), scales ? absent : parameter});
  });
}

}  // namespace headrace::compiler
