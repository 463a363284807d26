#include "headrace/optimizers.hpp"

#include <cmath>
#include <set>

#include "graph/api/compose.hpp"

namespace headrace {
namespace {

// One optimiser's step while it is built. It checks everything first, so that a refused call adds
// no variable to the graph.
class Update {
 public:
  Update(std::string_view op, const std::vector<Value>& variables,
         const std::vector<Value>& gradients, const Operand& rate)
      : op_(op),
        scope_(op, compose::anchor_of(op, variables)),
        graph_(variables.front().graph()),
        rate_(rate) {
    if (variables.size() != gradients.size())
      reject("{}: there are {} variables, but {} gradients", op, variables.size(),
             gradients.size());
    std::set<ir::ValueId> seen;
    for (std::size_t index = 0; index < variables.size(); ++index) {
      if (!seen.insert(state().id(variables[index])).second)
        reject("{}: the variable \"{}\" is given twice", op, variables[index].name());
      check_pair(*state().variable(state().id(variables[index])), gradients[index]);
    }
    if (const auto* value = std::get_if<Value>(&rate.content())) {
      const ir::Type& type = state().program[state().id(*value)].type;
      if (!is_floating(type.dtype) || ir::differ(type.element_count(), 1))
        reject("{}: the learning rate \"{}\" is not one floating-point number", op, value->name());
    } else {
      require("the learning rate", rate_number(), 0, infinity);
    }
  }

  static constexpr double infinity = std::numeric_limits<double>::infinity();

  /// From `low` up to but not including `end`.
  void require(std::string_view what, double value, double low, double end) const {
    if (std::isnan(value) || value < low || value >= end)
      reject("{}: {} must be in [{}, {}), but is {}", op_, what, low, end, value);
  }
  void require_unused(const std::string& name) const {
    if (state().has_name(name)) {
      reject("{}: the graph already has a value named \"{}\"; give the optimiser another name", op_,
             name);
    }
  }

  /// A new variable of zeros. That of a 16-bit float is f32, since its changes are small.
  Value add_state(const std::string& name, const Value& like) {
    return add_state(name, compose::wide_type(like), compose::sizes_of(like));
  }
  Value add_state(const std::string& name, DType dtype, const Shape& shape) {
    return graph_.variable(name, Tensor::zeros(dtype, shape));
  }

  /// The learning rate, as a value of rank 0 that can go with `like`.
  Value rate(const Value& like) const {
    const auto* value = std::get_if<Value>(&rate_.content());
    return value != nullptr ? reshape(compose::as(*value, like.dtype()), Shape())
                            : compose::scalar(like, like.dtype(), rate_number());
  }

  /// Gives the value back.
  Value assign(const Value& variable, const Value& value) {
    assignments.push_back(graph_.assign(variable, compose::as(value, variable.dtype())));
    return value;
  }

  std::vector<Node> assignments;

 private:
  detail::GraphState& state() const { return detail::GraphState::of(graph_); }

  double rate_number() const {
    return std::visit(
        []<class T>(const T& number) {
          if constexpr (std::is_arithmetic_v<T>) return static_cast<double>(number);
          return 0.0;
        },
        rate_.content());
  }

  void check_pair(const detail::Variable& variable, const Value& gradient) const {
    const ir::Type& type = state().program[state().id(gradient)].type;
    const bool fits = !type.ranked || ir::may_be_equal(type.sizes, variable.shape);
    if (!is_floating(variable.dtype))
      reject("{}: the variable \"{}\" is not floating-point", op_, variable.name);
    if (type.dtype != variable.dtype || !fits) {
      reject("{}: the variable \"{}\" is {} {}, but its gradient is {} {}", op_, variable.name,
             to_string(variable.dtype), to_string(variable.shape), to_string(type.dtype),
             ir::describe_sizes(type.sizes));
    }
  }

  std::string_view op_;
  compose::Scope scope_;
  Graph graph_;
  Operand rate_;
};

// 1 - beta^steps, without the cancellation that would cost f32 half its digits.
Value share_of_history(double beta, const Value& steps) { return -expm1(steps * std::log(beta)); }

}  // namespace

std::vector<Node> sgd(const std::vector<Value>& variables, const std::vector<Value>& gradients,
                      const Operand& learning_rate, const SgdOptions& options) {
  Update update("sgd", variables, gradients, learning_rate);
  update.require("momentum", options.momentum, 0, 1);
  update.require("weight_decay", options.weight_decay, 0, Update::infinity);
  const std::string prefix = options.name + "/velocity/";
  for (const Value& each : variables) {
    if (options.momentum != 0) update.require_unused(prefix + each.name());
  }

  for (std::size_t index = 0; index < variables.size(); ++index) {
    const Value& variable = variables[index];
    const Value w = compose::widened(variable);
    Value g = compose::widened(gradients[index]);
    if (options.weight_decay != 0) g = g + w * options.weight_decay;
    if (options.momentum != 0) {
      const Value before = update.add_state(prefix + variable.name(), variable);
      const Value velocity = update.assign(before, before * options.momentum + g);
      g = options.nesterov ? velocity * options.momentum + g : velocity;
    }
    update.assign(variable, w - g * update.rate(w));
  }
  return std::move(update.assignments);
}

std::vector<Node> adam(const std::vector<Value>& variables, const std::vector<Value>& gradients,
                       const Operand& learning_rate, const AdamOptions& options) {
  Update update("adam", variables, gradients, learning_rate);
  update.require("beta1", options.beta1, 0, 1);
  update.require("beta2", options.beta2, 0, 1);
  update.require("epsilon", options.epsilon, 0, Update::infinity);
  update.require("weight_decay", options.weight_decay, 0, Update::infinity);
  const std::string mean = options.name + "/mean/", square = options.name + "/square/";
  update.require_unused(options.name + "/steps");
  for (const Value& each : variables) {
    update.require_unused(mean + each.name());
    update.require_unused(square + each.name());
  }

  const Value taken = update.add_state(options.name + "/steps", DType::i64, {});
  const Value steps = update.assign(taken, taken + 1);
  for (std::size_t index = 0; index < variables.size(); ++index) {
    const Value& variable = variables[index];
    const Value g = compose::widened(gradients[index]);
    const auto average = [&](const std::string& prefix, double beta, const Value& latest) {
      const Value before = update.add_state(prefix + variable.name(), variable);
      return update.assign(before, latest * (1 - beta) + before * beta);
    };
    const Value m = average(mean, options.beta1, g), v = average(square, options.beta2, g * g);
    // The compiler computes these scalars once for all the variables.
    const Value count = cast(steps, g.dtype()), rate = update.rate(g);
    const Value stride = rate / share_of_history(options.beta1, count);
    const Value deviation = sqrt(v) * reciprocal(sqrt(share_of_history(options.beta2, count)));
    Value w = compose::widened(variable);
    if (options.weight_decay != 0) w = w * (1 - rate * options.weight_decay);
    update.assign(variable, w - m / (deviation + options.epsilon) * stride);
  }
  return std::move(update.assignments);
}

}  // namespace headrace
