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

// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon), from its numerator and its denominator.
ValueId match_quotient(Rewriter& rewriter, ValueId id, ValueId centred, ValueId deviation) {
  if (!rewriter[centred].is(subtract) || !rewriter[deviation].is(sqrt)) return absent;
  const Mean mean = match_mean(rewriter, rewriter[centred].operands[1]);
  const WithScalar sum = match_with_scalar(rewriter, rewriter[deviation].operands[0], add);
  if (mean.of != rewriter[centred].operands[0] || !sum) return absent;
  const Mean variance = match_mean(rewriter, sum.value);
  if (variance.of == absent || variance.first_axis != mean.first_axis) return absent;
  const ir::Node& square = rewriter[variance.of];
  if (!square.is(multiply) || square.operands != std::vector{centred, centred}) return absent;
  return rewriter.builder(id).add(ir::LayerNorm{mean.first_axis, sum.scalar}, {mean.of});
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
      return absent;
    }
    return rewriter.builder(normalized)
        .add(norm.op,
             {norm.operands[0], scales ? parameter : norm.operand(1), scales ? absent : parameter});
  });
}

}  // namespace headrace::compiler
