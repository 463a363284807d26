// The inputs of all steps go through one product, and a loop does what depends on the state. On the
// CPU, one kernel takes the loop's place if the cell is a usual one.

#include <algorithm>
#include <cctype>

#include "graph/api/branches.hpp"
#include "headrace/control_flow.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

using Activation = std::function<Value(const Value&)>;

/// Gives the activations in turn. Each takes the next alpha and beta if it has any.
class Activations {
 public:
  explicit Activations(NodeImport& node) : clip_(node.real("clip", 0)) {
    if (const auto* names = node.find("activations")) names_ = names->strings;
    if (const auto* alphas = node.find("activation_alpha")) alphas_ = alphas->floats;
    if (const auto* betas = node.find("activation_beta")) betas_ = betas->floats;
  }

  Activation next(std::string_view fallback, bool clipped = true) {
    std::string name(take(names_, fallback));
    std::ranges::transform(name, name.begin(),
                           [](unsigned char letter) { return std::tolower(letter); });
    all_default_ = all_default_ && clip_ == 0 && name == fallback;
    Activation plain = named(name);
    if (clip_ == 0 || !clipped) return plain;
    return [plain, bound = clip_](const Value& x) { return plain(clip(x, -bound, bound)); };
  }

  /// Of those that were given so far.
  bool all_default() const { return all_default_; }

 private:
  template <class T>
  static T take(std::vector<T>& list, T fallback) {
    if (list.empty()) return fallback;
    const T first = list.front();
    list.erase(list.begin());
    return first;
  }

  Activation named(const std::string& name) {
    if (name == "relu") return relu;
    if (name == "tanh") return tanh;
    if (name == "sigmoid") return sigmoid;
    if (name == "softplus") return softplus;
    if (name == "softsign") return [](const Value& x) { return x / (abs(x) + 1); };
    const float a = take(alphas_, name == "leakyrelu"     ? 0.01F
                                  : name == "hardsigmoid" ? 0.2F
                                                          : 1.0F);
    if (name == "leakyrelu") return [a](const Value& x) { return leaky_relu(x, a); };
    if (name == "thresholdedrelu") return [a](const Value& x) { return where(less(x, a), 0, x); };
    if (name == "elu") return [a](const Value& x) { return where(less(x, 0), expm1(x) * a, x); };
    const float b = take(betas_, name == "hardsigmoid" ? 0.5F : name == "affine" ? 0.0F : 1.0F);
    if (name == "affine") return [a, b](const Value& x) { return x * a + b; };
    if (name == "scaledtanh") return [a, b](const Value& x) { return tanh(x * b) * a; };
    if (name == "hardsigmoid") return [a, b](const Value& x) { return clip(x * a + b, 0, 1); };
    reject("\"{}\" is not an activation", name);
  }

  double clip_;
  bool all_default_ = true;
  std::vector<std::string_view> names_;
  std::vector<float> alphas_, betas_;
};

/// The weights of one direction. The last axis of each has the gates, one after the other.
struct Layer {
  Index direction = 0, hidden = 0;
  Value recurrence, bias;  ///< For the state. The bias may be null.

  Value gate(const Value& all, Index first, Index count = 1) const {
    return slice(all, -1, first * hidden, (first + count) * hidden);
  }
  Value recur(const Value& state, Index first, Index count) const {
    const Value product = matmul(state, gate(recurrence, first, count));
    return bias ? product + gate(bias, first, count) : product;
  }
};

/// From a step's share of the inputs' product, and the states, to the next states.
using Step = std::function<Values(const Value& input, const Values& states)>;
using Cell = Step (*)(NodeImport&, const Layer&, Activations&);

Step plain_cell(NodeImport& /*node*/, const Layer& layer, Activations& activations) {
  return [layer, f = activations.next("tanh")](const Value& input, const Values& states) {
    return Values{f(input + layer.recur(states[0], 0, 1))};
  };
}

Step gated_cell(NodeImport& node, const Layer& layer, Activations& activations) {
  const Activation f = activations.next("sigmoid"), g = activations.next("tanh");
  return [=, reset_after = node.flag("linear_before_reset")](const Value& input,
                                                             const Values& states) {
    const Value recurrent = layer.recur(states[0], 0, reset_after ? 3 : 2);
    const auto gate = [&](Index index) {
      return f(layer.gate(input, index) + layer.gate(recurrent, index));
    };
    const Value update = gate(0), reset = gate(1);
    const Value kept =
        reset_after ? reset * layer.gate(recurrent, 2) : layer.recur(reset * states[0], 2, 1);
    return Values{(1 - update) * g(layer.gate(input, 2) + kept) + update * states[0]};
  };
}

Step memory_cell(NodeImport& node, const Layer& layer, Activations& activations) {
  const Activation f = activations.next("sigmoid"), g = activations.next("tanh"),
                   h = activations.next("tanh", false);
  const Value peepholes = node.maybe(7) ? widened(pick(node[7], 0, layer.direction)) : Value();
  return [=, coupled = node.flag("input_forget")](const Value& input, const Values& states) {
    const Value sums = input + layer.recur(states[0], 0, 4);
    const auto gate = [&](Index index, const Value& cell) {
      return f(peepholes ? layer.gate(sums, index) + layer.gate(peepholes, index) * cell
                         : layer.gate(sums, index));
    };
    const Value admit = gate(0, states[1]);
    const Value cell =
        (coupled ? 1 - admit : gate(2, states[1])) * states[1] + admit * g(layer.gate(sums, 3));
    return Values{gate(1, cell) * h(cell), cell};
  };
}

bool has_kernel(NodeImport& node, Index gates, const Activations& activations) {
  if (node.maybe(4) || !activations.all_default() || wide_type(node[0]) != DType::f32) return false;
  if (gates == 3) return node.flag("linear_before_reset");
  return gates == 1 || (!node.maybe(7) && !node.flag("input_forget"));
}

// Offers the kernel beside the loop that gave `results`.
void offer_kernel(const Layer& layer, Index gates, bool backwards, const Value& inputs,
                  const Values& states, Values& results) {
  Values operands{inputs, layer.bias, states[0], states.size() > 1 ? states[1] : Value()};
  for (Index gate = 0; gate < gates; ++gate) operands.push_back(layer.gate(layer.recurrence, gate));
  const Value all = compose::node(ir::Recurrence{backwards}, operands);
  const Value condition = tuned_for_cpu(inputs);
  const Index count = std::ssize(states);
  results[0] = choose({}, slice(all, 0, 0, -count), results[0], condition);
  for (Index state = 0; state < count; ++state)
    results[1 + state] = choose({}, pick(all, 0, state - count), results[1 + state], condition);
}

// Gives the hidden state of each step, and then the last states. `x` is [time, batch, features].
Values run_direction(NodeImport& node, const Value& x, Index direction, bool backwards,
                     const Values& initial, Index gates, Cell cell, Activations& activations) {
  const auto own = [&](std::size_t index) { return widened(pick(node[index], 0, direction)); };
  Layer layer{direction,
              node.find("hidden_size") != nullptr ? node.count("hidden_size")
                                                  : sizes_of(node[2], 3, "R")[2],
              transpose(own(2))};
  if (!ir::is_known(layer.hidden)) reject("the attribute hidden_size is missing");
  const Index directions = node.text("direction", "") == "bidirectional" ? 2 : 1;
  for (const auto& [index, rows] :
       {std::pair<std::size_t, Index>(1, gates), {2, gates}, {3, 2 * gates}, {7, 3}}) {
    const Indices sizes = node.maybe(index) ? sizes_of(node[index]) : Indices();
    if (sizes.size() > 1 &&
        (ir::differ(sizes[0], directions) || ir::differ(sizes[1], rows * layer.hidden))) {
      reject("input {} is {}, but must start with [{},{}]", index + 1, ir::describe_sizes(sizes),
             directions, rows * layer.hidden);
    }
  }
  Value inputs = matmul(x, transpose(own(1)));
  if (node.maybe(3)) {
    inputs = inputs + layer.gate(own(3), 0, gates);
    layer.bias = layer.gate(own(3), gates, gates);
  }
  const Value lengths =
      node.maybe(4) ? unsqueeze(checked_lengths(node[4], size_along(x, 0)), {1}) : Value();
  const Value shape = stack({size_along(x, 1), integers(x, {layer.hidden}, {})}, 0);
  Values states;
  for (const Value& each : initial)
    states.push_back(each ? pick(each, 0, direction) : expand(scalar(x, x.dtype(), 0), shape));

  const Step step = cell(node, layer, activations);
  const Value count = size_along(x, 0);
  LoopResults results = loop(count, states, [&](const Value& index, const Values& before) {
    const Value time = backwards ? count - 1 - index : index;
    Values after = step(gather(inputs, time), before);
    if (!lengths) return LoopStep{after, {after[0]}};
    const Value live = less(time, lengths), output = where(live, after[0], 0);
    for (std::size_t each = 0; each < after.size(); ++each)
      after[each] = where(live, after[each], before[each]);
    return LoopStep{after, {output}};
  });
  results.states.insert(results.states.begin(),
                        backwards ? reversed(results.collected[0], 0) : results.collected[0]);
  // A tile of the kernel reads a panel of each gate's weights whole, which for more is too long.
  constexpr Index most_units = 4096;
  if (layer.hidden <= most_units && has_kernel(node, gates, activations))
    offer_kernel(layer, gates, backwards, inputs, states, results.states);
  // A loop hides sizes, but programs size their own copy of the state from these.
  const Index batch = std::max<Index>(sizes_of(x)[1], 0);
  for (Value& state : std::span(results.states).subspan(1))
    state = regroup(state, {batch, layer.hidden});
  return results.states;
}

Operator recurrent(Index gates, std::size_t states, Cell cell) {
  return on_values([=](NodeImport& node) {
    const bool batch_first = node.flag("layout");
    if (node.opset() < 7) node.find("output_sequence");
    const int direction = node.choice("direction", {"forward", "reverse", "bidirectional"});
    const auto input = [&](const Value& x) {
      return x ? transpose(widened(x), batch_first ? Axes{1, 0, 2} : Axes{0, 1, 2}) : x;
    };
    Values initial;
    while (initial.size() < states) initial.push_back(input(node.maybe(5 + initial.size())));
    Activations activations(node);
    std::vector<Values> parts(1 + states);
    for (Index each = 0; each < (direction == 2 ? 2 : 1); ++each) {
      const Values results = run_direction(node, input(node[0]), each, direction == 1 || each == 1,
                                           initial, gates, cell, activations);
      for (std::size_t index = 0; index < parts.size(); ++index)
        parts[index].push_back(results[index]);
    }
    Values outputs;
    for (const Values& part : parts) {
      const Value all = stack(part, outputs.empty() ? 1 : 0);
      outputs.push_back(as(batch_first ? move_axis(all, -2, 0) : all, node[0].dtype()));
    }
    return outputs;
  });
}

}  // namespace

void add_recurrent_operators(OperatorTable& table) {
  table["RNN"] = recurrent(1, 1, plain_cell);
  table["GRU"] = recurrent(3, 1, gated_cell);
  table["LSTM"] = recurrent(4, 2, memory_cell);
}

}  // namespace headrace::onnx
