// Matmuls of floats and of block-quantised weights, and the recurrent layers built on them.

#include <algorithm>
#include <deque>

#include "base/floats.hpp"
#include "compiler/lower/lowering.hpp"

namespace headrace::compiler {
namespace {

Indices with_matrix(std::span<const Index> batch, Index rows, Index columns) {
  Indices sizes(batch.begin(), batch.end());
  sizes.insert(sizes.end(), {rows, columns});
  return sizes;
}

std::span<const Index> batch_of(const View& view) {
  return std::span(view.sizes).first(view.rank() - 2);
}

View lower_matmul(Lowering& lowering, const ir::Matmul& op, View b, const WeightFormat& format) {
  View a = lowering.operand(0);
  if (a.rank() == 1) a = a.unsqueezed(0);
  if (b.rank() == 1) b = b.unsqueezed(1);
  kernels::MatmulProblem problem{.dtype = a.dtype,
                                 .k = a.sizes.back(),
                                 .n = b.sizes.back(),
                                 .format = format,
                                 .epilogue = op.epilogue,
                                 .rounded = is_half(op.declared)};
  if (format.layout == WeightFormat::Layout::outputs_first) b.strides = {1, problem.k};
  if (b.rank() == 2) {
    // One matrix serves the whole batch, which is then just more rows.
    const Index rows = ir::product(std::span(a.sizes).first(a.rank() - 1));
    a = lowering.reshape(a, Indices{rows, problem.k});
  }
  if (format.layout != WeightFormat::Layout::plain &&
      format.layout != WeightFormat::Layout::outputs_first)
    a = lowering.with_contiguous_rows(a);
  problem.m = a.sizes[a.rank() - 2];
  problem.batch = ir::broadcast(batch_of(a), batch_of(b));
  const auto strides = [&](const View& view, Index rows, Index columns) {
    Indices result = view.broadcast(with_matrix(problem.batch, rows, columns)).strides;
    std::copy(view.strides.end() - 2, view.strides.end(), result.end() - 2);
    return result;
  };
  problem.a_strides = strides(a, problem.m, problem.k);
  problem.b_strides = strides(b, problem.k, problem.n);

  View result = lowering.allocate(lowering.node().type);
  const View residual = lowering.dense_operand(ir::residual_operand);
  const double flops =
      2.0 * static_cast<double>(result.element_count()) * static_cast<double>(problem.k);
  using kernels::GemmSlots;
  Launch& launch = lowering.launch(std::move(problem),
                                   {{GemmSlots::input, a},
                                    {GemmSlots::weights, b},
                                    {GemmSlots::bias, lowering.dense_operand(ir::bias_operand)},
                                    {GemmSlots::residual, residual},
                                    {GemmSlots::output, result}},
                                   flops);
  launch.fused.epilogue = op.epilogue;
  launch.exact = lowering.target().traits().exact_matmul && a.dtype == DType::f32 &&
                 a.block != b.block && format.layout != WeightFormat::Layout::pairs &&
                 format.layout != WeightFormat::Layout::blocks;
  lowering.may_overwrite(residual, result);
  return result;
}

struct PackedView {
  View view;
  WeightFormat format;
};

// Weights are not packed yet if their product is being folded, or if folding did not reach them.
PackedView packed_blocks(Lowering& lowering, const ir::Node& product) {
  const ir::Node& codes = lowering.program()[product.operands[1]];
  if (codes.is<ir::Packed>()) return {lowering.view(product.operands[1]), format_of(codes)};
  using Problem = kernels::PackBlocksProblem;
  const Problem problem = blocks_problem(lowering.program(), product);
  const View packed = lowering.allocate_bytes(kernels::cpu::packed_bytes(problem));
  lowering.launch(
      problem,
      {{Problem::codes, lowering.dense_value(product.operands[1], row_major(3))},
       {Problem::packed, packed},
       {Problem::scales,
        lowering.dense_value(product.operands[ir::BlockProduct::scales], row_major(2))},
       {Problem::zero_points,
        lowering.dense_value(product.operand(ir::BlockProduct::zero_points), row_major(2))}});
  return {packed, problem.format};
}

WeightFormat unpacked_format(const Lowering& lowering) {
  WeightFormat format = blocks_problem(lowering.program(), lowering.node()).format;
  format.layout = WeightFormat::Layout::plain;
  return format;
}

View widened_blocks(Lowering& lowering, Index k, Index n) {
  using Problem = kernels::WidenBlocksProblem;
  const WeightFormat format = unpacked_format(lowering);
  const View widened =
      lowering.allocate({DType::f32, {n, round_up(k, Index{format.blocks.length})}});
  lowering.launch(Problem{k, n, format},
                  {{Problem::codes, lowering.dense_operand(1)},
                   {Problem::widened, widened},
                   {Problem::scales, lowering.dense_operand(ir::BlockProduct::scales)},
                   {Problem::zero_points, lowering.dense_operand(ir::BlockProduct::zero_points)}});
  return widened.sliced(1, 0, k).transposed(Indices{1, 0});
}

View lower_block_rows(Lowering& lowering, const ir::BlockProduct& op) {
  using Op = ir::BlockProduct;
  using Problem = kernels::BlockRowsProblem;
  using kernels::GemmSlots;
  const Index n = lowering.operand(1).sizes[0], m = lowering.node().type.element_count() / n;
  const View a =
      lowering.with_contiguous_rows(lowering.reshape(lowering.operand(0), Indices{m, op.k}));
  const bool gated = lowering.operands().has(Op::gated_codes);
  Problem problem{m, op.k, n, a.strides[0], unpacked_format(lowering), op.epilogue, {}, gated};
  if (op.normalizes) problem.epsilon = op.epsilon;
  View result = lowering.allocate(lowering.node().type);
  Launch& launch = lowering.launch(
      problem,
      {{GemmSlots::input, a},
       {GemmSlots::bias, lowering.dense_operand(ir::bias_operand)},
       {GemmSlots::residual, lowering.dense_operand(ir::residual_operand)},
       {GemmSlots::output, result},
       {Problem::weights.codes, lowering.dense_operand(1)},
       {Problem::weights.scales, lowering.dense_operand(Op::scales)},
       {Problem::weights.zero_points, lowering.dense_operand(Op::zero_points)},
       {Problem::gated_weights.codes, lowering.dense_operand(Op::gated_codes)},
       {Problem::gated_weights.scales, lowering.dense_operand(Op::gated_scales)},
       {Problem::gated_weights.zero_points, lowering.dense_operand(Op::gated_zero_points)},
       {Problem::norm_scale, lowering.dense_operand(Op::norm_scale)}},
      (gated ? 4.0 : 2.0) * static_cast<double>(m * n) * static_cast<double>(op.k));
  launch.fused.epilogue = op.epilogue;
  launch.fused.normalizes = op.normalizes;
  launch.fused.gates = gated;
  return result;
}

PackedView gate_matrix(Lowering& lowering, const ir::Recurrence& op, Index gate) {
  const std::size_t index = ir::Recurrence::first_matrix + gate;
  const ir::Node& matrix = lowering.program()[lowering.node().operands[index]];
  if (matrix.is<ir::Packed>()) return {lowering.operand(index), format_of(matrix)};
  if (op.block != 0)
    return packed_blocks(lowering, gate_product(lowering.program(), lowering.node(), gate));
  const View given = lowering.dense_operand(index);
  if (given.dtype == DType::f32) return {given};
  const View wide = lowering.allocate({DType::f32, given.sizes});
  const auto widening =
      kernels::ElementwiseProblem::dense_copy(given.element_count(), given.dtype, DType::f32);
  lowering.launch(widening,
                  {{kernels::ElementwiseProblem::input(0), given}, {widening.output(), wide}});
  return {wide};
}

}  // namespace

kernels::PackBlocksProblem blocks_problem(const ir::Program& program, const ir::Node& product) {
  const auto& op = *product.as<ir::BlockProduct>();
  return {op.k,
          program[product.operands[1]].type.sizes[0],
          {.storage = program[product.operands[ir::BlockProduct::scales]].type.dtype,
           .layout = WeightFormat::Layout::blocks,
           .blocks = {static_cast<int>(op.bits), static_cast<int>(op.block),
                      product.operand(ir::BlockProduct::zero_points) != absent, op.rounds_input}}};
}

ir::Node gate_product(const ir::Program& program, const ir::Node& recurrence, Index gate) {
  const auto& op = *recurrence.as<ir::Recurrence>();
  const auto own = std::span(recurrence.operands).subspan(ir::Recurrence::first_matrix + gate);
  return {ir::BlockProduct{program[own[0]].type.sizes[0], 8, op.block, true},
          {absent, own[0], absent, absent, own[op.gates], own[2 * op.gates]}};
}

View lower_node(Lowering& lowering, const ir::Matmul& op) {
  return lower_matmul(lowering, op, lowering.operand(1),
                      format_of(lowering.program()[lowering.node().operands[1]]));
}

View lower_node(Lowering& lowering, const ir::BlockProduct& op) {
  const Index n = lowering.operand(1).sizes[0];
  const Index most_rows = lowering.target().traits().most_block_rows;
  // Folding lowers for the CPU, even a node that was fused for a GPU.
  const bool is_fused = op.normalizes || lowering.operands().has(ir::BlockProduct::gated_codes);
  if (is_fused || lowering.node().type.element_count() <= most_rows * n)
    return lower_block_rows(lowering, op);
  if (most_rows != 0) {
    // An input that may be rounded to 8 bits may also be rounded to the digits of f16.
    const DType declared = op.declared_half || op.rounds_input ? DType::f16 : DType::f32;
    return lower_matmul(lowering, {op.epilogue, declared}, widened_blocks(lowering, op.k, n), {});
  }
  const auto [packed, format] = packed_blocks(lowering, lowering.node());
  const Indices sizes{op.k, n};
  return lower_matmul(lowering, {op.epilogue}, View::dense(packed.block, DType::u8, sizes), format);
}

View lower_node(Lowering& lowering, const ir::Recurrence& op) {
  const ir::Node& node = lowering.node();
  std::vector<PackedView> matrices(op.gates);
  for (Index gate = 0; gate < op.gates; ++gate) matrices[gate] = gate_matrix(lowering, op, gate);
  const kernels::RecurrenceProblem problem{
      .gates = op.gates,
      .steps = lowering.operand(0).sizes[0],
      .batch = node.type.sizes[1],
      .units = node.type.sizes[2],
      .backwards = op.backwards,
      .format = matrices[0].format,
      .rule = op.rule,
      .has_lengths = lowering.operands().has(ir::Recurrence::lengths),
      .has_peepholes = lowering.operands().has(ir::Recurrence::peepholes)};
  using kernels::RecurrenceProblem;
  View result = lowering.allocate(node.type);
  std::deque<View> views;
  std::vector<Binding> operands{{RecurrenceProblem::output, result}};
  // In the order of the node's operands.
  const auto bind_next = [&](kernels::Slot slot) {
    operands.push_back({slot, views.emplace_back(lowering.dense_operand(views.size()))});
  };
  for (const kernels::Slot slot :
       {RecurrenceProblem::inputs, RecurrenceProblem::bias, RecurrenceProblem::hidden,
        RecurrenceProblem::cell, RecurrenceProblem::lengths, RecurrenceProblem::peepholes})
    bind_next(slot);
  matrices.resize(RecurrenceProblem::most_gates);
  for (Index gate = 0; gate < RecurrenceProblem::most_gates; ++gate)
    operands.push_back({RecurrenceProblem::matrix(gate), matrices[gate].view});
  lowering.launch(problem, operands,
                  2.0 * static_cast<double>(lowering.operand(0).element_count()) *
                      static_cast<double>(problem.units));
  return result;
}

}  // namespace headrace::compiler
