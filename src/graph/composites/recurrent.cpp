#include "graph/composites/recurrent.hpp"

#include <algorithm>

#include "graph/composites/quantization.hpp"
#include "headrace/control_flow.hpp"

namespace headrace::compose {
namespace {

/// One step of a `Recurrent`: from its row of the inputs, and the states, to the next states.
struct CellStep {
  const Recurrent& op;
  const Values& in;

  Values operator()(const Value& input, const Values& states) const {
    if (op.cell.kind == RecurrentCell::Kind::gru) return {gru(input, states[0])};
    if (op.cell.kind == RecurrentCell::Kind::lstm) return lstm(input, states[0], states[1]);
    return {activate(0, input + recur(states[0], 0, 1))};
  }

  Value activate(std::size_t index, const Value& x) const {
    const double bound = op.cell.clip;
    return op.cell.activations[index](bound != 0 ? clip(x, -bound, bound) : x);
  }

  Value recur(const Value& state, Index first, Index count) const {
    const Value sums = matmul(state, op.gate(in[Recurrent::matrix], first, count));
    return in[Recurrent::bias] ? sums + op.gate(in[Recurrent::bias], first, count) : sums;
  }

  Value gru(const Value& input, const Value& hidden) const {
    const Value recurrent = recur(hidden, 0, op.cell.reset_after ? 3 : 2);
    const auto gate = [&](Index index) {
      return activate(0, op.gate(input, index) + op.gate(recurrent, index));
    };
    const Value update = gate(0), reset = gate(1);
    const Value kept =
        op.cell.reset_after ? reset * op.gate(recurrent, 2) : recur(reset * hidden, 2, 1);
    return (1 - update) * activate(1, op.gate(input, 2) + kept) + update * hidden;
  }

  Values lstm(const Value& input, const Value& hidden, const Value& before) const {
    const Value sums = input + recur(hidden, 0, 4);
    const auto gate = [&](Index index, const Value& cell) {
      const Value& peepholes = in[Recurrent::peepholes];
      return activate(0, peepholes ? op.gate(sums, index) + op.gate(peepholes, index) * cell
                                   : op.gate(sums, index));
    };
    const Value admit = gate(0, before);
    const Value cell = (op.cell.coupled ? 1 - admit : gate(2, before)) * before +
                       admit * activate(1, op.gate(sums, 3));
    return {gate(1, cell) * op.cell.activations[2](cell), cell};
  }
};

void check_weights(const Values& in, Index directions, Index gates, Index units) {
  for (const auto& [index, rows] :
       {std::pair<std::size_t, Index>(1, gates), {2, gates}, {3, 2 * gates}, {7, 3}}) {
    const Indices sizes = in[index] ? sizes_of(in[index]) : Indices();
    if (sizes.size() > 1 &&
        (ir::differ(sizes[0], directions) || ir::differ(sizes[1], rows * units))) {
      reject("input {} is {}, but must start with [{},{}]", index + 1, ir::describe_sizes(sizes),
             directions, rows * units);
    }
  }
}

Value input_product(const Value& x, const Values& in, Index direction) {
  const Value weights = pick(in[1], 0, direction);
  if (in.size() <= 8) return matmul(x, transpose(widened(weights), {1, 0}));
  return scaled_product(
      dynamically_quantized(x),
      {transpose(weights, {1, 0}), pick(in[8], 0, direction), pick(in[9], 0, direction)});
}

}  // namespace

Value GateActivation::operator()(const Value& x) const {
  switch (kind) {
    case Kind::sigmoid:
      return sigmoid(x);
    case Kind::tanh:
      return tanh(x);
    case Kind::relu:
      return relu(x);
    case Kind::softplus:
      return softplus(x);
    case Kind::softsign:
      return x / (abs(x) + 1);
    case Kind::leaky_relu:
      return leaky_relu(x, alpha);
    case Kind::thresholded_relu:
      return where(less(x, alpha), 0, x);
    case Kind::elu:
      return where(less(x, 0), expm1(x) * alpha, x);
    case Kind::affine:
      return x * alpha + beta;
    case Kind::scaled_tanh:
      return tanh(x * beta) * alpha;
    case Kind::hard_sigmoid:
      break;
  }
  return clip(x * alpha + beta, 0, 1);
}

std::vector<GateActivation> RecurrentCell::usual_activations() const {
  const GateActivation gate{GateActivation::Kind::sigmoid}, state{GateActivation::Kind::tanh};
  if (kind == Kind::lstm) return {gate, state, state};
  return kind == Kind::gru ? std::vector{gate, state} : std::vector{state};
}

std::vector<ir::Type> Recurrent::infer(const ir::Operands& in) const {
  const ir::Type& all = in[inputs];
  const ir::Type state{all.dtype, {all.rank() == 3 ? all.sizes[1] : ir::unknown, units}};
  const auto require = [&](Operand index, std::string_view what, const Indices& sizes) {
    if (in.has(index) && in[index].ranked && !ir::may_be_equal(in[index].sizes, sizes)) {
      reject("{} must be {} {}, but is {} {}", what, to_string(state.dtype),
             ir::describe_sizes(sizes), to_string(in[index].dtype),
             ir::describe_sizes(in[index].sizes));
    }
  };
  const Index columns = cell.gates() * units;
  require(inputs, "the product of the input", {ir::unknown, ir::unknown, columns});
  require(matrix, "the transpose of R", {units, columns});
  require(bias, "the bias", {columns});
  for (const Operand index : {hidden_state, cell_state})
    require(index, "an initial state", state.sizes);
  std::vector types(1 + cell.states(), state);
  types[0].sizes.insert(types[0].sizes.begin(), all.rank() == 3 ? all.sizes[0] : ir::unknown);
  return types;
}

Value Recurrent::wide_matrix(const Values& in) {
  if (is_floating(in[matrix].dtype())) return widened(in[matrix]);
  return composite(Dequantize{}, {in[matrix], in[matrix_scales], in[matrix_zeros]});
}

Values Recurrent::decompose(const Values& given) const {
  Values in = given;
  in[matrix] = wide_matrix(given);
  const Value count = size_along(in[inputs], 0);
  const Value ends = in[lengths] ? unsqueeze(checked_lengths(in[lengths], count), {1}) : Value();
  Values initial{in[hidden_state], in[cell_state]};
  initial.resize(cell.states());
  LoopResults results = loop(count, initial, [&](const Value& index, const Values& before) {
    const Value time = backwards ? count - 1 - index : index;
    Values after = CellStep{*this, in}(gather(in[inputs], time), before);
    if (!ends) return LoopStep{after, {after[0]}};
    const Value live = less(time, ends), output = where(live, after[0], 0);
    for (std::size_t each = 0; each < after.size(); ++each)
      after[each] = where(live, after[each], before[each]);
    return LoopStep{after, {output}};
  });
  // A loop hides sizes, which an outer loop needs if it takes no step.
  const Indices sizes = sizes_of(in[inputs]);
  const Index batch = sizes.size() == 3 ? std::max<Index>(sizes[1], 0) : 0;
  for (Value& state : results.states) state = regroup(state, {batch, units});
  results.states.insert(results.states.begin(),
                        backwards ? reversed(results.collected[0], 0) : results.collected[0]);
  return results.states;
}

std::vector<ir::Type> RecurrentLayer::infer(const ir::Operands& in) const {
  std::vector types(1 + cells[0].states(), ir::Type::of_rank(in[0].dtype, 3));
  types[0].sizes.push_back(ir::unknown);
  return types;
}

Values RecurrentLayer::decompose(const Values& in) const {
  const Index gates = cells[0].gates();
  const Index width = units != 0 ? units : sizes_of(in[2], 3, "R")[2];
  check_weights(in, std::ssize(cells), gates, width);
  const auto batch_second = [&](const Value& x) {
    return transpose(widened(x), batch_first ? Axes{1, 0, 2} : Axes{0, 1, 2});
  };
  const Value x = batch_second(in[0]);
  const Value zeros =
      expand(scalar(x, x.dtype(), 0), stack({size_along(x, 1), integers(x, {width}, {})}, 0));

  std::vector<Values> parts(1 + cells[0].states());
  for (Index direction = 0; direction < std::ssize(cells); ++direction) {
    const Recurrent op{cells[direction], width, backwards || direction == 1};
    const auto stored = [&](std::size_t index) {
      return index < in.size() && in[index] ? pick(in[index], 0, direction) : Value();
    };
    const auto own = [&](std::size_t index) {
      return in[index] ? widened(stored(index)) : Value();
    };
    const auto state = [&](std::size_t index) {
      if (index >= op.cell.states()) return Value();
      return in[5 + index] ? pick(batch_second(in[5 + index]), 0, direction) : zeros;
    };
    const Value sums = input_product(x, in, direction), biases = own(3);
    const Values results = composite_results(
        define(op), {biases ? sums + op.gate(biases, 0, gates) : sums, transpose(stored(2), {1, 0}),
                     biases ? op.gate(biases, gates, gates) : Value(), state(0), state(1), in[4],
                     own(7), stored(10), stored(11)});
    for (std::size_t index = 0; index < parts.size(); ++index)
      parts[index].push_back(results[index]);
  }
  Values outputs;
  for (const Values& part : parts) {
    const Value all = stack(part, outputs.empty() ? 1 : 0);
    outputs.push_back(as(batch_first ? move_axis(all, -2, 0) : all, in[0].dtype()));
  }
  return outputs;
}

}  // namespace headrace::compose
