// Moves what is done to dequantised weights in front of their `Dequantize`, so that they stay as
// small as the file has them up to the product that reads them.

#include <algorithm>

#include "compiler/passes/match.hpp"
#include "compiler/passes/quantized_weights.hpp"
#include "compiler/passes/rules.hpp"

namespace headrace::compiler {
namespace {

// `change` is applied to the codes, and to the parameters that have an element for each block.
template <class Change>
ValueId dequantize_changed(Rewriter& rewriter, ValueId id, const QuantizedWeights& weights,
                           const Change& change) {
  return build_results(rewriter, id, weights.operands, [&](compose::Values in) {
    for (std::size_t index = 0; index < in.size(); ++index) {
      if (index == 0 ||
          (weights.op.block > 0 && in[index] && compose::type_of(in[index]).element_count() != 1))
        in[index] = change(in[index], index == 0);
    }
    return compose::Values{compose::composite(weights.op, in)};
  });
}

ValueId transpose_weights(Rewriter& rewriter, ValueId id, QuantizedWeights weights) {
  const Indices order = rewriter[id].as<ir::Transpose>()->permutation(std::ssize(weights.sizes));
  weights.op.axis = std::ranges::find(order, weights.op.axis) - order.begin();
  return dequantize_changed(rewriter, id, weights,
                            [&](const Value& x, bool /*is_codes*/) { return transpose(x, order); });
}

// The axis of the new sizes that the parameters can follow. It has the stride of the old one, and
// either its size too, or whole blocks.
std::optional<Index> axis_after_reshape(const QuantizedWeights& weights, const Indices& sizes) {
  if (weights.per_tensor) return 0;
  const Index block = weights.op.block, size = weights.sizes[weights.op.axis];
  const Index stride = ir::product(compose::part_of(weights.sizes, weights.op.axis + 1));
  for (Index axis = 0; axis < std::ssize(sizes); ++axis) {
    const bool fits =
        sizes[axis] == size || (block > 0 && size % block == 0 && sizes[axis] % block == 0);
    if (fits && ir::product(compose::part_of(sizes, axis + 1)) == stride) return axis;
  }
  return {};
}

ValueId reshape_weights(Rewriter& rewriter, ValueId id, QuantizedWeights weights) {
  const ir::Type type = rewriter[id].type;
  // A shape that is still to be computed has not been checked.
  if (!type.is_static() || type.element_count() != ir::product(weights.sizes)) return absent;
  const std::optional<Index> axis = axis_after_reshape(weights, type.sizes);
  if (!axis) return absent;
  weights.op.axis = *axis;
  return dequantize_changed(rewriter, id, weights, [&](const Value& x, bool is_codes) {
    return reshape(x, is_codes ? type.sizes : weights.op.parameter_sizes(type.sizes));
  });
}

ValueId dequantize_to_f32(Rewriter& rewriter, ValueId id, QuantizedWeights weights) {
  weights.op.dtype = DType::f32;
  ir::Builder builder = rewriter.builder(id);
  // The scales of blocks are many enough to be worth keeping in 16 bits.
  if (ValueId& scale = weights.operands[1];
      weights.op.block == 0 && size_of(builder.dtype(scale)) == 2)
    scale = builder.cast(scale, DType::f32);
  return builder.add(compose::define(weights.op), weights.operands, rewriter[id].type);
}

// Rows that end on a byte before and after need no byte moved.
ValueId reshape_packed(Rewriter& rewriter, ValueId id, const compose::Decode& decode) {
  const ir::Type& type = rewriter[id].type;
  const Index per_byte = 8 / decode.encoding.bits();
  if (!type.is_static() || type.rank() == 0 || decode.count % per_byte != 0 ||
      type.sizes.back() % per_byte != 0)
    return absent;
  Indices sizes = type.sizes;
  sizes.back() /= per_byte;
  ir::Builder builder = rewriter.builder(id);
  const ValueId bytes = builder.reshape(rewriter[rewriter[id].operands[0]].operands[0], sizes);
  return builder.add(compose::define(compose::Decode{decode.encoding, type.sizes.back()}), {bytes},
                     type);
}

// ONNX Runtime quantises weights that several layers share once more for each. That is folded.
ValueId quantize_again(Rewriter& rewriter, ValueId id, const compose::Quantize& op) {
  const std::optional<QuantizedWeights> weights =
      match_quantized_weights(rewriter, rewriter[id].operands[0]);
  if (!weights) return absent;
  std::vector<ValueId> operands = rewriter[id].operands;
  ir::Builder builder = rewriter.builder(id);
  operands[0] =
      compose::decompose(builder, compose::define(weights->op), weights->operands).front();
  return compose::decompose(builder, compose::define(op), operands).front();
}

ValueId gather_compact(Rewriter& rewriter, ValueId id) {
  const ValueId table = rewriter[id].operands[0];
  const Index rank = rewriter[table].type.rank();
  const std::optional<QuantizedWeights> weights = match_quantized_weights(rewriter, table);
  if (!weights && decoded_constant(rewriter, table) == nullptr) return absent;
  const Index axis = ir::normalize_axis(rewriter[id].as<ir::Gather>()->axis, rank);
  if (!weights && axis == rank - 1) return absent;
  std::vector<ValueId> operands = weights ? weights->operands : std::vector{table};
  operands.push_back(rewriter[id].operands[1]);
  return build_results(rewriter, id, operands, [&](const compose::Values& in) {
    return compose::Values{weights ? weights->op.gathered(in, in.back(), axis)
                                   : compose::gather_encoded(in[0], in.back(), axis)};
  });
}

}  // namespace

ValueId look_through_weights(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (node.is<ir::Gather>()) return gather_compact(rewriter, id);
  if (const auto* op = compose::composite_of<compose::Quantize>(node))
    return quantize_again(rewriter, id, *op);
  const bool widens = node.is(ScalarOp::cast) && node.type.dtype == DType::f32;
  if (!widens && !node.is<ir::Transpose>() && !node.is_reshape()) return absent;
  if (const auto* decode = decoded_constant(rewriter, node.operands[0]))
    return node.is_reshape() ? reshape_packed(rewriter, id, *decode) : absent;
  std::optional<QuantizedWeights> weights = match_quantized_weights(rewriter, node.operands[0]);
  if (!weights) return absent;
  if (widens) return dequantize_to_f32(rewriter, id, std::move(*weights));
  return node.is_reshape() ? reshape_weights(rewriter, id, std::move(*weights))
                           : transpose_weights(rewriter, id, std::move(*weights));
}

bool is_worth_keeping_compact(const ir::Node& node) {
  return node.is<ir::Constant>() && size_of(node.type.dtype) <= 2 &&
         node.type.element_count() >= least_compact_elements;
}

}  // namespace headrace::compiler
