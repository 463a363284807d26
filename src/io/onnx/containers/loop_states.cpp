#include "io/onnx/containers/loop_states.hpp"

#include <algorithm>
#include <set>

#include "io/onnx/containers/sequence.hpp"

namespace headrace::onnx {
namespace {

// What the nodes from `first` on compute with. A container's node computes nothing.
std::set<ir::ValueId> values_read_since(const Value& first) {
  detail::GraphState& graph = detail::GraphState::of(first);
  std::set<ir::ValueId> read;
  for (ir::ValueId id = graph.id(first); id < graph.program.size(); ++id) {
    if (!is_container(graph.value(id)))
      read.insert(graph.program[id].operands.begin(), graph.program[id].operands.end());
  }
  return read;
}

}  // namespace

LoopStates::LoopStates(const Values& initial, std::span<const ValueInfoProto> declared) {
  for (std::size_t index = 0; index < initial.size(); ++index) {
    OnnxType type = onnx_type_of(initial[index]);
    type.optional = type.optional || declared[index].containers.starts_with('o');
    const std::optional<DType> dtype = find_dtype(declared[index].element_type);
    if (dtype && Sequence::is_known_empty(initial[index])) type.dtype = dtype;
    states_.push_back({type});
    take_apart(initial[index], type, initial_);
  }
}

Values LoopStates::enter(const Values& parameters) {
  std::span<const Value> rest = parameters;
  Values values;
  for (State& state : states_) values.push_back(state.entered = assemble(state.type, rest));
  return values;
}

void LoopStates::leave(const Values& next_states, JoiningStep& step) {
  std::vector<Values> tensors(states_.size());
  for (std::size_t index = 0; index < states_.size(); ++index) {
    State& state = states_[index];
    const OnnxType type = onnx_type_of(next_states[index]);
    state.ends_optional = type.optional;
    state.is_collected =
        type == state.type && type.kind == OnnxType::Kind::sequence && !type.optional &&
        Sequence(next_states[index]).appended_to(Sequence(state.entered)) != nullptr;
    if (!state.is_collected) take_apart(next_states[index], state.type, tensors[index]);
  }
  std::set<ir::ValueId> read;
  if (const auto first = std::ranges::find_if(states_, &State::is_collected);
      first != states_.end()) {
    read = values_read_since(first->entered);
    for (const Values& parts : tensors) {
      for (const Value& part : parts) read.insert(detail::GraphState::of(part).id(part));
    }
  }
  for (std::size_t index = 0; index < states_.size(); ++index) {
    State& state = states_[index];
    if (state.is_collected) {
      const Sequence start(state.entered), next(next_states[index]);
      const PackedSequence head = start.packed();
      const detail::GraphState& graph = detail::GraphState::of(head.elements);
      state.is_collected =
          !read.contains(graph.id(head.elements)) && !read.contains(graph.id(head.shapes));
      take_apart(state.is_collected ? state.entered : next_states[index], state.type,
                 tensors[index]);
      if (state.is_collected) {
        const PackedSequence added = PackedSequence::of(*next.appended_to(start));
        step.joined.insert(step.joined.end(), {added.elements, added.shapes});
      }
    }
    step.states.insert(step.states.end(), tensors[index].begin(), tensors[index].end());
  }
}

Values LoopStates::finish(LoopResults& results) const {
  const auto first_list =
      results.collected.end() - 2 * std::ranges::count_if(states_, &State::is_collected);
  auto list = first_list;
  std::span<const Value> rest = results.states;
  Values values;
  for (const State& state : states_) {
    Value last = assemble(state.type, rest);
    if (state.is_collected) {
      last = Sequence(Sequence(last).packed().followed_by({list[0], list[1]})).value();
      list += 2;
    }
    values.push_back(state.ends_optional ? last : optional_content(last));
  }
  results.collected.erase(first_list, results.collected.end());
  return values;
}

}  // namespace headrace::onnx
