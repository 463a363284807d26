#include <algorithm>
#include <map>

#include "base/floats.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/passes/match.hpp"
#include "compiler/passes/rules.hpp"
#include "compiler/target.hpp"

namespace headrace::compiler {
namespace {

bool is_constant_matrix(const ir::Node& node) {
  return node.is<ir::Constant>() && is_computed_in_f32(node.type.dtype) && node.type.rank() == 2 &&
         node.type.element_count() > 0;
}

bool are_constants(const Rewriter& rewriter, std::span<const ValueId> ids) {
  return std::ranges::all_of(
      ids, [&](ValueId id) { return id == absent || rewriter[id].is<ir::Constant>(); });
}

ValueId pack_recurrence_blocks(Rewriter& rewriter, ValueId id, const Target& target,
                               Packer& packer) {
  const ir::Recurrence& op = *rewriter[id].as<ir::Recurrence>();
  std::vector<ValueId> operands = rewriter[id].operands;
  const auto rest = std::span(operands).subspan(ir::Recurrence::first_matrix);
  if (!are_constants(rewriter, rest)) return absent;
  ir::Builder builder = rewriter.builder(id);
  for (Index gate = 0; gate < op.gates; ++gate) {
    const ValueId codes = rest[gate];
    const ir::Node product = gate_product(rewriter.program(), rewriter[id], gate);
    rest[gate] = builder.leaf(target.pack(rewriter.program(), product, codes, false, packer),
                              rewriter[codes].type);
  }
  operands.resize(ir::Recurrence::first_matrix + op.gates);
  return builder.add(op, std::move(operands));
}

ValueId pack_recurrence(Rewriter& rewriter, ValueId id, const Target& target, Packer& packer) {
  if (rewriter[id].as<ir::Recurrence>()->block != 0)
    return pack_recurrence_blocks(rewriter, id, target, packer);
  std::vector<ValueId> operands = rewriter[id].operands;
  const auto matrices = std::span(operands).subspan(ir::Recurrence::first_matrix);
  const auto packs = [&](ValueId matrix) {
    return is_constant_matrix(rewriter[matrix]) &&
           target.packed_type(rewriter.program(), rewriter[id], matrix);
  };
  if (!std::ranges::all_of(matrices, packs)) return absent;
  ir::Builder builder = rewriter.builder(id);
  for (ValueId& matrix : matrices) {
    matrix = builder.leaf(
        target.pack(rewriter.program(), rewriter[id], matrix, rewriter.uses(matrix) == 1, packer),
        rewriter[matrix].type);
  }
  return builder.add(rewriter[id].op, std::move(operands));
}

// Packed weights by their codes, scales and zero points, their bits, and `rounds_input`.
using PackedBlocks = std::map<std::tuple<ValueId, ValueId, ValueId, Index, bool>, ValueId>;

// For a target that reads blocks as they lie. `narrowed` has the scales that were tried before.
ValueId narrow_scales(Rewriter& rewriter, ValueId id, std::map<ValueId, ValueId>& narrowed) {
  const ir::Node& node = rewriter[id];
  const ValueId given = node.operands[ir::BlockProduct::scales];
  const auto* scales = rewriter[given].as<ir::Constant>();
  if (scales == nullptr) return absent;
  ir::Builder builder = rewriter.builder(id);
  const auto [entry, added] = narrowed.try_emplace(given, absent);
  if (added) {
    const WeightFormat format = blocks_problem(rewriter.program(), node).format;
    if (const Packer::Data halves = narrowed_scales(format, *scales->data))
      entry->second = builder.constant({DType::f16, rewriter[given].type.sizes}, halves);
  }
  if (entry->second == absent) return absent;
  std::vector<ValueId> operands = node.operands;
  operands[ir::BlockProduct::scales] = entry->second;
  return builder.add(node.op, std::move(operands));
}

ValueId pack_block_product(Rewriter& rewriter, ValueId id, const Target& target, Packer& packer,
                           PackedBlocks& shared) {
  const ir::Node& node = rewriter[id];
  const ir::BlockProduct& op = *node.as<ir::BlockProduct>();
  const ValueId codes = node.operands[1];
  if (!rewriter[codes].is<ir::Constant>() ||
      !are_constants(rewriter, std::span(node.operands).subspan(ir::BlockProduct::scales)))
    return absent;
  ir::Builder builder = rewriter.builder(id);
  const auto [entry, added] =
      shared.try_emplace({codes, node.operands[ir::BlockProduct::scales],
                          node.operand(ir::BlockProduct::zero_points), op.bits, op.rounds_input});
  ValueId& packed = entry->second;
  if (added)
    packed = builder.leaf(target.pack(rewriter.program(), node, codes, false, packer),
                          rewriter[codes].type);
  return builder.add(node.op, {node.operands[0], packed, node.operands[ir::bias_operand],
                               node.operands[ir::residual_operand]});
}

}  // namespace

Rewriter::Rule pack_weights(const Target& target, Packer& packer) {
  // Layers that share a weight, and use it alike, share its packed form.
  using Use = std::tuple<ValueId, DType, Index, Indices, Indices>;
  return [&target, &packer, packed = std::map<Use, ValueId>(), blocks = PackedBlocks(),
          scales = std::map<ValueId, ValueId>()](Rewriter& rewriter, ValueId id) mutable {
    const ir::Node& node = rewriter[id];
    if (node.is<ir::Recurrence>()) return pack_recurrence(rewriter, id, target, packer);
    if (node.is<ir::BlockProduct>()) {
      return target.traits().most_block_rows != 0
                 ? narrow_scales(rewriter, id, scales)
                 : pack_block_product(rewriter, id, target, packer, blocks);
    }
    const ir::Convolution* convolution = convolution_of(node);
    if (convolution == nullptr && !node.is<ir::Matmul>()) return absent;
    const ir::Node& weights = rewriter[node.operands[1]];
    const bool suits = node.is<ir::Matmul>()
                           ? is_constant_matrix(weights)
                           : weights.is<ir::Constant>() && weights.type.element_count() > 0;
    const std::optional<DType> storage =
        suits ? target.packed_type(rewriter.program(), node, node.operands[1]) : std::nullopt;
    if (!storage) return widen_weights(rewriter, id);

    Use use{node.operands[1], *storage, 0, {}, {}};
    if (convolution != nullptr) {
      use = {node.operands[1], *storage, convolution->groups, convolution->window.strides,
             convolution->window.dilations};
    }
    ir::Builder builder = rewriter.builder(id);
    const auto [entry, added] = packed.try_emplace(use, absent);
    if (added) {
      const bool last_use = rewriter.uses(node.operands[1]) == 1;
      entry->second = builder.leaf(
          target.pack(rewriter.program(), node, node.operands[1], last_use, packer), weights.type);
    }
    std::vector<ValueId> operands = node.operands;
    operands[1] = entry->second;
    return builder.add(node.op, std::move(operands));
  };
}

}  // namespace headrace::compiler
