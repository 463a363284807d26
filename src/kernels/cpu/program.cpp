#include "kernels/cpu/program.hpp"

#include <algorithm>
#include <span>

#include "kernels/arithmetic.hpp"
#include "kernels/cpu/scalar_loops.hpp"
#include "kernels/cpu/simd/functions.hpp"

namespace headrace::kernels::cpu {
namespace {

ElementLoop find_float_loop(ScalarOp op, DType dtype) {
  return dtype == DType::f32 ? element_routines().find_loop(op) : nullptr;
}

// Memory moves about four bytes a cycle.
Index cost_of(ScalarOp op, DType dtype) {
  const bool costly = traits_of(op).cost == ScalarOpTraits::Cost::costly;
  if (find_function(op, dtype) != nullptr) return 32;
  if (find_float_loop(op, dtype) != nullptr && op != ScalarOp::power) return costly ? 8 : 1;
  return costly ? 128 : 4;
}

// Only f32 has vector casts to and from 16-bit floats. Going through it must not round twice, and
// an integer that it would round is infinite as an f16.
bool goes_through_f32(DType from, DType to) {
  if (from == DType::f32 || to == DType::f32 || from == to) return false;
  return is_half(from) || (is_half(to) && size_of(from) < 4) ||
         (to == DType::f16 && is_integer(from));
}

int add_step(Program& program, ElementLoop loop, std::array<int, 3> operands, DType result) {
  program.steps.push_back({.loop = loop, .operands = operands});
  program.types.push_back(result);
  return static_cast<int>(program.types.size()) - 1;
}

int add_cast(Program& program, int value, DType to) {
  const DType from = program.types[value];
  if (goes_through_f32(from, to))
    return add_cast(program, add_cast(program, value, DType::f32), to);
  const ElementLoop vector = element_routines().find_cast(from, to);
  program.cost += vector ? 1 : (is_half(to) ? 128 : 4);
  return add_step(program, vector ? vector : find_cast_loop(from, to), {value}, to);
}

// Gives the value that holds the result.
int add_instruction(Program& program, ScalarOp op, std::array<int, 3> operands, DType result) {
  if (op == ScalarOp::cast) return add_cast(program, operands[0], result);
  const DType dtype = program.types[operands[operand_count(op) == 3 ? 1 : 0]];
  program.cost += cost_of(op, dtype);
  const int value = add_step(program, find_element_loop(op, dtype), operands, result);
  if (dtype == DType::f32) program.steps.back().op = op;
  return value;
}

// If the latest three steps are a leaky ReLU in f32, and no other instruction reads their parts,
// makes them one. A comparison cannot be a link of a chain, so they would be three passes.
void join_leak(Program& program, std::vector<int>& values, std::span<const int> uses) {
  if (program.steps.size() < 3 || program.steps.back().op != ScalarOp::select) return;
  const auto last = static_cast<int>(program.types.size()) - 1;
  const auto [test, scaled, x] = program.steps.back().operands;
  if (std::min(test, scaled) != last - 2 || std::max(test, scaled) != last - 1) return;
  const Program::Step less = program.steps.rbegin()[last - test];
  const Program::Step product = program.steps.rbegin()[last - scaled];
  if (less.op != ScalarOp::less || product.op != ScalarOp::multiply || less.operands[0] != x ||
      product.operands[0] != x || uses[values.size() - 2] != 1 || uses[values.size() - 3] != 1)
    return;
  program.steps.resize(program.steps.size() - 3);
  program.types.resize(last - 2);
  values.back() = add_step(program, element_routines().leak,
                           {x, less.operands[1], product.operands[1]}, DType::f32);
}

// A step passes its result on in registers if the next one reads it once, and no other does.
void link_steps(Program& program, int input_count) {
  std::vector<int> uses(program.types.size());
  for (const Program::Step& step : program.steps) {
    // An operand that a step lacks is value 0, which is an input.
    for (const int value : step.operands) ++uses[value];
  }
  const auto has_link = chain_routines().has_link;
  for (std::size_t next = 1; next < program.steps.size(); ++next) {
    Program::Step &step = program.steps[next - 1], &user = program.steps[next];
    const int value = input_count + static_cast<int>(next) - 1;
    step.passes_on = has_link(step.op) && has_link(user.op) && uses[value] == 1 &&
                     std::ranges::count(user.operands, value) == 1;
    user.reversed = step.passes_on && user.operands[0] != value;
  }
}

void assign_buffers(Program& program, int input_count) {
  const auto step_count = static_cast<int>(program.steps.size());
  std::vector<int> last_use(program.types.size(), -1);
  for (int step = 0; step < step_count; ++step) {
    for (const int value : program.steps[step].operands) last_use[value] = step;
  }
  std::vector<int> busy_until;
  for (int step = 0; step < step_count; ++step) {
    auto free = std::ranges::find_if(busy_until, [step](int end) { return end < step; });
    if (free == busy_until.end()) free = busy_until.emplace(free);
    *free = last_use[input_count + step];
    program.steps[step].buffer = static_cast<int>(free - busy_until.begin());
  }
  program.buffer_count = static_cast<int>(busy_until.size());
}

}  // namespace

ElementLoop find_element_loop(ScalarOp op, DType dtype) {
  if (const ElementLoop loop = find_float_loop(op, dtype)) return loop;
  if (const ElementLoop loop = find_function(op, dtype)) return loop;
  return find_scalar_loop(op, dtype);
}

Program::Program(const ElementwiseProblem& problem) {
  std::vector<int> values;  // For each register of the problem.
  values.reserve(problem.inputs.size() + problem.instructions.size());
  types.reserve(values.capacity());
  steps.reserve(problem.instructions.size());
  for (const ElementwiseProblem::Input& input : problem.inputs) {
    values.push_back(static_cast<int>(types.size()));
    types.push_back(input.dtype);
  }
  std::vector<int> uses(values.capacity());
  for (const ElementwiseProblem::Instruction& instruction : problem.instructions) {
    for (int i = 0; i < operand_count(instruction.op); ++i) ++uses[instruction.operands[i]];
  }
  for (const ElementwiseProblem::Instruction& instruction : problem.instructions) {
    std::array<int, 3> operands{};
    for (int i = 0; i < operand_count(instruction.op); ++i) {
      operands[i] = values[instruction.operands[i]];
    }
    values.push_back(add_instruction(*this, instruction.op, operands, instruction.dtype));
    join_leak(*this, values, uses);
  }
  link_steps(*this, static_cast<int>(problem.inputs.size()));
  assign_buffers(*this, static_cast<int>(problem.inputs.size()));
}

}  // namespace headrace::kernels::cpu
