#include <algorithm>

#include "graph/api/branches.hpp"
#include "headrace/control_flow.hpp"
#include "io/onnx/containers/loop_states.hpp"
#include "io/onnx/containers/sequence.hpp"

namespace headrace::onnx {
namespace {

Values some(const Values& values, std::size_t first, std::size_t end = SIZE_MAX) {
  if (first > values.size() || (end != SIZE_MAX && end > values.size()))
    reject("its graph has too few outputs: {}", values.size());
  return {values.begin() + static_cast<Index>(first),
          values.begin() + static_cast<Index>(std::min(end, values.size()))};
}

Values both(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// As `choose`, for values of any type.
Value choose_any(const ir::Choose& op, const Value& if_true, const Value& if_false,
                 const Value& condition) {
  if (!is_container(if_true) && !is_container(if_false))
    return choose(op, if_true, if_false, condition);
  const Value first = if_true ? if_true : if_false, second = if_false ? if_false : if_true;
  OnnxType type = onnx_type_of(Sequence::is_known_empty(first) ? second : first);
  type.optional = onnx_type_of(first).optional || onnx_type_of(second).optional;
  Values tensors, others;
  take_apart(first, type, tensors);
  take_apart(second, type, others);
  for (std::size_t index = 0; index < tensors.size(); ++index)
    tensors[index] = choose(op, tensors[index], others[index], condition);
  std::span<const Value> chosen = tensors;
  return assemble(type, chosen);
}

Values import_if(NodeImport& node) {
  require_tensor(node[0]);
  const Value condition = as_condition(node[0]);
  const auto if_true = node.subgraph("then_branch"), if_false = node.subgraph("else_branch");
  if (const auto known = scalar_of(node[0]))
    return (*known != 0 ? if_true : if_false)->call({}, {});
  // A model may test a rank, and have a branch that is wrong for the rank that it has.
  const auto build = [&](Subgraph& branch, bool taken_if, std::string& failure) {
    try {
      Values outputs = branch.branch(condition, taken_if);
      if (outputs.size() == node.output_count()) return outputs;
      reject("it has {} outputs, but a branch gives {}", node.output_count(), outputs.size());
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_argument) throw;
      failure = error.what();
      return Values(node.output_count());
    }
  };
  ir::Choose op;
  Values results = build(*if_true, true, op.true_failure);
  const Values others = build(*if_false, false, op.false_failure);
  if (!op.true_failure.empty() && !op.false_failure.empty()) reject("{}", op.true_failure);
  for (std::size_t index = 0; index < results.size(); ++index)
    results[index] = choose_any(op, results[index], others[index], condition);
  return results;
}

Values import_loop(NodeImport& node) {
  const auto body = node.subgraph("body");
  const Value yes = node.scalar(DType::boolean, 1);
  const Value start = node.maybe(1) ? as_condition(node[1]) : yes;
  const Value count = node.maybe(0) ? node[0] : integers(yes, {unlimited_steps});
  const Values initial = node.inputs_from(2);
  const std::vector<ValueInfoProto> inputs = body->parameters(2 + initial.size());
  // A body may declare the first two as lists of one.
  const auto declared = [&](std::size_t index, const Value& value) {
    const std::optional<SymbolicShape>& shape = inputs[index].shape;
    return shape && shape->size() == 1 ? unsqueeze(value, {0}) : value;
  };
  LoopStates states(initial, std::span(inputs).subspan(2));
  LoopResults results = joining_loop(
      where(start, count, 0), states.initial_tensors(),
      [&](const Value& step, const Values& tensors) {
        const Values outputs =
            body->call(both({declared(0, step), declared(1, yes)}, states.enter(tensors)), step);
        JoiningStep next{{.collected = some(outputs, 1 + initial.size()), .proceed = outputs[0]}};
        std::ranges::for_each(next.collected, require_tensor);
        states.leave(some(outputs, 1, 1 + initial.size()), next);
        return next;
      });
  const Values last = states.finish(results);
  return both(last, results.collected);
}

struct ScanRule {
  Indices input_axes, input_backwards, output_axes, output_backwards;
};

using StepFunction = std::function<Values(const Values& inputs, const Value& step)>;

Values scan(const Values& initial, const Values& sequences, const ScanRule& rule,
            const StepFunction& body) {
  const auto entry = [](const Indices& list, std::size_t index) {
    return index < list.size() ? list[index] : 0;
  };
  const Value count = size_along(sequences.front(), entry(rule.input_axes, 0));
  Values checked;
  for (const Value& sequence : sequences)
    checked.push_back(
        node(ir::CheckParts{entry(rule.input_axes, checked.size())}, {sequence, count}));
  LoopResults results = loop(count, initial, [&](const Value& step, Values inputs) {
    for (std::size_t index = 0; index < checked.size(); ++index) {
      inputs.push_back(gather(checked[index],
                              entry(rule.input_backwards, index) != 0 ? -1 - step : step,
                              entry(rule.input_axes, index)));
    }
    const Values outputs = body(inputs, step);
    return LoopStep{some(outputs, 0, initial.size()), some(outputs, initial.size())};
  });
  for (std::size_t index = 0; index < results.collected.size(); ++index) {
    Value& each = results.collected[index];
    each = move_axis(entry(rule.output_backwards, index) != 0 ? reversed(each, 0) : each, 0,
                     entry(rule.output_axes, index));
  }
  return both(results.states, results.collected);
}

Values import_scan(NodeImport& node) {
  const auto body = node.subgraph("body");
  const bool batched = node.opset() < 9;
  if (batched && node.maybe(0)) fail(ErrorCode::unsupported, "the input sequence_lens");
  const Values inputs = node.inputs_from(batched ? 1 : 0);
  const auto sequences = static_cast<std::size_t>(node.count("num_scan_inputs"));
  if (sequences > inputs.size())
    reject("num_scan_inputs is {}, but it has {} inputs", sequences, inputs.size());
  const std::size_t states = inputs.size() - sequences;
  const ScanRule rule{node.list("scan_input_axes"),
                      node.list(batched ? "directions" : "scan_input_directions"),
                      node.list("scan_output_axes"), node.list("scan_output_directions")};
  const auto one = [&](const Values& all, const Value& /*step*/) {
    return scan(some(all, 0, states), some(all, states), rule,
                [&](const Values& each, const Value& step) { return body->call(each, step); });
  };
  return batched ? scan({}, inputs, {}, one) : one(inputs, {});
}

}  // namespace

void add_control_operators(OperatorTable& table) {
  table["If"] = Operator(import_if);
  table["Loop"] = Operator(import_loop);
  table["Scan"] = Operator(import_scan);
  table["If"].takes_containers = table["Loop"].takes_containers = true;
}

}  // namespace headrace::onnx
