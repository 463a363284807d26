#include "graph/gradient/rules.hpp"

#include "base/floats.hpp"
#include "graph/api/new_node.hpp"
#include "graph/print.hpp"

namespace headrace::ir {
namespace {

ValueId reduce_keeping(Backward& s, ReduceOp op, ValueId value, const Indices& axes) {
  return s.add(Reduce{.op = op, .keep_axes = true, .none_means_all = false},
               {value, s.integers(axes)});
}

ValueId spread(Backward& s, ValueId value) { return s.add(Expand{}, {value, s.shape_of(s.x)}); }

/// (gradient, the operands of `forward`...): the gradient of one operand, for a composite or for a
/// rule that needs a rank or axes which only a plan will know.
struct Gradient {
  Op forward;
  std::size_t result = 0, operand = 0;
  std::size_t shape_operands = 0;

  // The operator is written out once more, and those nodes are differentiated. The compiler then
  // merges them with the first ones. It gives `absent` for a gradient that is zero everywhere.
  ValueId derive(Builder& into, ValueId g, std::vector<ValueId> operands) const {
    // A node of its own, since one value may be several operands.
    const ValueId x = operands[operand] = into.identity(operands[operand]);
    const auto* composite = std::get_if<Composite>(&forward);
    const ValueId y = composite != nullptr ? compose::decompose(into, *composite, operands)[result]
                                           : into.add(forward, operands);
    return propagate_back(into.program(), y, g, {&x, 1}).front();
  }

  Type infer(const Operands& in) const { return in[1 + operand]; }
  Value decompose(const compose::Values& in) const {
    detail::NewNode node("", in[0]);
    const ValueId found = derive(node, node.anchor(), node.optional({in.begin() + 1, in.end()}));
    const Value& x = in[1 + operand];
    return found != absent ? node.result(found) : expand(compose::scalar_like(x, 0), shape_of(x));
  }
  HEADRACE_ATTRIBUTES(Gradient, forward, result, operand, shape_operands);
};

Gradient gradient_rule(const Backward& s) {
  const std::size_t data_operands = s.node.operands.size() - s.node.shape_operands().size();
  if (s.index >= data_operands) s.refuse_gradient(" by an operand that decides its shape");
  const auto* result = s.program()[s.y].as<Result>();
  return {s.node.op, result != nullptr ? result->index : 0, s.index, data_operands + 1};
}

ValueId once_sized(Backward& s) {
  std::vector<ValueId> operands = s.node.operands;
  operands.insert(operands.begin(), s.g);
  return s.add(compose::define(gradient_rule(s)), std::move(operands), s.type(s.x));
}

ValueId rule(Backward& s, const Composite& op) {
  if (!op.can_decompose({s.program(), s.node.operands})) return once_sized(s);
  Builder forward(s.program(), s.node.origin);
  return gradient_rule(s).derive(forward, s.g, s.node.operands);
}

ValueId rule(Backward& s, const Elementwise& op) {
  const ValueId gradient = elementwise_gradient(s, op.op);
  return gradient == absent || operand_count(op.op) == 1 ? gradient : s.sum_like(gradient, s.x);
}

ValueId rule(Backward& s, const Expand& /*op*/) { return s.sum_like(s.g, s.x); }

ValueId rule(Backward& s, const CheckParts& /*op*/) { return s.g; }

ValueId rule(Backward& s, const SumTo& /*op*/) { return spread(s, s.g); }

ValueId rule(Backward& s, const Transpose& op) {
  if (!s.type(s.y).ranked) return once_sized(s);
  const Indices order = op.permutation(s.rank(s.y));
  Indices inverse(order.size());
  for (Index axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return s.add(Transpose{std::move(inverse)}, {s.g});
}

ValueId rule(Backward& s, const Concat& op) {
  const ValueId axis = s.integers({op.axis});
  ValueId start = absent;
  ValueId end = s.integers({0});
  for (std::size_t part = 0; part <= s.index; ++part) {
    start = end;
    end = s.plus(start, s.add(Gather{}, {s.shape_of(s.node.operands[part]), axis}));
  }
  return s.add(Slice{}, {s.g, start, end, axis});
}

ValueId rule(Backward& s, const Pad& /*op*/) {
  const ValueId amounts = s.node.operands[2];
  if (s.index == 0) return s.add(Pad{}, {s.g, s.number(0), s.apply(ScalarOp::negate, amounts)});
  const ValueId inside = s.add(Expand{}, {s.number(0), s.shape_of(s.node.operands[0])});
  return s.sum_like(s.times(s.g, s.add(Pad{}, {inside, s.number(1), amounts})), s.x);
}

// The product of the other elements, also where some are zero.
ValueId product_of_others(Backward& s, const Indices& axes) {
  const ValueId is_zero = s.apply(ScalarOp::equal, s.x, s.number(0));
  const ValueId factor = s.select(is_zero, s.number(1), s.x), own = s.cast(is_zero, s.dtype(s.x));
  const ValueId no_other_zero =
      s.apply(ScalarOp::equal, reduce_keeping(s, ReduceOp::sum, own, axes), own);
  return s.select(no_other_zero, s.over(reduce_keeping(s, ReduceOp::product, factor, axes), factor),
                  s.number(0));
}

ValueId rule(Backward& s, const Reduce& op) {
  const auto reduced = op.reduced_axes({s.program(), s.node.operands});
  if (!reduced) return once_sized(s);
  Indices axes;
  for (Index axis = 0; axis < std::ssize(*reduced); ++axis) {
    if ((*reduced)[axis]) axes.push_back(axis);
  }
  const auto kept = [&](ValueId value) {
    return op.keep_axes ? value : s.add(Unsqueeze{}, {value, s.integers(axes)});
  };
  if (op.op == ReduceOp::sum) return spread(s, kept(s.g));
  if (op.op == ReduceOp::product) return s.times(kept(s.g), product_of_others(s, axes));
  if (op.op == ReduceOp::mean) {
    const ValueId count =
        s.add(Reduce{ReduceOp::product}, {s.add(Gather{}, {s.shape_of(s.x), s.integers(axes)})});
    const DType wide = at_least_f32(s.dtype(s.g));  // The count may not fit an f16.
    return spread(s, s.cast(s.over(s.cast(kept(s.g), wide), s.cast(count, wide)), s.dtype(s.g)));
  }
  // Equal extremes share the gradient.
  const ValueId chosen = s.cast(s.apply(ScalarOp::equal, s.x, kept(s.y)), s.dtype(s.g));
  return s.times(chosen, s.over(kept(s.g), reduce_keeping(s, ReduceOp::sum, chosen, axes)));
}

ValueId rule(Backward& s, const Scan& op) {
  return s.add(Scan{op.exclusive, !op.reverse}, {s.g, s.node.operands[1]});
}

ValueId rule(Backward& s, const Softmax& op) {
  const auto total = [&](ValueId value) {
    return reduce_keeping(s, ReduceOp::sum, value, {op.axis});
  };
  if (op.log) return s.minus(s.g, s.times(s.apply(ScalarOp::exp, s.y), total(s.g)));
  const ValueId slope = s.times(s.y, s.minus(s.g, total(s.times(s.g, s.y))));
  // A row that is masked whole is NaN. Where the graph throws it away, its NaN must not spread.
  const ValueId unused = s.apply(ScalarOp::equal, s.g, s.number(0));
  return s.select(s.apply(ScalarOp::logical_and, s.apply(ScalarOp::is_nan, s.y), unused), s.g,
                  slope);
}

// In a graph that the user built, its scale and bias are still nodes of their own.
ValueId rule(Backward& s, const LayerNorm& op) {
  if (!s.type(s.x).ranked) return once_sized(s);
  Indices axes;
  for (Index axis = normalize_axis(op.axis, s.rank(s.x)); axis < s.rank(s.x); ++axis)
    axes.push_back(axis);
  const auto mean = [&](ValueId value) { return reduce_keeping(s, ReduceOp::mean, value, axes); };
  const ValueId centred = s.minus(s.x, mean(s.x));
  const ValueId deviation =
      s.apply(ScalarOp::sqrt, s.plus(mean(s.times(centred, centred)), s.number(op.epsilon)));
  return s.over(s.minus(s.minus(s.g, mean(s.g)), s.times(s.y, mean(s.times(s.g, s.y)))), deviation);
}

ValueId rule(Backward& s, const Matmul& /*op*/) {
  ValueId a = s.node.operands[0];
  ValueId b = s.node.operands[1];
  if (!s.type(a).ranked || !s.type(b).ranked) return once_sized(s);
  ValueId g = s.g;
  const auto make_matrix = [&](ValueId& operand, Index axis) {
    if (s.rank(operand) != 1) return;
    operand = s.add(Unsqueeze{}, {operand, s.integers({axis})});
    g = s.add(Unsqueeze{}, {g, s.integers({axis})});
  };
  make_matrix(b, -1);
  make_matrix(a, -2);
  if (s.index == 1 && s.rank(b) == 2) {
    // A matrix that serves the whole batch takes one product, and not one for each and then a sum.
    a = s.add(Flatten{-1}, {a});
    g = s.add(Flatten{-1}, {g});
  }
  const ValueId gradient = s.index == 0
                               ? s.sum_like(s.add(Matmul{}, {g, s.transpose_matrices(b)}), a)
                               : s.sum_like(s.add(Matmul{}, {s.transpose_matrices(a), g}), b);
  return s.rank(s.x) == 1 ? s.reshape(gradient, Indices{-1}) : gradient;
}

}  // namespace

Backward::Backward(Program& program, ValueId id, std::size_t index, ValueId gradient)
    : Builder(program, std::make_shared<Origin>(Origin{"gradient of " + program[id].origin->op,
                                                       program[id].origin->name, true})),
      node(producer_of(program, id)),
      y(id),
      index(index),
      x(node.operands[index]),
      g(gradient) {}

ValueId Backward::sum_like(ValueId value, ValueId like) {
  if (same_shape(type(value), type(like))) return value;
  return add(SumTo{},
             {value, type(like).is_static() ? integers(type(like).sizes) : shape_of(like)});
}

ValueId Backward::written_out(const Composite& op, std::span<const ValueId> operands) {
  return op.can_decompose({program(), operands})
             ? compose::decompose(*this, op, operands).front()
             : add(op, {operands.begin(), operands.end()}, type(x));
}

void Backward::refuse_gradient(const std::string& condition) const {
  node.origin->blame(Error(ErrorCode::unsupported, "it has no gradient" + condition));
}

ValueId operand_gradient(Backward& step) {
  if (step.node.is_reshape()) return step.add(Reshape{}, {step.g, step.shape_of(step.x)});
  return std::visit(
      [&](const auto& op) -> ValueId {
        if constexpr (requires { rule(step, op); }) return rule(step, op);
        if constexpr (requires { gradient_of(step, op); }) return gradient_of(step, op);
        step.refuse_gradient();
      },
      step.node.op);
}

}  // namespace headrace::ir
