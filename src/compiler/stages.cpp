#include "compiler/stages.hpp"

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>

#include "base/fail.hpp"
#include "base/yielding.hpp"
#include "compiler/stage_assignment.hpp"

namespace headrace::compiler {
namespace {

using ir::absent;
using ir::ValueId;

bool waits_for_data(const ir::Program& program, const ir::Node& node) {
  return node.is<ir::While>() || std::ranges::any_of(node.shape_operands(), [&](ValueId id) {
           return id != absent && !program[id].is<ir::Constant>();
         });
}

// Builds the stages from the last to the first, so that each knows what later ones read from it.
class StageBuilder {
 public:
  StageBuilder(const ir::Program& program, std::size_t input_count)
      : program_(program),
        assignment_(assign_stages(program)),
        exports_(assignment_.loops.size()),
        slots_(program.size(), no_slot),
        slot_count_(input_count),
        copies_(program.size(), absent),
        decides_shape_(program.size()) {}

  StagedProgram run() && {
    const std::size_t last = exports_.size() - 1;
    std::vector<Stage> stages;
    stages.reserve(last + 1);
    stages.push_back(build(last, program_.outputs));
    for (std::size_t index = last; index-- > 0;) {
      yield_to_urgent_work();
      if (assignment_.loops[index] != absent) {
        stages.push_back(build_loop(index));
      } else if (index == 0 || !exports_[index].empty()) {
        Stage& stage = stages.emplace_back(build(index, exports_[index]));
        for (const ValueId id : exports_[index]) stage.outputs.push_back(slots_[id]);
      }
    }
    std::ranges::reverse(stages);
    return {std::move(stages), slot_count_};
  }

 private:
  Stage::Input read(ValueId id, bool by_value) {
    const bool is_last_use = slots_[id] == no_slot;
    if (const auto* input = program_[id].as<ir::Input>()) {
      slots_[id] = input->index;
    } else if (is_last_use) {
      slots_[id] = slot_count_++;
      exports_[assignment_.nodes[id].stage].push_back(id);
    }
    return {slots_[id], by_value, is_last_use};
  }

  bool is_in(std::size_t stage, ValueId id) const {
    return assignment_.nodes[id].stage == stage || assignment_.nodes[id].is_copied;
  }

  // The stage's nodes that `roots` need, and the values that those read from slots, in order.
  std::vector<ValueId> collect(std::size_t stage, std::span<const ValueId> roots) {
    std::vector<ValueId> ids;
    const auto add = [&](ValueId id) {
      if (id != absent && std::exchange(copies_[id], 0) == absent) ids.push_back(id);
    };
    std::ranges::for_each(roots, add);
    for (std::size_t next = 0; next != ids.size();) {
      const ValueId id = ids[next++];
      if (is_in(stage, id)) std::ranges::for_each(program_[id].operands, add);
    }
    std::ranges::sort(ids);
    return ids;
  }

  void mark_shape_operands(std::size_t stage, std::span<const ValueId> ids) {
    for (const ValueId id : std::views::reverse(ids)) {
      if (!is_in(stage, id)) continue;
      const ir::Node& node = program_[id];
      const bool needs_all =
          decides_shape_[id] && assignment_.nodes[id].folds && !node.is<ir::ShapeOf>();
      for (const ValueId operand : needs_all ? node.operands : node.shape_operands()) {
        if (operand != absent) decides_shape_[operand] = true;
      }
    }
  }

  Stage build(std::size_t index, const std::vector<ValueId>& roots) {
    const std::vector<ValueId> ids = collect(index, roots);
    mark_shape_operands(index, ids);
    Stage stage;
    for (const ValueId id : ids) {
      ir::Node node{ir::Input{static_cast<int>(stage.inputs.size())},
                    {},
                    program_[id].type,
                    program_[id].origin};
      if (is_in(index, id)) {
        node = program_[id];
      } else {
        stage.inputs.push_back(read(id, decides_shape_[id]));
      }
      for (ValueId& operand : node.operands) {
        if (operand != absent) operand = copies_[operand];
      }
      copies_[id] = stage.program.append(std::move(node));
    }
    for (const ValueId root : roots) stage.program.outputs.push_back(copies_[root]);
    for (const ValueId id : ids) {
      copies_[id] = absent;
      decides_shape_[id] = false;
    }
    return stage;
  }

  Stage build_loop(std::size_t index) {
    const ir::Node& node = program_[assignment_.loops[index]];
    const ir::While& loop = *node.as<ir::While>();
    Stage stage{.program = *loop.body,
                .loop = Stage::Loop{node.origin, loop.states, loop.joined, {}}};
    for (const ValueId id : std::span(loop.body->outputs).subspan(loop.states))
      stage.loop->collected.push_back((*loop.body)[id].type);
    for (const ValueId operand : node.operands) stage.inputs.push_back(read(operand, false));
    stage.outputs.assign(loop.body->outputs.size(), no_slot);
    for (const ValueId id : exports_[index])
      stage.outputs[program_[id].as<ir::Result>()->index] = slots_[id];
    return stage;
  }

  const ir::Program& program_;
  const StageAssignment assignment_;
  std::vector<std::vector<ValueId>> exports_;  // For each stage, what later ones read from it.
  std::vector<ValueSlot> slots_;
  std::size_t slot_count_;
  // These two are about the stage that is being built.
  std::vector<ValueId> copies_;
  std::vector<bool> decides_shape_;
};

}  // namespace

StagedProgram cut_into_stages(ir::Program program, std::size_t input_count) {
  const auto barrier = std::ranges::find_if(
      program.nodes, [&](const ir::Node& node) { return waits_for_data(program, node); });
  if (barrier == program.nodes.end()) {
    StagedProgram whole;
    whole.stages.push_back({std::move(program)});
    return whole;
  }
  StagedProgram staged = StageBuilder(program, input_count).run();
  // The second stage would be the same program, to be cut in the same way without end.
  if (staged.stages.size() == 2 && staged.stages[0].outputs.empty() &&
      std::ranges::none_of(staged.stages[1].inputs, &Stage::Input::by_value)) {
    fail(ErrorCode::internal, "{} waits for a value that no stage computes",
         barrier->origin->describe());
  }
  return staged;
}

}  // namespace headrace::compiler
