// Decides what becomes of each composite operator: a kernel of the target, or its decomposition.

#include <algorithm>
#include <cmath>

#include "base/floats.hpp"
#include "compiler/passes/rules.hpp"
#include "compiler/target.hpp"
#include "graph/composites/attention.hpp"
#include "graph/composites/quantization.hpp"
#include "graph/composites/recurrent.hpp"

namespace headrace::compiler {
namespace {

using compose::Values;

template <class... Ops>
bool is_any_of(const ir::Node& node) {
  return ((compose::composite_of<Ops>(node) != nullptr) || ...);
}

template <class Build>
ValueId build_from_operands(Rewriter& rewriter, ValueId id, const Build& build) {
  ir::Builder builder = rewriter.builder(id);
  return builder.tuple(compose::with_values(builder, rewriter[id].operands, build));
}

ValueId to_recurrence_kernel(Rewriter& rewriter, ValueId id, const compose::Recurrent& op) {
  using enum compose::Recurrent::Operand;
  // A tile of the kernel reads a panel of each gate's weights whole, which for more is too long.
  constexpr Index most_units = 4096;
  const ir::Node& node = rewriter[id];
  const compose::RecurrentCell& cell = op.cell;
  if (cell.activations != cell.usual_activations() || cell.clip != 0 || cell.coupled ||
      (cell.kind == compose::RecurrentCell::Kind::gru && !cell.reset_after) ||
      node.operands[lengths] != absent || node.operands[peepholes] != absent ||
      op.units > most_units || node.results[0].dtype != DType::f32) {
    return absent;
  }
  return build_from_operands(rewriter, id, [&](const Values& in) {
    Values operands{in[inputs], in[bias], in[hidden_state], in[cell_state]};
    for (Index gate = 0; gate < cell.gates(); ++gate) operands.push_back(op.gate(in[matrix], gate));
    // The kernel writes the last states behind the steps.
    const Value all = compose::node(ir::Recurrence{op.backwards}, operands);
    const auto states = static_cast<Index>(cell.states());
    Values results{slice(all, 0, 0, -states)};
    for (Index state = -states; state < 0; ++state) results.push_back(compose::pick(all, 0, state));
    return results;
  });
}

ValueId to_byte_matmul_kernel(Rewriter& rewriter, ValueId id) {
  const ir::Operands in(rewriter.program(), rewriter[id].operands);
  const auto holds_bytes = [&](std::size_t index, std::size_t zero) {
    const DType dtype = in[index].dtype;
    return is_integer(dtype) && size_of(dtype) == 1 && (!in.has(zero) || in[zero].dtype == dtype);
  };
  if (!holds_bytes(0, 2) || !holds_bytes(1, 3) || in[1].rank() != 2 || in[1].element_count() <= 0 ||
      (in.has(3) && (!in[3].is_static() || in[3].rank() > 1))) {
    return absent;
  }
  return build_from_operands(rewriter, id, [](const Values& values) {
    const Value& b = values[1];
    const Value a = cast(compose::IntegerMatmul::centred_rows(values[0], values[2]), DType::i16);
    const Value zero =
        values[3] ? reshape(cast(values[3], DType::i32), {-1}) : compose::scalar(b, DType::i32, 0);
    const Value zeros = expand(zero, {compose::sizes_of(b)[1]});
    return Values{compose::node(ir::ByteMatmul{}, {a, b, zeros})};
  });
}

// Keys or values that are weights are better packed for two products.
bool suits_attention_kernel(const ir::Operands& in) {
  const DType dtype = in[0].dtype;
  for (const std::size_t index : {1, 2, 3}) {
    if (in.has(index) && in[index].dtype != dtype) return false;
  }
  const auto is_weight = [&](std::size_t index) {
    return in.is_constant(index) && in[index].rank() == 2;
  };
  return (dtype == DType::f32 || is_half(dtype)) && !is_weight(1) && !is_weight(2);
}

ValueId to_attention_kernel(Rewriter& rewriter, ValueId id,
                            const compose::DotProductAttention& op) {
  const ir::Operands in(rewriter.program(), rewriter[id].operands);
  const DType dtype = in[0].dtype;
  if (in[1].rank() < 2) return absent;
  Indices keys = in[1].sizes;
  std::swap(keys.back(), keys.rbegin()[1]);
  if (!attention_obstacle(in[0].sizes, keys, in[2].sizes, in.has(3) ? in[3].sizes : Indices())
           .empty())
    return absent;
  const auto scale = static_cast<float>(op.scale.value_or(1 / std::sqrt(in[0].sizes.back())));
  return build_from_operands(rewriter, id, [&](Values operands) {
    for (Value& each : operands) each = each ? compose::widened(each) : each;
    operands[1] = compose::move_axis(operands[1], -1, -2);
    const ir::Attention kernel{.scale = scale, .declared_half = is_half(dtype)};
    return Values{compose::as(compose::node(kernel, operands), dtype)};
  });
}

// Whether the decomposition would widen weights that should stay as they are.
bool keeps_weights_compact(const ir::Node& node, const Target& target) {
  using namespace compose;
  return is_any_of<BlockMatmul>(node) ||
         (target.traits().dequantizes_in_runs &&
          is_any_of<Decode, Dequantize, IntegerMatmul, IntegerConvolution>(node));
}

ValueId decompose(Rewriter& rewriter, ValueId id, bool keeps_compact = false) {
  const ir::Node& node = rewriter[id];
  const ir::Composite& op = *node.as<ir::Composite>();
  if (!op.can_decompose({rewriter.program(), node.operands})) return absent;
  ir::Builder builder = rewriter.builder(id);
  std::vector<ValueId> operands = node.operands;
  for (ValueId& operand : operands) {
    if (keeps_compact && operand != absent && is_worth_keeping_compact(rewriter[operand]))
      operand = builder.add(ir::Opaque{}, {operand});
  }
  return builder.tuple(compose::decompose(builder, op, operands));
}

ValueId select_or_decompose(Rewriter& rewriter, ValueId id, const KernelChoice& choice) {
  const Target& target = *choice.target;
  const ir::Node& node = rewriter[id];
  const ir::Operands in(rewriter.program(), node.operands);
  ValueId kernel = absent;
  if (const auto* recurrent = compose::composite_of<compose::Recurrent>(node)) {
    if (target.has_kernel({ir::Recurrence{}}))
      kernel = to_recurrence_kernel(rewriter, id, *recurrent);
  } else if (compose::composite_of<compose::IntegerMatmul>(node) != nullptr) {
    if (target.has_kernel({ir::ByteMatmul{}})) kernel = to_byte_matmul_kernel(rewriter, id);
  } else if (const auto* attention = compose::composite_of<compose::DotProductAttention>(node)) {
    if (target.has_kernel({ir::Attention{}}) && !choice.has_gradients &&
        suits_attention_kernel(in)) {
      if (!in.sized()) return absent;  // The sizes will decide.
      kernel = to_attention_kernel(rewriter, id, *attention);
    }
  }
  return kernel != absent ? kernel : decompose(rewriter, id, keeps_weights_compact(node, target));
}

}  // namespace

bool is_quantization(const ir::Node& node) {
  using namespace compose;
  return node.is<ir::Composite>() &&
         is_any_of<Quantize, Dequantize, DynamicQuantize, IntegerMatmul, QuantizedMatmul,
                   IntegerConvolution, QuantizedConvolution, BlockMatmul, Decode>(node);
}

ValueId resolve_composites(Rewriter& rewriter, ValueId id, const KernelChoice& choice) {
  const ir::Node& node = rewriter[id];
  if (const auto* result = node.as<ir::Result>()) {
    const ir::Node& source = rewriter[node.operands[0]];
    return source.is<ir::Tuple>() ? source.operands[result->index] : absent;
  }
  if (!node.is<ir::Composite>()) return absent;
  if (choice.keeps_quantization && is_quantization(node)) {
    // Weights that a file keeps as floats are quantised now, by folding, and small tensors
    // such as zero points are decoded.
    const ir::Node& x = rewriter[node.operands[0]];
    const bool folds = x.is<ir::Constant>() &&
                       (is_any_of<compose::Quantize>(node) ||
                        (is_any_of<compose::Decode>(node) && !is_worth_keeping_compact(x)));
    if (!folds) return absent;
  }
  return choice.target != nullptr ? select_or_decompose(rewriter, id, choice)
                                  : decompose(rewriter, id);
}

}  // namespace headrace::compiler
