// Decides what becomes of each composite operator: a kernel of the target, or its decomposition.

#include <algorithm>
#include <cmath>

#include "base/division.hpp"
#include "base/floats.hpp"
#include "compiler/passes/match.hpp"
#include "compiler/passes/quantized_weights.hpp"
#include "compiler/passes/rules.hpp"
#include "compiler/target.hpp"
#include "graph/api/windows.hpp"
#include "graph/composites/accumulation.hpp"
#include "graph/composites/attention.hpp"
#include "graph/composites/fourier.hpp"
#include "graph/composites/quantization.hpp"
#include "graph/composites/recurrent.hpp"

namespace headrace::compiler {
namespace {

using compose::Values;

template <class... Ops>
bool is_any_of(const ir::Node& node) {
  return ((compose::composite_of<Ops>(node) != nullptr) || ...);
}

// Adds the codes of each gate, then their scales, and then their zero points.
void add_gates_in_blocks(const compose::Recurrent& op, const Values& in, Index block,
                         Values& operands) {
  using enum compose::Recurrent::Operand;
  const Index units = op.units, blocks = divide_up(units, block), gates = op.cell.gates();
  for (Index gate = 0; gate < gates; ++gate) {
    const Value columns = transpose(as_unsigned(op.gate(in[matrix], gate)));
    operands.push_back(
        reshape(compose::pad_axis(columns, 1, 0, blocks * block - units), {units, blocks, block}));
  }
  for (const Value& list : {in[matrix_scales], as_unsigned(in[matrix_zeros])}) {
    for (Index gate = 0; gate < gates; ++gate)
      operands.push_back(expand(reshape(op.gate(expand(list, {gates * units}), gate), {units, 1}),
                                {units, blocks}));
  }
}

std::optional<CellRule::Function> kernel_function(const compose::GateActivation& activation) {
  using Kind = compose::GateActivation::Kind;
  using Shape = CellRule::Function::Shape;
  const auto slope = static_cast<float>(activation.alpha),
             offset = static_cast<float>(activation.beta);
  switch (activation.kind) {
    case Kind::sigmoid:
      return {{Shape::sigmoid}};
    case Kind::tanh:
      return {{Shape::tanh}};
    case Kind::relu:
      return {{Shape::line, 1, 0, 0}};
    case Kind::affine:
      return {{Shape::line, slope, offset}};
    case Kind::hard_sigmoid:
      return {{Shape::line, slope, offset, 0, 1}};
    default:
      return {};
  }
}

std::optional<CellRule> kernel_rule(const compose::RecurrentCell& cell) {
  using Kind = compose::RecurrentCell::Kind;
  CellRule rule{.resets_first = cell.kind == Kind::gru && !cell.reset_after,
                .coupled = cell.coupled};
  if (cell.clip != 0) rule.bound = static_cast<float>(cell.clip);
  const std::array functions{&rule.gate, &rule.candidate, &rule.output};
  for (std::size_t place = cell.kind == Kind::rnn ? 1 : 0; const auto& each : cell.activations) {
    const std::optional<CellRule::Function> function = kernel_function(each);
    if (!function) return {};
    *functions[place++] = *function;
  }
  return rule.bound > 0 ? std::optional(rule) : std::nullopt;
}

ValueId to_recurrence_kernel(Rewriter& rewriter, ValueId id, const compose::Recurrent& op) {
  using enum compose::Recurrent::Operand;
  // A tile of the kernel reads a panel of each gate's weights whole, which for more is too long.
  constexpr Index most_units = 4096;
  const ir::Node& node = rewriter[id];
  const compose::RecurrentCell& cell = op.cell;
  const std::optional<CellRule> rule = kernel_rule(cell);
  if (!rule || op.units > most_units || node.results[0].dtype != DType::f32) return absent;
  const ir::Operands given(rewriter.program(), node.operands);
  constexpr Index least_compact_units = 64;  // Fewer would be mostly padding.
  const bool compact = given.is_constant(matrix) && op.units >= least_compact_units;
  const bool in_blocks = compact && given.has(matrix_zeros) && given.is_constant(matrix_scales) &&
                         given.is_constant(matrix_zeros) &&
                         given[matrix_scales].dtype == DType::f32 &&
                         given[matrix_zeros].dtype == given[matrix].dtype;
  const Index block = in_blocks ? choose_block(op.units) : 0;
  return build_results(rewriter, id, node.operands, [&](const Values& in) {
    Values operands{in[inputs], in[bias], in[hidden_state], in[cell_state], {}, in[peepholes]};
    if (in[lengths]) {
      const Value ends = compose::checked_lengths(in[lengths], compose::size_along(in[inputs], 0));
      const Value batch = reshape(compose::size_along(in[inputs], 1), {1});
      operands[ir::Recurrence::lengths] = reshape(expand(ends, batch), batch);
    }
    if (in_blocks) {
      add_gates_in_blocks(op, in, block, operands);
    } else {
      const Value all =
          compact && is_half(in[matrix].dtype()) ? in[matrix] : compose::Recurrent::wide_matrix(in);
      for (Index gate = 0; gate < cell.gates(); ++gate) operands.push_back(op.gate(all, gate));
    }
    // The kernel writes the last states behind the steps.
    const Value all =
        compose::node(ir::Recurrence{op.backwards, cell.gates(), block, *rule}, operands);
    const auto states = static_cast<Index>(cell.states());
    Values results{slice(all, 0, 0, -states)};
    for (Index state = -states; state < 0; ++state) results.push_back(compose::pick(all, 0, state));
    return results;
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
  return is_computed_in_f32(dtype) && !is_weight(1) && !is_weight(2);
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
  return build_results(rewriter, id, rewriter[id].operands, [&](Values operands) {
    for (Value& each : operands) each = each ? compose::widened(each) : each;
    operands[1] = compose::move_axis(operands[1], -1, -2);
    const ir::Attention kernel{.scale = scale, .declared = dtype};
    return Values{compose::as(compose::node(kernel, operands), dtype)};
  });
}

bool suits_rotation_kernel(const ir::Operands& in) {
  if (!in.sized() || in[0].dtype != DType::f32 || in[1].dtype != DType::f32 || in[2] != in[1] ||
      in[1].rank() != 4 || in[0].sizes[3] > kernels::RotationProblem::deepest)
    return false;
  const auto fits = [](Index angles, Index heads) { return angles == 1 || angles == heads; };
  return std::equal(in[1].sizes.begin(), in[1].sizes.end() - 1, in[0].sizes.begin(), fits);
}

// For the composites along an axis that are a primitive with the same operands.
ValueId to_axis_kernel(Rewriter& rewriter, ValueId id, const Target& target) {
  const ir::Node& node = rewriter[id];
  std::optional<ir::Op> kernel;
  if (const auto* product = compose::composite_of<compose::CumulativeProduct>(node)) {
    kernel = ir::Scan{product->exclusive, product->backwards, true};
  } else if (const auto* fourier = compose::composite_of<compose::FourierTransform>(node)) {
    if (rewriter[node.operands[0]].type.dtype == DType::f32 &&
        kernels::FourierProblem::takes(fourier->length))
      kernel = fourier->primitive();
  } else if (const auto* pairs = compose::composite_of<compose::RotatePairs>(node)) {
    if (suits_rotation_kernel({rewriter.program(), node.operands}))
      kernel = ir::Rotation{pairs->interleaved};
  }
  if (!kernel || !target.has_kernel({*kernel})) return absent;
  return build_results(rewriter, id, node.operands,
                       [&](const Values& in) { return Values{compose::node(*kernel, in)}; });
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
  } else if (is_quantization(node)) {
    kernel = choose_integer_kernel(rewriter, id, target);
  } else if (const auto* attention = compose::composite_of<compose::DotProductAttention>(node)) {
    if (target.has_kernel({ir::Attention{}}) && !choice.has_gradients &&
        suits_attention_kernel(in)) {
      if (!in.sized()) return absent;  // The sizes will decide.
      kernel = to_attention_kernel(rewriter, id, *attention);
    }
  } else {
    kernel = choose_image_kernel(rewriter, id, target);
    if (kernel == absent && !choice.has_gradients) kernel = to_axis_kernel(rewriter, id, target);
  }
  return kernel != absent ? kernel : decompose(rewriter, id, keeps_weights_compact(node, target));
}

// Whether the kernel to choose depends on compact weights, which have yet to be folded or matched.
bool waits_for_its_weights(const Rewriter& rewriter, const ir::Node& node) {
  if (is_any_of<compose::VolumeConvolution>(node))
    return is_quantization(rewriter[node.operands[1]]);
  return is_any_of<compose::Recurrent>(node) &&
         size_of(rewriter[node.operands[compose::Recurrent::matrix]].type.dtype) < 4;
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
  if (choice.keeps_quantization && waits_for_its_weights(rewriter, node)) return absent;
  return choice.target != nullptr ? select_or_decompose(rewriter, id, choice)
                                  : decompose(rewriter, id);
}

}  // namespace headrace::compiler
