#include "generation/loading/probe.hpp"

#include <algorithm>
#include <cmath>

#include "compiler/plan_cursor.hpp"
#include "compiler/planning.hpp"
#include "graph/api/composite.hpp"

namespace headrace::generation {
namespace {

using compose::Values;

// An open first axis is the batch, and the one other that is open is the length.
Shape past_shape(const DecoderProgram::Input& input, Indices sizes, Index length) {
  if (!ir::is_known(sizes.front())) sizes.front() = 1;
  if (std::ranges::count(sizes, ir::unknown) != 1) {
    fail(ErrorCode::unsupported, "its input \"{}\" is {}, which is not a KV cache of any length",
         input.name, ir::describe_sizes(sizes));
  }
  std::ranges::replace(sizes, ir::unknown, length);
  return sizes;
}

// Puts what `build` makes in the place of a node, and gives it the node as it was.
template <class Build>
void wrap_node(ir::Program& program, ValueId id, const Build& build) {
  const ValueId original = program.append(program[id]);
  ir::Builder builder(program, program[id].origin);
  const ValueId made = compose::with_values(builder, std::array{original}, [&](const Values& in) {
                         return Values{cast(build(in[0]), in[0].dtype())};
                       }).front();
  program[id] = program[made];
}

}  // namespace

Probe::Probe(const DecoderProgram& decoder, Index past, Index length)
    : decoder_(decoder), past_(past), program_(decoder.program) {
  using Role = DecoderProgram::Role;
  program_.outputs.clear();
  for (ValueId id = 0; id < decoder.program.size(); ++id) {
    if (!program_[id].is<ir::Input>() || decoder.is(id, Role::past)) continue;
    wrap_node(program_, id, [&](const Value& x) {
      const auto number = [&](Index value) { return compose::integers(x, {value}, {}); };
      if (decoder.is(id, Role::mask)) return expand(number(1), {1, past + length});
      if (decoder.is(id, Role::tokens)) return expand(number(0), {1, length});
      return reshape(compose::iota(number(length)) + past, {1, length});
    });
  }
}

void Probe::assume(ValueId id, std::span<const float> elements) {
  wrap_node(program_, id, [&](const Value& x) {
    const Indices sizes = elements.size() == 1 ? Indices() : Indices{std::ssize(elements)};
    const Value given = compose::numbers(x, DType::f32, {elements.begin(), elements.end()}, sizes);
    return sizes.empty() ? expand(given, shape_of(x)) : reshape(given, shape_of(x));
  });
}

std::size_t Probe::ask(ValueId id) {
  program_.outputs.push_back(id);
  return program_.outputs.size() - 1;
}

std::size_t Probe::ask_numbers(ValueId id, Index most) {
  ir::Builder builder(program_, program_[id].origin);
  return ask(compose::with_values(builder, std::array{id}, [&](const Values& in) {
               const Value x = slice(reshape(in[0], {-1}), 0, 0, most);
               return Values{x.dtype() == DType::boolean
                                 ? where(x, compose::scalar(x, DType::f32, 0), -HUGE_VAL)
                                 : cast(x, DType::f32)};
             }).front());
}

std::size_t Probe::ask_sizes(ValueId id) {
  return ask(ir::Builder(program_, program_[id].origin).shape_of(id));
}

std::vector<Probe::Answer> Probe::run() && {
  if (program_.outputs.empty()) return {};
  const std::vector<ValueId> questions = program_.outputs;
  ir::Program program = std::move(program_).extract(questions);
  std::vector<Shape> shapes(decoder_.inputs.size());
  for (const ir::Node& node : program.nodes) {
    const auto* input = node.as<ir::Input>();
    if (input == nullptr) continue;
    shapes[input->index] = past_shape(decoder_.inputs[input->index], node.type.sizes, past_);
  }
  std::vector<compiler::PlanInput> inputs(shapes.size());
  for (std::size_t index = 0; index < shapes.size(); ++index) inputs[index].shape = &shapes[index];
  const compiler::StagedPlan plan = compiler::plan_program(
      std::move(program), inputs, {.optimize = false}, *compiler::cpu_target(1));
  if (!plan.later.empty())
    fail(ErrorCode::unsupported, "it has a loop, or a branch or a shape that depends on data");
  for (const compiler::Launch& launch : plan.first.launches) {
    if (std::ranges::count(launch.operands, compiler::Place::Kind::input, &compiler::Place::kind))
      fail(ErrorCode::unsupported, "{} reads the KV cache", launch.origin->describe());
  }

  const Blob arena(plan.first.arena_bytes);
  compiler::PlanMemory memory{arena.data(), {}, {}};
  std::vector<Answer> answers;
  for (const ir::Type& type : plan.first.outputs) {
    const auto data = std::make_shared<Blob>(type.bytes());
    memory.outputs.push_back(data->data());
    answers.push_back({type, data});
  }
  compiler::PlanCursor cursor(plan.first, std::move(memory));
  run_all_tiles(cursor);
  return answers;
}

}  // namespace headrace::generation
