#include <cmath>

#include "base/division.hpp"
#include "compiler/lower/lowering.hpp"

namespace headrace::compiler {
namespace {

using Instructions = std::vector<kernels::ElementwiseProblem::Instruction>;

void evaluate_into(Lowering& lowering, const View& result, const std::vector<View>& inputs,
                   Instructions instructions) {
  if (result.element_count() == 0) return;
  kernels::ElementwiseProblem problem{result.sizes, {}, std::move(instructions), result.strides};
  std::vector<Binding> bindings;
  bindings.reserve(inputs.size() + 1);
  for (const View& input : inputs) {
    problem.inputs.push_back({input.dtype, input.broadcast(result.sizes).strides});
    bindings.push_back({kernels::ElementwiseProblem::input(bindings.size()), input});
  }
  bindings.push_back({problem.output(), result});
  lowering.launch(std::move(problem), bindings);
}

View count_up(Lowering& lowering, Index count) {
  View steps = lowering.allocate({DType::i64, {count}});
  lowering.launch(kernels::IotaProblem{count}, {{kernels::IotaProblem::output, steps}});
  return steps;
}

// start + steps * step. Half precision cannot count far, so floats are computed wide.
View progression(Lowering& lowering, const View& steps, const View& start, const View& step) {
  const DType dtype = start.dtype, wide = is_floating(dtype) ? DType::f64 : dtype;
  View result = lowering.allocate({dtype, steps.sizes});
  evaluate_into(lowering, result, {steps, start, step},
                {{ScalarOp::cast, wide, {0}},
                 {ScalarOp::cast, wide, {1}},
                 {ScalarOp::cast, wide, {2}},
                 {ScalarOp::multiply, wide, {3, 5}},
                 {ScalarOp::add, wide, {4, 6}},
                 {ScalarOp::cast, dtype, {7}}});
  return result;
}

}  // namespace

View lower_node(Lowering& lowering, const ir::Range& /*op*/) {
  constexpr Index least_width = 1024, least_rows = 16;
  const ir::Type& type = lowering.node().type;
  const View start = *lowering.operand(0).reshaped({}), step = *lowering.operand(2).reshaped({});
  const Index count = type.sizes[0];
  if (is_floating(type.dtype) || count < least_rows * least_width)
    return progression(lowering, count_up(lowering, count), start, step);

  // Many integers are laid out as rows, each of which is the first plus an offset.
  const Index width = round_up(static_cast<Index>(std::sqrt(count)) + 1, least_width);
  const Index rows = count / width, rest = count % width;
  const View steps = count_up(lowering, width + 1);
  const View first_row = progression(lowering, steps.sliced(0, 0, width), start, step);
  const View offsets = lowering.allocate({type.dtype, {rows + 1}});
  evaluate_into(lowering, offsets, {steps.sliced(0, 0, rows + 1), steps.sliced(0, width, 1), step},
                {{ScalarOp::multiply, DType::i64, {0, 1}},
                 {ScalarOp::cast, type.dtype, {3}},
                 {ScalarOp::multiply, type.dtype, {4, 2}}});
  View result = lowering.allocate(type);
  const Instructions add{{ScalarOp::add, type.dtype, {0, 1}}};
  evaluate_into(lowering, *result.sliced(0, 0, rows * width).reshaped(Indices{rows, width}),
                {first_row, offsets.sliced(0, 0, rows).unsqueezed(1)}, add);
  evaluate_into(lowering, result.sliced(0, rows * width, rest),
                {first_row.sliced(0, 0, rest), offsets.sliced(0, rows, 1)}, add);
  return result;
}

}  // namespace headrace::compiler
