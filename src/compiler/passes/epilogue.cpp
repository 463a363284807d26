#include <algorithm>
#include <cmath>
#include <limits>

#include "base/floats.hpp"
#include "compiler/passes/match.hpp"
#include "compiler/passes/rules.hpp"

namespace headrace::compiler {
namespace {

using Activation = Epilogue::Activation;
constexpr float infinity = std::numeric_limits<float>::infinity();

bool has_epilogue(const ir::Node& node) {
  // A gate is applied after the epilogue, so nothing more can join that.
  if (node.is<ir::BlockProduct>()) return node.operand(ir::BlockProduct::gated_codes) == absent;
  return is_product(node) || (node.is<ir::IntegerProduct>() && node.type.dtype == DType::f32);
}

// A copy of an f32 matmul or convolution that a rule may extend with the node `user` and then add.
class Producer {
 public:
  Producer(Rewriter& rewriter, ValueId id, ValueId user, int expected_uses = 1)
      : rewriter_(rewriter), id_(id), user_(user) {
    const ir::Node& node = rewriter[id];
    if (!has_epilogue(node)) return;
    if (node.type.dtype != DType::f32) {
      decline("only an f32 product takes in what follows it");
    } else if (rewriter.uses(id) != expected_uses) {
      decline("the product before it has other users");
    } else {
      op_ = node.op;
      operands = node.operands;
      operands.resize(std::max(operands.size(), ir::residual_operand + 1), absent);
    }
  }

  ValueId decline(std::string_view reason) const { return rewriter_.decline(user_, reason); }
  explicit operator bool() const { return !operands.empty(); }
  bool is_matmul() const {
    const auto* integers = std::get_if<ir::IntegerProduct>(&op_);
    return integers != nullptr ? integers->is_matmul
                               : !std::holds_alternative<ir::Convolution>(op_);
  }
  Epilogue& epilogue() { return *epilogue_of(op_); }

  /// Whether what it stores is still a sum of products and a bias.
  bool is_affine() {
    if (epilogue().residual) decline("the product before it already adds a residual");
    return is_linear() && !epilogue().residual;
  }
  bool is_linear() {
    const bool linear = epilogue().activation == Activation::none;
    if (!linear) decline("the product before it already has an activation");
    return linear;
  }

  ValueId add() {
    epilogue().bias = operands[ir::bias_operand] != absent;
    epilogue().residual = operands[ir::residual_operand] != absent;
    ir::Builder builder = rewriter_.builder(id_);
    return is_product(rewriter_[id_]) ? add_product(builder, op_, operands)
                                      : builder.add(op_, operands);
  }

  std::vector<ValueId> operands;

 private:
  Rewriter& rewriter_;
  ValueId id_, user_;
  ir::Op op_;
};

// The number of channels, if `parameter` broadcasts over `x` with one value or one for each
// channel.
Index channels_of(const Rewriter& rewriter, ValueId x, const Producer& producer,
                  ValueId parameter) {
  const ir::Type& weights = rewriter[producer.operands[1]].type;
  const ir::Type& given = rewriter[parameter].type;
  const ir::Type& result = rewriter[x].type;
  if (!result.ranked || weights.rank() < 2 || !given.is_static() || given.rank() > result.rank()) {
    return ir::unknown;
  }
  const Index channel_axis = producer.is_matmul() ? result.rank() - 1 : 1;
  for (Index axis = 0; axis < given.rank(); ++axis) {
    const bool on_channels = axis + result.rank() - given.rank() == channel_axis;
    const Index size = given.sizes[axis];
    if (size != 1 && (!on_channels || size != result.sizes[channel_axis])) return ir::unknown;
  }
  return result.sizes[channel_axis];
}

// Whether multiplying or dividing a weight by each of these constants is sure not to overflow.
bool has_moderate_factors(const ir::Node& node, ScalarOp op) {
  return node.is<ir::Constant>() && std::ranges::all_of(floats_of(node), [&](float value) {
           return std::abs(op == ScalarOp::divide ? 1 / value : value) < 1e12F;
         });
}

// Whether 16-bit weights can be scaled and rounded to their type again. In a 16-bit graph that may
// err by as much as the rounding that made them, and in an f32 graph it must change next to
// nothing.
bool can_round_again(const ir::Node& weights, DType declared, std::span<const float> factors,
                     ScalarOp op) {
  const bool is_f16 = weights.type.dtype == DType::f16;
  // Under 2^-14, f16 loses a digit with each halving. Both bounds are for the largest weight of
  // each output.
  const float least_f16 = is_half(declared) ? 0x1p-14F : 0x1p-8F;
  const float least = is_f16 ? least_f16 : 0x1p-100F, most = is_f16 ? 65504 : 0x1p127F;
  const std::vector<float> largest = largest_weights(weights);
  for (std::size_t output = 0; output < largest.size(); ++output) {
    const float given = std::abs(factors[output % factors.size()]);
    const float factor = op == ScalarOp::divide ? 1 / given : given;
    const float top = largest[output] * factor;
    int exponent = 0;
    const bool rounds = factor != 0 && std::frexp(given, &exponent) != 0.5F;
    const bool in_range = top <= most && (top >= least || top == 0 || factor >= 1);
    if (!in_range || (rounds && !is_half(declared))) return false;
  }
  return true;
}

// The type of weights that have taken in constant factors, or nothing if they should not.
std::optional<DType> scaled_type(const ir::Node& weights, DType declared, const ir::Node& factors,
                                 ScalarOp op) {
  // With more weights than this, a launch for the factor costs little beside the product.
  constexpr Index most_widened = Index{1} << 15;
  if (!is_half(weights.type.dtype) || can_round_again(weights, declared, floats_of(factors), op))
    return weights.type.dtype;
  return weights.type.element_count() <= most_widened ? std::optional(DType::f32) : std::nullopt;
}

// `list` is `factors` with one for each channel. Quantised weights have scales to take them.
bool absorb_factors(Rewriter& rewriter, ValueId x, Producer& producer, ScalarOp op, ValueId factors,
                    ValueId list) {
  const auto refuse = [&](std::string_view reason) { return producer.decline(reason) != absent; };
  const ir::Node& node = rewriter[x];
  ir::Builder builder = rewriter.builder(x);
  if (!has_moderate_factors(rewriter[factors], op))
    return refuse("a factor goes into weights only if it is constant and of moderate size");
  if (node.is<ir::IntegerProduct>()) {
    ValueId& scales = producer.operands[ir::IntegerProduct::scales];
    scales = builder.apply(op, scales != absent ? scales : builder.scalar(DType::f32, 1), list);
    return true;
  }
  if (node.is<ir::BlockProduct>()) return refuse("the scales of blocks take no factor");
  ValueId& weights = producer.operands[1];
  const ir::Node& given = rewriter[weights];
  if (!given.is<ir::Constant>() || rewriter.uses(weights) != 1 ||
      (producer.is_matmul() && given.type.rank() != 2))
    return refuse("a factor goes into weights only if they are constant and unshared");
  if (producer.is_matmul() ? are_multiples(given, 1) : has_filter_of_multiples(given, 1))
    return refuse("weights that are whole numbers would no longer give exact sums");
  const std::optional<DType> scaled =
      scaled_type(given, declared_type(node), rewriter[factors], op);
  if (!scaled) return refuse("16-bit weights would lose digits or range by the factor");
  Indices sizes(producer.is_matmul() ? 1 : given.type.rank(), 1);
  sizes[0] = builder.type(list).sizes[0];
  weights = builder.apply(op, builder.cast(weights, DType::f32), builder.reshape(list, sizes));
  if (is_half(*scaled)) weights = builder.add(ir::Elementwise{ScalarOp::cast, *scaled}, {weights});
  return true;
}

ValueId absorb_parameter(Rewriter& rewriter, ValueId id, ValueId x, ValueId parameter) {
  const ScalarOp op = rewriter[id].as<ir::Elementwise>()->op;
  Producer producer(rewriter, x, id);
  if (!producer || !producer.is_affine()) return absent;
  const Index channels = channels_of(rewriter, x, producer, parameter);
  if (!ir::is_known(channels))
    return producer.decline("its operand is neither a residual nor one value for each channel");
  ValueId& bias = producer.operands[ir::bias_operand];
  const bool scales = op == ScalarOp::multiply || op == ScalarOp::divide;
  // Adding to a product of two computed values is left to the attention and residual rules.
  if (rewriter[x].is<ir::Matmul>() && rewriter[producer.operands[1]].type.rank() != 2 && !scales)
    return absent;

  // In a single row a residual looks like a second bias, but adding the two would take a launch.
  if (op == ScalarOp::add && bias != absent && !rewriter[parameter].is<ir::Constant>() &&
      rewriter[parameter].type.sizes == rewriter[x].type.sizes) {
    return absent;
  }

  ir::Builder builder = rewriter.builder(x);
  const ValueId list = builder.add(
      ir::Expand{}, {builder.reshape(parameter, Indices{-1}), builder.integers({channels})});
  if (bias != absent) {
    bias = builder.apply(op, builder.reshape(bias, Indices{channels}), list);
  } else if (!scales) {
    bias = op == ScalarOp::add ? list : builder.apply(ScalarOp::negate, list);
  }
  if (scales && !absorb_factors(rewriter, x, producer, op, parameter, list)) return absent;
  return producer.add();
}

ValueId with_clip(Producer producer, float low, float high) {
  if (!producer) return absent;
  Epilogue& epilogue = producer.epilogue();
  if (epilogue.activation == Activation::clip) {
    low = std::max(low, epilogue.low);
    high = std::min(high, epilogue.high);
  } else if (!producer.is_linear()) {
    return absent;
  }
  if (low > high) return absent;
  epilogue.activation = Activation::clip;
  epilogue.low = low;
  epilogue.high = high;
  return producer.add();
}

}  // namespace

ValueId absorb_channel_affine(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!node.is<ir::Elementwise>()) return absent;
  const ScalarOp op = node.as<ir::Elementwise>()->op;
  const auto absorb = [&](ValueId x, ValueId parameter) {
    return absorb_parameter(rewriter, id, x, parameter);
  };
  if (op == ScalarOp::add || op == ScalarOp::multiply) return rewriter.either_order(id, absorb);
  if (op == ScalarOp::subtract || op == ScalarOp::divide)
    return absorb(node.operands[0], node.operands[1]);
  return absent;
}

ValueId absorb_residual(Rewriter& rewriter, ValueId id) {
  if (!rewriter[id].is(ScalarOp::add)) return absent;
  return rewriter.either_order(id, [&](ValueId x, ValueId other) {
    Producer producer(rewriter, x, id);
    if (!producer || !producer.is_affine() || !same_shape(rewriter[x].type, rewriter[other].type)) {
      return absent;
    }
    producer.operands[ir::residual_operand] = other;
    return producer.add();
  });
}

ValueId absorb_activation(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!node.is<ir::Elementwise>()) return absent;
  if (const Activated found = match_activation(rewriter, id)) {
    Producer producer(rewriter, found.value, id, found.uses);
    if (!producer || !producer.is_linear()) return absent;
    producer.epilogue().activation = found.activation;
    producer.epilogue().slope = found.slope;
    return producer.add();
  }
  const ScalarOp op = node.as<ir::Elementwise>()->op;
  if (op == ScalarOp::relu) return with_clip({rewriter, node.operands[0], id}, 0, infinity);
  if (op != ScalarOp::min && op != ScalarOp::max) {
    const bool follows_product = operand_count(op) == 1 && has_epilogue(rewriter[node.operands[0]]);
    return follows_product ? rewriter.decline(id, "it is not one of a product's activations")
                           : absent;
  }
  const WithScalar bounded = match_with_scalar(rewriter, id, op);
  if (!bounded || std::isnan(bounded.scalar)) return absent;
  const auto bound = static_cast<float>(bounded.scalar);
  return op == ScalarOp::max ? with_clip({rewriter, bounded.value, id}, bound, infinity)
                             : with_clip({rewriter, bounded.value, id}, -infinity, bound);
}

}  // namespace headrace::compiler
