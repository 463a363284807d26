// With few rows, a launch takes longer than a norm or a gate, so a block-quantised product does
// them itself. Each of its groups repeats the norm, which would not pay with many rows.

#include "compiler/passes/rules.hpp"
#include "compiler/target.hpp"

namespace headrace::compiler {
namespace {

using ir::BlockProduct;

bool has_few_rows(const ir::Node& node, Index most) {
  return node.is<BlockProduct>() && node.type.is_static() &&
         node.type.element_count() <= most * node.type.sizes.back();
}

std::vector<ValueId> all_operands(const ir::Node& product) {
  std::vector<ValueId> operands = product.operands;
  operands.resize(BlockProduct::count, absent);
  return operands;
}

// The norm itself goes once all its users have taken it in.
ValueId absorb_norm(Rewriter& rewriter, ValueId id) {
  BlockProduct op = *rewriter[id].as<BlockProduct>();
  const ir::Node& input = rewriter[rewriter[id].operands[0]];
  const auto* norm = input.as<ir::LayerNorm>();
  if (op.normalizes || norm == nullptr || norm->centred || input.operand(2) != absent ||
      ir::normalize_axis(norm->axis, input.type.rank()) != input.type.rank() - 1)
    return absent;
  op.normalizes = true;
  op.epsilon = norm->epsilon;
  std::vector<ValueId> operands = all_operands(rewriter[id]);
  operands[0] = input.operands[0];
  operands[BlockProduct::norm_scale] = input.operand(1);
  return rewriter.builder(id).add(op, std::move(operands));
}

// Whether two products read the same rows alike, and matrices of one format.
bool are_twins(const Rewriter& rewriter, const ir::Node& gate, const ir::Node& gated) {
  BlockProduct plain = *gate.as<BlockProduct>();
  plain.epilogue = {};
  const auto same = [&](std::size_t index) { return gate.operand(index) == gated.operand(index); };
  const auto alike = [&](std::size_t index) {
    if (gate.operand(index) == absent || gated.operand(index) == absent) return same(index);
    return rewriter[gate.operands[index]].type == rewriter[gated.operands[index]].type;
  };
  return plain == *gated.as<BlockProduct>() && same(0) && same(BlockProduct::norm_scale) &&
         alike(1) && alike(BlockProduct::scales) && alike(BlockProduct::zero_points);
}

// epilogue(x * gate's weights) * (x * gated weights), as in SwiGLU and GeGLU.
ValueId absorb_gate(Rewriter& rewriter, ValueId gate, ValueId gated, Index most_rows) {
  const auto is_free = [&](ValueId id) {
    return has_few_rows(rewriter[id], most_rows) && rewriter.uses(id) == 1 &&
           rewriter[id].operand(BlockProduct::gated_codes) == absent;
  };
  const ir::Node& second = rewriter[gated];
  if (!is_free(gate) || !is_free(gated) || !are_twins(rewriter, rewriter[gate], second))
    return absent;
  std::vector<ValueId> operands = all_operands(rewriter[gate]);
  operands[BlockProduct::gated_codes] = second.operands[1];
  operands[BlockProduct::gated_scales] = second.operands[BlockProduct::scales];
  operands[BlockProduct::gated_zero_points] = second.operand(BlockProduct::zero_points);
  return rewriter.builder(gate).add(rewriter[gate].op, std::move(operands));
}

}  // namespace

Rewriter::Rule fuse_block_rows(const Target& target) {
  return [most_rows = target.traits().most_block_rows](Rewriter& rewriter, ValueId id) {
    if (most_rows == 0) return absent;
    if (has_few_rows(rewriter[id], most_rows)) return absorb_norm(rewriter, id);
    if (!rewriter[id].is(ScalarOp::multiply)) return absent;
    return rewriter.either_order(id, [&](ValueId gate, ValueId gated) {
      return absorb_gate(rewriter, gate, gated, most_rows);
    });
  };
}

}  // namespace headrace::compiler
