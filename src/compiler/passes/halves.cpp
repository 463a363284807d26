// f16 and bf16 are how values are stored, not how they are computed. Each node that computes on
// them is made again in f32, and followed by a narrowing: an implicit cast back to its old type.
// Its users read through that in turn, so a narrowing is left, and rounds, only in front of an
// output, a variable or an operator that reads the bits. Weights and feeds keep their type while
// they are only moved, so a table of embeddings is widened a row at a time. Matmuls and
// convolutions take constant weights in 16 bits, and their kernels widen them.

#include <algorithm>

#include "base/floats.hpp"
#include "compiler/passes/match.hpp"
#include "compiler/passes/rules.hpp"

namespace headrace::compiler {
namespace {

ValueId explicit_cast(ir::Builder& builder, ValueId x, DType target) {
  return builder.dtype(x) == target ? x : builder.add(ir::Elementwise{ScalarOp::cast, target}, {x});
}

ValueId in_f32(ir::Builder& builder, ValueId x) {
  const ir::Node& node = builder.program()[x];
  return explicit_cast(builder, node.is_narrowing() ? node.operands[0] : x, DType::f32);
}

bool reads_bits(const ir::Node& node) {
  return node.is<ir::BitCast>() || node.is<ir::Call>() || node.is<ir::Assign>();
}

bool computes(const ir::Node& node) {
  const auto* scatter = node.as<ir::Scatter>();
  return node.is<ir::Elementwise>() || node.is<ir::Range>() || node.is<ir::Reduce>() ||
         node.is<ir::Softmax>() || node.is<ir::LayerNorm>() || node.is<ir::Scan>() ||
         node.is<ir::Matmul>() || node.is<ir::Convolution>() || node.is<ir::Pool>() ||
         node.is<ir::While>() || (scatter != nullptr && scatter->combine);
}

// Whether a rounding of its operand could change the result by a whole step.
bool is_stepwise(const ir::Program& program, const ir::Node& node) {
  using enum ScalarOp;
  // Where the two pieces of an activation meet, as at LeakyRelu's 0.
  const auto is_joint = [&](ValueId id) {
    return program[id].is_narrowing() && program[program[id].operands[0]].is<ir::Constant>();
  };
  if (node.is<ir::Elementwise>() && node.type.dtype == DType::boolean)
    return std::ranges::none_of(node.operands, is_joint);
  return !is_floating(node.type.dtype) ||
         std::ranges::any_of(std::array{sign, floor, ceil, round, modulo, remainder},
                             [&](ScalarOp op) { return node.is(op); });
}

bool is_explicit_cast(const ir::Node& node) {
  return node.is(ScalarOp::cast) && !node.as<ir::Elementwise>()->implicit;
}

// What becomes of a 16-bit value. Of its uses, the greatest counts.
enum class Use : std::uint8_t { stored, computed_with, needs_rounding };

Use use_by(const ir::Program& program, const ir::Node& user, DType dtype, Use of_result) {
  if (user.is<ir::ShapeOf>() || reads_bits(user)) return Use::stored;
  if (user.is(ScalarOp::cast) && user.type.dtype == dtype) return of_result;
  if (user.is<ir::While>()) return Use::computed_with;
  if (is_explicit_cast(user) || is_stepwise(program, user)) return Use::needs_rounding;
  return computes(user) || user.is<ir::Composite>() ? Use::computed_with : of_result;
}

ValueId widen_cast(ir::Builder& builder, const ir::Node& node) {
  const ValueId x = node.operands[0];
  const DType from = builder.dtype(x), to = node.type.dtype;
  if (from == to) return is_half(to) ? x : absent;
  if (is_explicit_cast(node)) {
    const ir::Node& source = builder.program()[x];
    return source.is_narrowing() ? explicit_cast(builder, source.operands[0], to) : absent;
  }
  if (from == DType::f32) return absent;
  return builder.cast(in_f32(builder, x), to);
}

bool gives_halves(const ir::Program& body) {
  return std::ranges::any_of(body.outputs,
                             [&](ValueId id) { return is_half(body[id].type.dtype); });
}

// The body takes and gives f32, so that a state is not rounded between steps.
ir::While with_wide_body(ir::While loop) {
  ir::Program body = *loop.body;
  for (ValueId id = 0; id < loop.body->size(); ++id) {
    if (!body[id].is<ir::Input>() || !is_half(body[id].type.dtype)) continue;
    ir::Node input = body[id];
    input.type.dtype = DType::f32;
    body[id].op = ir::Elementwise{ScalarOp::cast, body[id].type.dtype, true};
    body[id].operands = {body.append(std::move(input))};
  }
  std::vector<ValueId> outputs = body.outputs;
  for (ValueId& output : outputs) {
    if (is_half(body[output].type.dtype))
      output = ir::Builder(body, body[output].origin).cast(output, DType::f32);
  }
  loop.body = std::make_shared<const ir::Program>(std::move(body).extract(outputs));
  return loop;
}

// A narrowing is never folded, but the elements of these operands must become known.
ValueId round_known_operands(ir::Builder& builder, const ir::Node& node) {
  std::vector<ValueId> operands = node.operands;
  for (ValueId& operand : std::span(operands).last(node.shape_operands().size())) {
    if (operand == absent || !builder.program()[operand].is_narrowing()) continue;
    operand =
        explicit_cast(builder, builder.program()[operand].operands[0], builder.dtype(operand));
  }
  if (operands == node.operands) return absent;
  return builder.add_with_results(node.op, std::move(operands),
                                  node.results.empty() ? std::vector{node.type} : node.results);
}

ValueId widen_loop(ir::Builder& builder, const ir::Node& node, std::vector<ValueId> operands) {
  std::vector<ir::Type> types = node.results;
  for (ir::Type& type : types) {
    if (is_half(type.dtype)) type.dtype = DType::f32;
  }
  std::vector<ValueId> results = builder.results_of(builder.add_with_results(
      with_wide_body(*node.as<ir::While>()), std::move(operands), std::move(types)));
  for (std::size_t index = 0; index < results.size(); ++index)
    results[index] = builder.cast(results[index], node.results[index].dtype);
  return builder.tuple(std::move(results));
}

// Fewer weights save no memory worth having, and are better left open to every rule.
constexpr Index least_half_weights = 512;

// The cast that widens a 16-bit constant, and the nodes that rearrange it from there up to `id`.
// Empty if `id` is no such value.
std::vector<ValueId> path_to_halves(const ir::Program& program, ValueId id) {
  constexpr int longest = 32;
  std::vector<ValueId> path;
  for (int step = 0; step < longest; ++step, id = program[id].operands[0]) {
    const ir::Node& node = program[id];
    const bool wide = node.type.dtype == DType::f32;
    if (!node.type.is_static() || (!wide && !is_half(node.type.dtype))) break;
    if (node.is<ir::Constant>()) return wide ? std::vector<ValueId>() : path;
    if (node.operands.empty()) break;
    const DType from = program[node.operands[0]].type.dtype;
    const bool moves = node.is<ir::Transpose>() || node.is_reshape() || node.is<ir::Slice>() ||
                       node.is<ir::Gather>() ||
                       (node.is(ScalarOp::cast) && (wide || from == node.type.dtype));
    // These have further operands of their type, so they count only before the cast.
    const bool joins = !wide && (node.is<ir::Concat>() || node.is<ir::Pad>());
    if (!moves && !joins) break;
    if (wide) path.insert(path.begin(), id);
  }
  return {};
}

bool has_half_weights(const ir::Node& node) {
  const auto* matmul = node.as<ir::Matmul>();
  const auto* convolution = node.as<ir::Convolution>();
  return matmul != nullptr ? matmul->half_weights
                           : convolution != nullptr && convolution->half_weights;
}

}  // namespace

bool has_halves(const ir::Program& program) {
  return std::ranges::any_of(program.nodes,
                             [](const ir::Node& node) { return is_half(node.type.dtype); });
}

void relax_casts(ir::Program& program) {
  std::vector<Use> uses(program.size(), Use::stored);
  // Kept by the casts' operand, so that two casts of one value agree.
  std::vector<Use> uses_when_cast(program.size(), Use::stored);
  const auto narrows = [&](const ir::Node& node) {
    return is_explicit_cast(node) && is_half(node.type.dtype) &&
           program[node.operands[0]].type.dtype != node.type.dtype;
  };
  const auto raise = [](Use& use, Use other) { use = std::max(use, other); };
  for (ValueId id = program.size() - 1; id >= 0; --id) {
    const ir::Node& node = program[id];
    if (narrows(node)) raise(uses_when_cast[node.operands[0]], uses[id]);
    for (const ValueId operand : node.operands) {
      if (operand != absent && is_half(program[operand].type.dtype))
        raise(uses[operand], use_by(program, node, program[operand].type.dtype, uses[id]));
    }
  }
  for (ir::Node& node : program.nodes) {
    if (narrows(node) && uses_when_cast[node.operands[0]] == Use::computed_with)
      std::get<ir::Elementwise>(node.op).implicit = true;
  }
}

ValueId add_product(ir::Builder& builder, ir::Op op, std::vector<ValueId> operands) {
  auto* matmul = std::get_if<ir::Matmul>(&op);
  (matmul != nullptr ? matmul->half_weights : std::get<ir::Convolution>(op).half_weights) =
      is_half(builder.dtype(operands[1]));
  return builder.add(std::move(op), std::move(operands));
}

ValueId keep_half_weights(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!is_product(node) || rewriter[node.operands[0]].is<ir::Constant>()) return absent;
  const ir::Type& type = rewriter[node.operands[1]].type;
  const std::vector<ValueId> path = path_to_halves(rewriter.program(), node.operands[1]);
  if (path.empty() || type.element_count() < least_half_weights ||
      (node.is<ir::Matmul>() && type.rank() != 2)) {
    return absent;
  }
  ValueId weights = rewriter[path.front()].operands[0];
  for (const ValueId step : path) {
    if (rewriter[step].is(ScalarOp::cast)) continue;
    std::vector<ValueId> operands = rewriter[step].operands;
    operands[0] = weights;
    weights = rewriter.builder(step).add(rewriter[step].op, std::move(operands));
  }
  std::vector<ValueId> operands = node.operands;
  operands[1] = weights;
  ir::Builder builder = rewriter.builder(id);
  return add_product(builder, node.op, std::move(operands));
}

ValueId widen_weights(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!has_half_weights(node) || rewriter[node.operands[1]].is<ir::Packed>()) return absent;
  ir::Builder builder = rewriter.builder(id);
  std::vector<ValueId> operands = node.operands;
  operands[1] = explicit_cast(builder, operands[1], DType::f32);
  return add_product(builder, node.op, std::move(operands));
}

ValueId widen_halves(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  // A product of two constants is folded.
  if (has_half_weights(node))
    return rewriter[node.operands[0]].is<ir::Constant>() ? widen_weights(rewriter, id) : absent;
  const auto is_narrow = [&](ValueId each) {
    return each != absent && is_half(rewriter[each].type.dtype);
  };
  const auto* loop = node.as<ir::While>();
  const bool takes_halves = std::ranges::any_of(node.operands, is_narrow);
  if (!takes_halves && !is_narrow(id) && (loop == nullptr || !gives_halves(*loop->body)))
    return absent;
  if (reads_bits(node) || node.is<ir::Tuple>()) return absent;
  ir::Builder builder = rewriter.builder(id);
  if (node.is(ScalarOp::cast)) return widen_cast(builder, node);
  if (node.is<ir::Composite>()) return round_known_operands(builder, node);

  const auto was_computed = [&](ValueId each) {
    return each != absent && rewriter[each].is_narrowing();
  };
  if (!computes(node) && std::ranges::none_of(node.operands, was_computed)) return absent;
  std::vector<ValueId> operands = node.operands;
  for (ValueId& operand : operands) {
    if (is_narrow(operand)) operand = in_f32(builder, operand);
  }
  if (loop != nullptr) return widen_loop(builder, node, std::move(operands));
  ir::Type type = node.type;
  if (is_half(type.dtype)) type.dtype = DType::f32;
  ir::Op op = node.op;
  if (auto* matmul = std::get_if<ir::Matmul>(&op)) matmul->declared = node.type.dtype;
  if (auto* convolution = std::get_if<ir::Convolution>(&op))
    convolution->declared = node.type.dtype;
  const ValueId wide = builder.add(std::move(op), std::move(operands), std::move(type));
  return builder.cast(wide, node.type.dtype);
}

}  // namespace headrace::compiler
