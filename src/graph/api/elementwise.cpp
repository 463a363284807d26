#include "graph/api/compose.hpp"
#include "graph/api/new_node.hpp"

namespace headrace {
namespace {

using detail::NewNode;

Value unary(std::string_view name, ScalarOp op, const Value& x) {
  NewNode node(name, x);
  return node.result(node.apply(op, node.anchor()));
}

Value binary(std::string_view name, ScalarOp op, const Operand& a, const Operand& b) {
  NewNode node(name, {&a, &b});
  return node.result(ir::Elementwise{op}, {node.operand(a), node.operand(b)});
}

}  // namespace

Value negate(const Value& x) { return unary("negate", ScalarOp::negate, x); }
Value abs(const Value& x) { return unary("abs", ScalarOp::abs, x); }
Value sign(const Value& x) { return unary("sign", ScalarOp::sign, x); }
Value floor(const Value& x) { return unary("floor", ScalarOp::floor, x); }
Value ceil(const Value& x) { return unary("ceil", ScalarOp::ceil, x); }
Value round(const Value& x) { return unary("round", ScalarOp::round, x); }
Value sqrt(const Value& x) { return unary("sqrt", ScalarOp::sqrt, x); }
Value reciprocal(const Value& x) { return unary("reciprocal", ScalarOp::reciprocal, x); }
Value exp(const Value& x) { return unary("exp", ScalarOp::exp, x); }
Value log(const Value& x) { return unary("log", ScalarOp::log, x); }
Value sin(const Value& x) { return unary("sin", ScalarOp::sin, x); }
Value cos(const Value& x) { return unary("cos", ScalarOp::cos, x); }
Value tan(const Value& x) { return unary("tan", ScalarOp::tan, x); }
Value asin(const Value& x) { return unary("asin", ScalarOp::asin, x); }
Value acos(const Value& x) { return unary("acos", ScalarOp::acos, x); }
Value atan(const Value& x) { return unary("atan", ScalarOp::atan, x); }
Value sinh(const Value& x) { return unary("sinh", ScalarOp::sinh, x); }
Value cosh(const Value& x) { return unary("cosh", ScalarOp::cosh, x); }
Value asinh(const Value& x) { return unary("asinh", ScalarOp::asinh, x); }
Value acosh(const Value& x) { return unary("acosh", ScalarOp::acosh, x); }
Value atanh(const Value& x) { return unary("atanh", ScalarOp::atanh, x); }
Value log1p(const Value& x) { return unary("log1p", ScalarOp::log1p, x); }
Value expm1(const Value& x) { return unary("expm1", ScalarOp::expm1, x); }
Value tanh(const Value& x) { return unary("tanh", ScalarOp::tanh, x); }
Value erf(const Value& x) { return unary("erf", ScalarOp::erf, x); }
Value relu(const Value& x) { return unary("relu", ScalarOp::relu, x); }
Value sigmoid(const Value& x) { return unary("sigmoid", ScalarOp::sigmoid, x); }
Value gelu(const Value& x) { return unary("gelu", ScalarOp::gelu, x); }
Value gelu_tanh(const Value& x) { return unary("gelu_tanh", ScalarOp::gelu_tanh, x); }
Value is_nan(const Value& x) { return unary("is_nan", ScalarOp::is_nan, x); }
Value is_inf(const Value& x) { return unary("is_inf", ScalarOp::is_inf, x); }
Value logical_not(const Value& x) { return unary("logical_not", ScalarOp::logical_not, x); }

Value add(const Operand& a, const Operand& b) { return binary("add", ScalarOp::add, a, b); }
Value subtract(const Operand& a, const Operand& b) {
  return binary("subtract", ScalarOp::subtract, a, b);
}
Value multiply(const Operand& a, const Operand& b) {
  return binary("multiply", ScalarOp::multiply, a, b);
}
Value divide(const Operand& a, const Operand& b) {
  return binary("divide", ScalarOp::divide, a, b);
}
Value pow(const Operand& base, const Operand& exponent) {
  return binary("pow", ScalarOp::power, base, exponent);
}
Value mod(const Operand& a, const Operand& b) { return binary("mod", ScalarOp::modulo, a, b); }
Value fmod(const Operand& a, const Operand& b) { return binary("fmod", ScalarOp::remainder, a, b); }
Value minimum(const Operand& a, const Operand& b) { return binary("minimum", ScalarOp::min, a, b); }
Value maximum(const Operand& a, const Operand& b) { return binary("maximum", ScalarOp::max, a, b); }
Value equal(const Operand& a, const Operand& b) { return binary("equal", ScalarOp::equal, a, b); }
Value less(const Operand& a, const Operand& b) { return binary("less", ScalarOp::less, a, b); }
Value less_equal(const Operand& a, const Operand& b) {
  return binary("less_equal", ScalarOp::less_equal, a, b);
}
Value logical_and(const Operand& a, const Operand& b) {
  return binary("logical_and", ScalarOp::logical_and, a, b);
}
Value logical_or(const Operand& a, const Operand& b) {
  return binary("logical_or", ScalarOp::logical_or, a, b);
}
Value logical_xor(const Operand& a, const Operand& b) {
  return binary("logical_xor", ScalarOp::logical_xor, a, b);
}
Value bitwise_and(const Operand& a, const Operand& b) {
  return binary("bitwise_and", ScalarOp::bit_and, a, b);
}
Value bitwise_or(const Operand& a, const Operand& b) {
  return binary("bitwise_or", ScalarOp::bit_or, a, b);
}
Value bitwise_xor(const Operand& a, const Operand& b) {
  return binary("bitwise_xor", ScalarOp::bit_xor, a, b);
}
Value shift_left(const Operand& x, const Operand& amount) {
  return binary("shift_left", ScalarOp::shift_left, x, amount);
}
Value shift_right(const Operand& x, const Operand& amount) {
  return binary("shift_right", ScalarOp::shift_right, x, amount);
}
Value greater(const Operand& a, const Operand& b) {
  return binary("greater", ScalarOp::less, b, a);
}
Value greater_equal(const Operand& a, const Operand& b) {
  return binary("greater_equal", ScalarOp::less_equal, b, a);
}

Value bitwise_not(const Value& x) {
  NewNode node("bitwise_not", x);
  const ir::ValueId ones = node.cast(node.scalar(DType::i64, -1), x.dtype());
  return node.result(node.apply(ScalarOp::bit_xor, node.anchor(), ones));
}

Value not_equal(const Operand& a, const Operand& b) {
  NewNode node("not_equal", {&a, &b});
  const ir::ValueId same =
      node.add(ir::Elementwise{ScalarOp::equal}, {node.operand(a), node.operand(b)});
  return node.result(node.apply(ScalarOp::logical_not, same));
}

Value clip(const Value& x, const Operand& low, const Operand& high) {
  const compose::Scope scope("clip", x);
  return minimum(maximum(x, low), high);
}

Value leaky_relu(const Value& x, const Operand& slope) {
  const compose::Scope scope("leaky_relu", x);
  return where(less(x, compose::scalar_like(x, 0)), multiply(x, slope), x);
}

Value silu(const Value& x) {
  const compose::Scope scope("silu", x);
  return x * sigmoid(x);
}

// max(x, 0) + log(1 + exp(-|x|)), which cannot overflow. Where 1 + e rounds, scaling the logarithm
// by e over what was really added restores the lost digits.
Value softplus(const Value& x) {
  const compose::Scope scope("softplus", x);
  const Value one = compose::scalar_like(x, 1), small = exp(-abs(x)), sum = one + small;
  const Value is_lost = equal(sum, one);
  // No division by 0 even where it is not chosen, since that would make the gradient NaN.
  const Value added = where(is_lost, one, sum - one);
  const Value tail = where(is_lost, small, log(sum) * (small / added));
  return maximum(x, compose::scalar_like(x, 0)) + tail;
}

Value where(const Value& condition, const Operand& if_true, const Operand& if_false) {
  NewNode node("where", {&if_true, &if_false});
  return node.result(
      node.select(node.operand(condition), node.operand(if_true), node.operand(if_false)));
}

Value cast(const Value& x, DType dtype) {
  NewNode node("cast", x);
  return node.result(ir::Elementwise{ScalarOp::cast, dtype}, {node.anchor()});
}

}  // namespace headrace
