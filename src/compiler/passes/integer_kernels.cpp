// Gives quantisation's composites, and the products between them, to the kernels for bytes and for
// blocks. Activations are always u8 there: an i8 with the zero point z is a u8 with z + 128.

#include <algorithm>
#include <bit>

#include "base/floats.hpp"
#include "compiler/passes/match.hpp"
#include "compiler/passes/quantized_weights.hpp"
#include "compiler/passes/rules.hpp"
#include "compiler/target.hpp"
#include "graph/api/windows.hpp"
#include "graph/composites/quantization.hpp"

namespace headrace::compiler {
namespace {

using compose::composite_of;
using compose::Values;

// Whether a scale or a zero point is left out, or is one value, or is a list of `length`.
bool is_list(const Rewriter& rewriter, ValueId id, Index length = 1) {
  if (id == absent) return true;
  const ir::Type& type = rewriter[id].type;
  return type.is_static() && type.rank() <= 1 &&
         (type.element_count() == 1 || type.element_count() == length);
}

/// Integers, and what they stand for. The last two may be `absent`.
struct Coded {
  ValueId codes = absent, zero = absent, scale = absent;

  bool fits(const Rewriter& rewriter, Index length = 1) const {
    const DType dtype = rewriter[codes].type.dtype;
    return is_byte(dtype) && is_list(rewriter, zero, length) && is_list(rewriter, scale, length) &&
           (zero == absent || rewriter[zero].type.dtype == dtype) &&
           (scale == absent || is_computed_in_f32(rewriter[scale].type.dtype));
  }
};

Value one_float(const Value& x) {
  return compose::as(compose::type_of(x).rank() == 0 ? x : reshape(x, Shape()), DType::f32);
}

// The zero point that the unsigned form of `dtype` has.
Value unsigned_zero(const Value& zero, DType dtype, const Value& beside) {
  const int raise = dtype == DType::i8 ? 128 : 0;
  if (!zero) return compose::scalar(beside, DType::f32, raise);
  return raise != 0 ? one_float(zero) + raise : one_float(zero);
}

Value quantize_to(DType dtype, const Value& x, const Value& scale, const Value& zero) {
  const Value bytes =
      compose::elementwise(ScalarOp::quantize, {x, scale, unsigned_zero(zero, dtype, x)});
  return dtype == DType::u8 ? bytes
                            : compose::node(ir::BitCast{DType::i8}, {bitwise_xor(bytes, 128)});
}

Value for_each_column(const Value& list, DType dtype, Index columns) {
  return list ? expand(reshape(compose::as(list, dtype), {-1}), {columns}) : list;
}

/// A matmul, or a convolution of any rank, on its way to an `ir::IntegerProduct`.
struct Product {
  bool is_matmul = false;
  ir::Window window = {};
  Index groups = 1;
  Index least_outputs = 1;  ///< Of a group, to keep the target's vectors full.

  Index columns(const ir::Type& weights) const { return weights.sizes[is_matmul ? 1 : 0]; }

  bool takes(const Rewriter& rewriter, const Coded& weights) const {
    const ir::Type& type = rewriter[weights.codes].type;
    return type.element_count() > 0 && (is_matmul ? type.rank() == 2 : type.rank() > 2) &&
           weights.fits(rewriter, columns(type));
  }

  /// `operands` lacks the shifts, and has what `for_each_column` takes.
  Value make(Values operands, const Value& weights_zero, DType result) const {
    using Op = ir::IntegerProduct;
    const ir::Type weights = compose::type_of(operands[1]);
    const Index count = columns(weights);
    const int middle = weights.dtype == DType::u8 ? 128 : 0;
    const bool centred =
        weights_zero ? compose::type_of(weights_zero).is_static() && all_equal(weights_zero, middle)
                     : middle == 0;
    if (!centred) {
      const Value zero = weights_zero ? weights_zero : compose::scalar(operands[1], DType::i32, 0);
      operands[Op::shifts] = middle - for_each_column(zero, DType::i32, count);
    }
    operands[Op::scales] = for_each_column(operands[Op::scales], DType::f32, count);
    const Index joined =
        compose::is_constant(operands[1]) && (!weights_zero || compose::is_constant(weights_zero))
            ? groups_to_join(weights)
            : 1;
    const auto add = [&](const Value& x, const Value& filters, const ir::Window& planar) {
      operands[0] = x;
      operands[1] = filters;
      const Epilogue epilogue{.bias = static_cast<bool>(operands[ir::bias_operand])};
      return compose::node(Op{is_matmul, {planar, groups / joined, epilogue}, {result}}, operands);
    };
    const Value x = operands[0];
    const Value filters = joined > 1 ? join_groups(operands[1], weights_zero, joined) : operands[1];
    if (is_matmul) return add(x, filters, window);
    return compose::convolve_planes(x, filters, window, cast(operands[Op::input_zero], DType::u8),
                                    add);
  }

  // Narrow groups are padded to a vector anyway, so neighbours may as well fill it.
  Index groups_to_join(const ir::Type& filters) const {
    constexpr Index most_bytes = Index{1} << 20;  // Folding writes that much.
    if (groups == 1 || filters.sizes[1] == 1) return 1;
    Index joined = std::max<Index>(least_outputs / (filters.sizes[0] / groups), 1);
    while (groups % joined != 0) --joined;
    return filters.element_count() * joined <= most_bytes ? joined : 1;
  }

  // Each filter meets the channels of `joined` groups, and is 0 for those that are not its own.
  Value join_groups(const Value& filters, const Value& zero, Index joined) const {
    Indices sizes = compose::sizes_of(filters);
    const Index count = sizes[0];
    Indices own(count);
    for (Index filter = 0; filter < count; ++filter)
      own[filter] = filter / (count / groups) % joined;
    const Value is_own =
        equal(compose::integers(filters, own, {count, 1, 1}),
              compose::integers(filters, compose::count_from(0, joined), {joined, 1}));
    const Value others =
        zero ? reshape(zero, {-1, 1, 1}) : compose::scalar(filters, filters.dtype(), 0);
    sizes[1] *= joined;
    return reshape(where(is_own, reshape(filters, {count, 1, -1}), others), sizes);
  }

  static bool all_equal(const Value& x, double value) {
    return compose::is_constant(x) &&
           std::ranges::all_of(compose::numbers_of(x), [&](double each) { return each == value; });
  }
};

Values product_operands(const Value& x, const Value& zero, const Value& weights) {
  Values operands(ir::IntegerProduct::count);
  operands[0] = as_unsigned(x);
  operands[1] = weights;
  operands[ir::IntegerProduct::input_zero] = unsigned_zero(zero, x.dtype(), x);
  return operands;
}

/// `compose::IntegerMatmul` with a batch of right matrices, each a group of a pointwise
/// convolution.
struct BatchedByteMatmul {
  /// Smaller matrices are multiplied faster as floats, which need no packing.
  static constexpr Index least_size = 32;

  static ir::Type infer(const ir::Operands& in) { return compose::IntegerMatmul::infer(in); }
  static Value decompose(const Values& in) {
    const Indices left = compose::sizes_of(in[0]), right = compose::sizes_of(in[1]);
    const Index rows = left.end()[-2], depth = left.back(), columns = right.back();
    const Indices sizes =
        ir::product_type(compose::type_of(in[0]), compose::type_of(in[1]), DType::i32).sizes;
    if (std::min({rows, depth, columns}) < least_size || ir::product(sizes) == 0)
      return compose::IntegerMatmul::decompose(in);
    const Indices batch = compose::part_of(sizes, 0, std::ssize(sizes) - 2);
    const Index groups = ir::product(batch);
    const auto matrices = [&](const Value& x, Index height, Index width) {
      return reshape(expand(x, compose::joined({batch, {height, width}})), {groups, height, width});
    };
    const Value pixels =
        reshape(transpose(matrices(in[0], rows, depth), {1, 0, 2}), {1, 1, rows, groups * depth});
    const Value filters = reshape(transpose(matrices(in[1], depth, columns), {0, 2, 1}),
                                  {groups * columns, depth, 1, 1});
    const Value sums = Product{false, {}, groups}.make(
        product_operands(transpose(pixels, {0, 3, 1, 2}), in[2], filters), in[3], DType::i32);
    return reshape(transpose(reshape(sums, {groups, columns, rows}), {0, 2, 1}), sizes);
  }
  HEADRACE_ATTRIBUTES(BatchedByteMatmul);
};

ValueId from_batched_integers(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (rewriter[node.operands[0]].type.rank() < 2 ||
      !Coded{node.operands[0], node.operand(2)}.fits(rewriter) ||
      !Coded{node.operands[1], node.operand(3)}.fits(rewriter))
    return absent;
  return build_results(rewriter, id, node.operands, [](const Values& in) {
    return Values{compose::written_out(BatchedByteMatmul{}, in)};
  });
}

// (x, weights, their zero points)
ValueId from_integers(Rewriter& rewriter, ValueId id, const Product& product) {
  const ir::Node& node = rewriter[id];
  if (!Coded{node.operands[0], node.operand(2)}.fits(rewriter) ||
      !product.takes(rewriter, {node.operands[1], node.operand(3)}))
    return absent;
  return build_results(rewriter, id, node.operands, [&](const Values& in) {
    return Values{product.make(product_operands(in[0], in[2], in[1]), in[3], DType::i32)};
  });
}

// The operands of `compose::QuantizedMatmul`, and for a convolution its bias.
ValueId from_quantized(Rewriter& rewriter, ValueId id, const Product& product) {
  const ir::Node& node = rewriter[id];
  const std::vector<ValueId>& ids = node.operands;
  const ValueId bias = node.operand(8);
  if (!Coded{ids[0], ids[2], ids[1]}.fits(rewriter) ||
      !Coded{ids[7], ids[7], ids[6]}.fits(rewriter) ||
      !product.takes(rewriter, {ids[3], ids[5], ids[4]}) ||
      (bias != absent &&
       rewriter[bias].type != ir::Type{DType::i32, {product.columns(rewriter[ids[3]].type)}}))
    return absent;
  return build_results(rewriter, id, ids, [&](const Values& in) {
    Values operands = product_operands(in[0], in[2], in[3]);
    operands[ir::IntegerProduct::scales] =
        one_float(in[1]) * compose::as(in[4], DType::f32) / one_float(in[6]);
    if (bias != absent) operands[ir::IntegerProduct::offsets] = in[8];
    const Value steps = product.make(operands, in[5], DType::f32);
    return Values{quantize_to(in[7].dtype(), steps, compose::scalar(steps, DType::f32, 1), in[7])};
  });
}

// A product in floats of dequantised bytes with dequantised weights.
ValueId from_group(Rewriter& rewriter, ValueId id, const Product& product) {
  const ir::Node& node = rewriter[id];
  const ir::Node& input = rewriter[node.operands[0]];
  if (!input.is(ScalarOp::dequantize)) return absent;
  std::optional<QuantizedWeights> source = match_quantized_weights(rewriter, node.operands[1]);
  if (!source || source->op.block != 0) return absent;
  source->operands.resize(3, absent);
  const Coded weights{source->operands[0], source->operands[2], source->operands[1]};
  if (!rewriter[weights.codes].is<ir::Constant>() || !product.takes(rewriter, weights))
    return absent;
  if (!source->per_tensor && source->op.axis != (product.is_matmul ? 1 : 0))
    return rewriter.decline(id, "its weights' scales differ along the axis that it sums over");
  const ir::Type& type = rewriter[weights.codes].type;
  if (type.element_count() / product.columns(type) > INT32_MAX / (255 * 255))
    return rewriter.decline(id, "its sums could overflow 32 bits");
  const std::vector<ValueId> ids{input.operands[0],
                                 input.operands[1],
                                 input.operands[2],
                                 weights.codes,
                                 weights.scale,
                                 weights.zero,
                                 node.operand(ir::bias_operand)};
  const auto build = [&](const Values& in) {
    Values operands = product_operands(in[0], in[2], in[3]);
    operands[ir::bias_operand] = in[6];
    operands[ir::IntegerProduct::scales] = compose::as(in[4], DType::f32);
    if (compose::is_constant(in[1])) {
      operands[ir::IntegerProduct::scales] = in[1] * operands[ir::IntegerProduct::scales];
    } else {
      operands[ir::IntegerProduct::input_scale] = in[1];
    }
    return Values{product.make(operands, in[5], DType::f32)};
  };
  return build_results(rewriter, id, ids, build);
}

ValueId from_quantize(Rewriter& rewriter, ValueId id, const compose::Quantize& op) {
  const ir::Node& node = rewriter[id];
  if (match_quantized_weights(rewriter, node.operands[0])) return absent;  // They stay weights.
  if (!is_byte(op.dtype) || !is_computed_in_f32(op.precision) || op.block != 0 ||
      !is_computed_in_f32(rewriter[node.operands[0]].type.dtype) ||
      !is_list(rewriter, node.operands[1]) || !is_list(rewriter, node.operand(2)) ||
      (node.operand(2) != absent && rewriter[node.operand(2)].type.dtype != op.dtype))
    return absent;
  return build_results(rewriter, id, node.operands, [&](const Values& in) {
    return Values{quantize_to(op.dtype, compose::as(in[0], DType::f32), one_float(in[1]), in[2])};
  });
}

ValueId from_dequantize(Rewriter& rewriter, ValueId id, const compose::Dequantize& op) {
  const ir::Node& node = rewriter[id];
  // Weights wait for their product.
  if (is_stored(rewriter, node.operands[0]) || op.block != 0 || !is_computed_in_f32(op.dtype) ||
      !Coded{node.operands[0], node.operand(2), node.operands[1]}.fits(rewriter))
    return absent;
  return build_results(rewriter, id, node.operands, [&](const Values& in) {
    const Values operands{as_unsigned(in[0]), one_float(in[1]),
                          unsigned_zero(in[2], in[0].dtype(), in[0])};
    return Values{compose::as(compose::elementwise(ScalarOp::dequantize, operands), op.dtype)};
  });
}

ValueId from_dynamic_quantize(Rewriter& rewriter, ValueId id) {
  if (rewriter[rewriter[id].operands[0]].type.dtype != DType::f32) return absent;
  return build_results(rewriter, id, rewriter[id].operands, [](const Values& in) {
    const Value range = compose::node(ir::FitRange{}, {in[0]});
    const Value scale = reshape(slice(range, 0, 0, 1), Shape()),
                zero = reshape(slice(range, 0, 1, 2), Shape());
    return Values{compose::elementwise(ScalarOp::quantize, {in[0], scale, zero}), scale,
                  cast(zero, DType::u8)};
  });
}

ValueId from_blocks(Rewriter& rewriter, ValueId id, const compose::BlockMatmul& op,
                    const Target& target) {
  const ir::Node& node = rewriter[id];
  const ir::Operands in(rewriter.program(), node.operands);
  if (!in.is_constant(1) || !in.is_constant(2) || in[1].element_count() == 0 || op.k == 0 ||
      op.block < 16 || op.block > 256 ||
      !std::has_single_bit(static_cast<std::uint64_t>(op.block)) ||
      !is_computed_in_f32(in[0].dtype) || !is_computed_in_f32(in[2].dtype) ||
      (in.has(3) && (!in.is_constant(3) || in[3].dtype != DType::u8)))
    return absent;
  return build_results(rewriter, id, node.operands, [&](const Values& values) {
    const Value scales =
        values[2].dtype() == DType::f16 ? values[2] : compose::as(values[2], DType::f32);
    ir::BlockProduct kernel{op.k, op.bits, op.block,
                            op.rounds_input || target.traits().rounds_block_inputs};
    kernel.declared_half = is_half(values[0].dtype());
    const Value product = compose::node(
        kernel, {compose::as(values[0], DType::f32), values[1], {}, {}, scales, values[3]});
    return Values{compose::as(product, values[0].dtype())};
  });
}

}  // namespace

ValueId choose_integer_kernel(Rewriter& rewriter, ValueId id, const Target& target) {
  const ir::Node& node = rewriter[id];
  if (const auto* op = composite_of<compose::BlockMatmul>(node))
    return from_blocks(rewriter, id, *op, target);
  if (!target.has_kernel({ir::IntegerProduct{}})) return absent;
  const auto convolution = [&](const auto& op) {
    return Product{false, op.window, op.groups, target.traits().least_group_outputs};
  };
  if (const auto* op = node.as<ir::Convolution>()) {
    const bool plain = op->epilogue == Epilogue{.bias = op->epilogue.bias};
    return plain ? from_group(rewriter, id, convolution(*op)) : absent;
  }
  if (const auto* op = node.as<ir::Matmul>())
    return op->epilogue == Epilogue{} ? from_group(rewriter, id, {true}) : absent;
  if (!node.is<ir::Composite>()) return absent;
  if (const auto* op = composite_of<compose::Quantize>(node))
    return from_quantize(rewriter, id, *op);
  if (const auto* op = composite_of<compose::Dequantize>(node))
    return from_dequantize(rewriter, id, *op);
  if (const auto* op = composite_of<compose::VolumeConvolution>(node))
    return from_group(rewriter, id, convolution(*op));
  if (const auto* op = composite_of<compose::IntegerConvolution>(node))
    return from_integers(rewriter, id, convolution(*op));
  if (const auto* op = composite_of<compose::QuantizedConvolution>(node))
    return from_quantized(rewriter, id, convolution(*op));
  if (composite_of<compose::IntegerMatmul>(node) != nullptr) {
    return rewriter[node.operands[1]].type.rank() > 2 ? from_batched_integers(rewriter, id)
                                                      : from_integers(rewriter, id, {true});
  }
  if (composite_of<compose::QuantizedMatmul>(node) != nullptr)
    return from_quantized(rewriter, id, {true});
  return composite_of<compose::DynamicQuantize>(node) != nullptr
             ? from_dynamic_quantize(rewriter, id)
             : absent;
}

}  // namespace headrace::compiler
