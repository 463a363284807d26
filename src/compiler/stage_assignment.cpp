#include "compiler/stage_assignment.hpp"

#include <algorithm>
#include <limits>
#include <span>
#include <unordered_map>

namespace headrace::compiler {
namespace {

using ir::absent;
using ir::ValueId;

// Whether each node runs whichever way the open conditions go. A value from outside that only one
// branch needs belongs to that branch. The result of another condition never does, or else a row of
// branches would nest, each inside the next.
std::vector<bool> find_unconditional(const ir::Program& program) {
  std::vector<bool> unconditional(program.size()), is_condition(program.size());
  // A branch is twice the id of its condition, plus one for the true side.
  std::vector<int> needed_by(program.size(), absent);
  const auto need_for = [&](int branch, ValueId id) {
    if (id == absent) return;
    const bool is_shared = needed_by[id] != absent && needed_by[id] != branch;
    if (is_shared || program[id].is<ir::Choose>()) unconditional[id] = true;
    needed_by[id] = branch;
  };
  for (const ValueId output : program.outputs) unconditional[output] = true;
  for (ValueId id = program.size() - 1; id >= 0; --id) {
    const ir::Node& node = program[id];
    if (const auto* guard = node.as<ir::Guard>(); guard && is_condition[node.operands.back()]) {
      need_for(2 * node.operands.back() + (guard->taken_if ? 1 : 0), node.operands.front());
    } else if (node.is<ir::Choose>() && unconditional[id]) {
      unconditional[node.operands.back()] = is_condition[node.operands.back()] = true;
    } else if (unconditional[id]) {
      for (const ValueId operand : node.operands) {
        if (operand != absent) unconditional[operand] = true;
      }
    } else if (needed_by[id] != absent) {
      for (const ValueId operand : node.operands) need_for(needed_by[id], operand);
    }
  }
  for (ValueId id = 0; id < program.size(); ++id) {
    const ir::Node& node = program[id];
    if (node.is<ir::Input>()) unconditional[id] = true;
    if (node.is<ir::Result>()) unconditional[id] = unconditional[node.operands[0]];
  }
  return unconditional;
}

// Calls `visit` with each strongly connected component that the outputs reach, after those that it
// depends on. A node's edges go to its operands and to its `ties`. This is Gabow's algorithm, with
// an explicit stack, since a chain of nodes may be very long.
template <class Visit>
void for_each_component(const ir::Program& program, const std::vector<std::vector<ValueId>>& ties,
                        const Visit& visit) {
  constexpr std::size_t unseen = std::numeric_limits<std::size_t>::max(), finished = unseen - 1;
  std::vector<std::size_t> position(program.size(), unseen);  // In `open`.
  std::vector<ValueId> open;
  std::vector<std::size_t> starts;                    // Of the components in `open`.
  std::vector<std::pair<ValueId, std::size_t>> path;  // Each node, and its next edge.
  const auto reach = [&](ValueId id) {
    if (id == absent) return;
    if (position[id] == unseen) {
      position[id] = starts.emplace_back(open.size());
      open.push_back(id);
      path.emplace_back(id, 0);
    }
    while (!starts.empty() && starts.back() > position[id]) starts.pop_back();
  };
  for (const ValueId output : program.outputs) {
    for (reach(output); !path.empty();) {
      const ValueId id = path.back().first;
      const std::size_t edge = path.back().second++;
      const std::vector<ValueId>& operands = program[id].operands;
      if (edge < operands.size() + ties[id].size()) {
        reach(edge < operands.size() ? operands[edge] : ties[id][edge - operands.size()]);
        continue;
      }
      path.pop_back();
      const std::size_t start = position[id];
      if (starts.back() != start) continue;
      starts.pop_back();
      const std::span<ValueId> component = std::span(open).subspan(start);
      for (const ValueId member : component) position[member] = finished;
      std::ranges::sort(component);
      visit(component);
      open.resize(start);
    }
  }
}

class StageAssigner {
 public:
  explicit StageAssigner(const ir::Program& program)
      : program_(program),
        unconditional_(find_unconditional(program)),
        is_shape_operand_(program.size()),
        widens_weights_(program.size()),
        is_placed_(program.size()),
        nodes_(program.size()) {}

  StageAssignment run() && {
    add_stage();
    for (const ir::Node& node : program_.nodes) {
      for (const ValueId operand : node.shape_operands()) {
        if (operand != absent) is_shape_operand_[operand] = true;
      }
    }
    // A value that cannot pass through a slot is tied to its users, which puts them in its stage.
    std::vector<std::vector<ValueId>> ties(program_.size());
    for (ValueId id = 0; id < program_.size(); ++id) {
      const ir::Node& node = program_[id];
      widens_weights_[id] = widens_weights(id);
      nodes_[id].is_copied = is_copied(id);
      for (const ValueId operand : node.operands) {
        if (operand == absent || nodes_[operand].is_copied) continue;
        if (!unconditional_[operand] || node.is<ir::Result>()) ties[operand].push_back(id);
      }
    }
    for_each_component(program_, ties, [this](std::span<const ValueId> group) { place(group); });
    return {std::move(nodes_), std::move(loops_)};
  }

 private:
  // Whether it is computed from compact weights and other constants alone.
  bool widens_weights(ValueId id) const {
    const ir::Node& node = program_[id];
    if (node.is_control() || node.is<ir::Call>() || is_shape_operand_[id]) return false;
    const auto widens = [&](ValueId each) { return each != absent && widens_weights_[each]; };
    const auto is_fixed = [&](ValueId each) {
      return each == absent || widens(each) || program_[each].is<ir::Constant>();
    };
    return node.is<ir::Opaque>() || (std::ranges::any_of(node.operands, widens) &&
                                     std::ranges::all_of(node.operands, is_fixed));
  }

  bool is_copied(ValueId id) const {
    const ir::Node& node = program_[id];
    // Without a copy in each stage, the first would widen the weights of all the others, and keep
    // them for the run.
    if (widens_weights_[id]) return unconditional_[id];
    // The users of a narrowing read the value before rounding, so that is what passes on.
    if (node.is_narrowing()) return unconditional_[id];
    if (node.is<ir::Guard>())
      return unconditional_[node.operands.front()] && unconditional_[node.operands.back()];
    return node.is<ir::Constant>() || node.is<ir::Packed>();
  }

  std::size_t add_stage(ValueId loop = absent) {
    loops_.push_back(loop);
    last_has_condition_ = false;
    return loops_.size() - 1;
  }

  void place(std::span<const ValueId> group) {
    const std::size_t stage = is_loop(group) ? add_stage(group.front()) : stage_for(group);
    if (loops_.back() != absent) add_stage();  // For what uses the loop's results.
    for (const ValueId id : group) {
      nodes_[id].stage = stage;
      is_placed_[id] = true;
    }
    if (group.size() == 1) nodes_[group.front()].folds = folds(group.front());
  }

  bool is_loop(std::span<const ValueId> group) const {
    const auto is_result = [&](ValueId id) { return program_[id].is<ir::Result>(); };
    return program_[group.front()].is<ir::While>() &&
           std::ranges::all_of(group.subspan(1), is_result);
  }

  std::size_t stage_for(std::span<const ValueId> group) {
    std::size_t earliest = 0;
    ValueId condition = absent;
    for (const ValueId id : group) {
      const ir::Node& node = program_[id];
      for (const ValueId operand : node.operands) {
        if (operand != absent) earliest = std::max(earliest, nodes_[operand].stage);
      }
      for (const ValueId operand : node.shape_operands()) {
        if (operand == absent || !is_placed_[operand] || is_known(operand)) continue;
        earliest = std::max(earliest, nodes_[operand].stage + 1);
        if (node.is<ir::Choose>() && condition == absent) condition = operand;
      }
    }
    if (earliest == loops_.size()) add_stage();
    if (loops_[earliest] != absent) ++earliest;
    if (condition == absent) return earliest;

    std::size_t& stage = stage_of_condition_[condition];
    if (stage < earliest) {
      stage = last_has_condition_ ? add_stage() : loops_.size() - 1;
      last_has_condition_ = true;
    }
    return stage;
  }

  bool is_known(ValueId id) const { return program_[id].is<ir::Constant>() || nodes_[id].folds; }

  // This is a forecast. If it is wrong, the stage is cut again when it is planned.
  bool folds(ValueId id) const {
    const ir::Node& node = program_[id];
    const std::size_t stage = nodes_[id].stage;
    // All that can fold in the first stage already has.
    if (stage == 0 || nodes_[id].is_copied || node.is<ir::Call>()) return false;
    return node.is<ir::ShapeOf>() || std::ranges::all_of(node.operands, [&](ValueId operand) {
             return operand == absent || is_known(operand) ||
                    (is_shape_operand_[operand] && nodes_[operand].stage < stage);
           });
  }

  const ir::Program& program_;
  const std::vector<bool> unconditional_;
  std::vector<bool> is_shape_operand_, widens_weights_, is_placed_;
  std::vector<StageAssignment::Node> nodes_;
  std::vector<ValueId> loops_;
  std::unordered_map<ValueId, std::size_t> stage_of_condition_;  // The latest that has it.
  bool last_has_condition_ = false;
};

}  // namespace

StageAssignment assign_stages(const ir::Program& program) { return StageAssigner(program).run(); }

}  // namespace headrace::compiler
