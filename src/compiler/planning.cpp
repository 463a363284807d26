#include "compiler/planning.hpp"

#include <utility>

#include "compiler/lower/lower.hpp"
#include "compiler/passes/pipeline.hpp"
#include "headrace/executable.hpp"

namespace headrace::compiler {

StagedPlan plan_program(ir::Program program, std::span<const PlanInput> inputs,
                        const CompileOptions& options, const Target& target) {
  std::vector<std::size_t> input_bytes(inputs.size());
  for (ir::Node& node : program.nodes) {
    if (!node.is<ir::Input>()) continue;
    const int index = node.as<ir::Input>()->index;
    node.type = {node.type.dtype, *inputs[index].shape};
    input_bytes[index] = node.type.bytes();
    if (const auto& elements = inputs[index].elements)
      node.op = ir::Constant{Blob::copy_of(elements->data(), node.type.bytes())};
  }
  specialize_program(program, options, target);

  StagedPlan plan;
  for (const ir::ValueId output : program.outputs) plan.results.push_back(program[output].type);
  auto [stages, slot_count] = cut_into_stages(std::move(program), inputs.size());
  plan.first = lower(stages.front().program, target, options.optimize);
  plan.first.input_bytes = std::move(input_bytes);
  plan.first_outputs = std::move(stages.front().outputs);
  plan.later.assign(std::move_iterator(stages.begin() + 1), std::move_iterator(stages.end()));
  plan.slot_count = slot_count;
  return plan;
}

}  // namespace headrace::compiler
