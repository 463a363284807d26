// What a product of bytes takes into its store: the scaling of its sums, their rounding to bytes, a
// residual in bytes, and a table. epilogue.cpp adds what any product in f32 takes.

#include <algorithm>
#include <cmath>

#include "compiler/passes/match.hpp"
#include "compiler/passes/rules.hpp"

namespace headrace::compiler {
namespace {

using Op = ir::IntegerProduct;

// A copy of a product that only one node reads, for a rule to extend.
class Extended {
 public:
  Extended(Rewriter& rewriter, ValueId id, DType result) : builder_(rewriter.builder(id)) {
    const ir::Node& node = rewriter[id];
    if (!node.is<Op>() || node.type.dtype != result || rewriter.uses(id) != 1) return;
    op = *node.as<Op>();
    operands = node.operands;
    operands.resize(Op::count, absent);
    columns = rewriter[operands[1]].type.sizes[op.is_matmul ? 1 : 0];
  }

  explicit operator bool() const { return !operands.empty(); }
  bool has(std::size_t operand) const { return operands[operand] != absent; }
  Epilogue& epilogue() { return op.convolution.epilogue; }
  ir::Builder& builder() { return builder_; }
  ValueId add() { return builder_.add(op, operands); }

  Op op;
  std::vector<ValueId> operands;
  Index columns = 0;

 private:
  ir::Builder builder_;
};

ValueId absorb_offsets(Rewriter& rewriter, ValueId x, ValueId offsets) {
  Extended product(rewriter, x, DType::i32);
  if (!product || !product.op.is_matmul || product.has(Op::offsets) ||
      rewriter[offsets].type != ir::Type{DType::i32, {product.columns}})
    return absent;
  product.operands[Op::offsets] = offsets;
  return product.add();
}

// Dynamic quantisation multiplies by the product of a computed scale and constant ones.
ValueId absorb_input_scale(Rewriter& rewriter, ValueId x, ValueId factor) {
  Extended product(rewriter, x, DType::f32);
  if (!product || product.has(Op::input_scale) || product.epilogue() != Epilogue{}) return absent;
  const auto take = [&](ValueId scale) {
    if (rewriter[scale].is<ir::Constant>() || rewriter[scale].type != ir::Type{DType::f32, {}})
      return absent;
    product.operands[Op::input_scale] = scale;
    return product.add();
  };
  if (!rewriter[factor].is(ScalarOp::multiply)) return take(factor);
  return rewriter.either_order(factor, [&](ValueId scale, ValueId rest) {
    const ValueId scaled = rewriter[rest].is<ir::Constant>() ? take(scale) : absent;
    return scaled != absent ? product.builder().apply(ScalarOp::multiply, scaled, rest) : absent;
  });
}

// Quantising is monotonic, so bounds on a value are bounds on its byte.
struct Rounded {
  ValueId value = absent;
  ByteScale range;
  Requantization::Rounding rounding{range.zero};

  void bound(double low, double high) {
    const auto byte_of = [&](double bound) {
      const float steps = std::nearbyint(static_cast<float>(bound) / range.scale);
      return static_cast<int>(
          std::clamp<double>(steps + static_cast<float>(range.zero), rounding.low, rounding.high));
    };
    rounding = {range.zero, byte_of(low), byte_of(high)};
  }

  void peel_bounds(const Rewriter& rewriter) {
    while (rewriter.uses(value) == 1) {
      const WithScalar low = match_lower_bound(rewriter, value);
      const WithScalar step = low ? low : match_with_scalar(rewriter, value, ScalarOp::min);
      if (!step || std::isnan(step.scalar)) return;
      bound(low ? step.scalar : -HUGE_VAL, low ? HUGE_VAL : step.scalar);
      value = step.value;
    }
  }
};

ValueId absorb_rounding(Rewriter& rewriter, Rounded rounded) {
  Extended product(rewriter, rounded.value, DType::f32);
  if (!product) return absent;
  Epilogue& epilogue = product.epilogue();
  if (epilogue.residual || !traits_of(epilogue.activation).is_clamp) return absent;
  if (epilogue.activation == Epilogue::Activation::clip) rounded.bound(epilogue.low, epilogue.high);
  epilogue = {.bias = epilogue.bias};
  product.op.requantization = {DType::u8, rounded.rounding};
  ir::Builder& builder = product.builder();
  if (!product.has(Op::scales))
    product.operands[Op::scales] = builder.add(
        ir::Expand{}, {builder.scalar(DType::f32, 1), builder.integers({product.columns})});
  for (const std::size_t index : {ir::bias_operand, std::size_t{Op::scales}}) {
    ValueId& operand = product.operands[index];
    if (operand != absent)
      operand =
          builder.apply(ScalarOp::divide, operand, builder.scalar(DType::f32, rounded.range.scale));
  }
  return product.add();
}

ValueId absorb_byte_residual(Rewriter& rewriter, const Rounded& rounded) {
  if (!rewriter[rounded.value].is(ScalarOp::add) || rewriter.uses(rounded.value) != 1)
    return absent;
  return rewriter.either_order(rounded.value, [&](ValueId first, ValueId second) {
    const auto own = match_bytes(rewriter, first, ScalarOp::dequantize);
    const auto other = match_bytes(rewriter, second, ScalarOp::dequantize);
    if (!own || !other || rewriter.uses(first) != 1 ||
        !same_shape(rewriter[first].type, rewriter[second].type))
      return absent;
    Extended product(rewriter, rewriter[first].operands[0], DType::u8);
    Requantization& rule = product.op.requantization;
    if (!product || product.epilogue().residual || product.has(Op::table) ||
        rule.first.zero != own->zero)
      return absent;
    rule.second = rounded.rounding;
    rule.own_scale = own->scale / rounded.range.scale;
    rule.residual_scale = other->scale / rounded.range.scale;
    rule.residual_zero = other->zero;
    product.epilogue().residual = true;
    product.operands[ir::residual_operand] = rewriter[second].operands[0];
    return product.add();
  });
}

ValueId absorb_table(Rewriter& rewriter, const ir::Node& lookup) {
  Extended product(rewriter, lookup.operands[0], DType::u8);
  if (!product) return absent;
  ValueId& table = product.operands[Op::table];
  table = table != absent ? product.builder().add(ir::Lookup{}, {table, lookup.operands[1]})
                          : lookup.operands[1];
  return product.add();
}

}  // namespace

ValueId absorb_requantization(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (node.is<ir::Lookup>()) return absorb_table(rewriter, node);
  if (!node.is<ir::Elementwise>()) return absent;
  const auto follows_product = [&](ValueId operand) { return rewriter[operand].is<Op>(); };
  if (const auto range = match_bytes(rewriter, id, ScalarOp::quantize)) {
    Rounded rounded{node.operands[0], *range};
    rounded.peel_bounds(rewriter);
    return follows_product(rounded.value) ? absorb_rounding(rewriter, rounded)
                                          : absorb_byte_residual(rewriter, rounded);
  }
  if (std::ranges::none_of(node.operands, follows_product)) return absent;
  if (node.is(ScalarOp::add))
    return rewriter.either_order(
        id, [&](ValueId x, ValueId other) { return absorb_offsets(rewriter, x, other); });
  if (node.is(ScalarOp::multiply))
    return rewriter.either_order(
        id, [&](ValueId x, ValueId other) { return absorb_input_scale(rewriter, x, other); });
  Extended product(rewriter, node.operands[0], DType::i32);
  if (!product || !node.is(ScalarOp::cast) || node.type.dtype != DType::f32) return absent;
  product.op.requantization.result = DType::f32;
  return product.add();
}

}  // namespace headrace::compiler
