#include <cmath>
#include <numbers>

#include "base/fail.hpp"
#include "graph/gradient/rules.hpp"

namespace headrace::ir {
namespace {

using enum ScalarOp;

ValueId gelu_slope(Backward& s) {
  const ValueId below =
      s.plus(s.number(1), s.apply(erf, s.over(s.x, s.number(std::numbers::sqrt2))));
  const ValueId bell = s.apply(exp, s.times(s.times(s.x, s.x), s.number(-0.5)));
  const double peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return s.plus(s.times(below, s.number(0.5)), s.times(s.times(s.x, bell), s.number(peak)));
}

// It is x sigmoid(u), with u = c x (1 + a x^2).
ValueId gelu_tanh_slope(Backward& s) {
  constexpr double a = 0.044715;
  const double c = 2 * std::sqrt(2 / std::numbers::pi);
  const ValueId square = s.times(s.x, s.x);
  const auto line = [&](double slope) {
    return s.plus(s.number(c), s.times(square, s.number(c * slope)));
  };
  const ValueId gate = s.apply(sigmoid, s.times(s.x, line(a)));
  const ValueId gate_slope = s.times(s.times(gate, s.minus(s.number(1), gate)), line(3 * a));
  return s.plus(gate, s.times(s.x, gate_slope));
}

ValueId power_slope(Backward& s, ValueId base, ValueId exponent) {
  // Where the result cannot change, the formulas would give 0 times infinity.
  const ValueId zero = s.number(0);
  if (s.index == 1)
    return s.select(s.apply(equal, base, zero), zero, s.times(s.y, s.apply(log, base)));
  const ValueId slope = s.times(exponent, s.apply(power, base, s.minus(exponent, s.number(1))));
  return s.select(s.apply(equal, exponent, zero), zero, slope);
}

// Equal operands share the gradient.
ValueId extreme_gradient(Backward& s, ValueId other) {
  const ValueId share = s.select(s.apply(equal, s.x, other), s.times(s.g, s.number(0.5)), s.g);
  return s.select(s.apply(equal, s.x, s.y), share, s.number(0));
}

}  // namespace

ValueId elementwise_gradient(Backward& s, ScalarOp op) {
  const ValueId first = s.node.operand(0);
  const ValueId second = s.node.operand(1);
  const ValueId other = s.index == 0 ? second : first;
  const auto by = [&](ValueId slope) { return s.times(s.g, slope); };
  const auto against = [&](ValueId slope) { return s.apply(negate, by(slope)); };
  switch (op) {
    case cast:
      return s.cast(s.g, s.dtype(s.x));
    case negate:
      return s.apply(negate, s.g);
    case abs:
      return by(s.apply(sign, s.x));
    case relu:
      return s.select(s.apply(less, s.number(0), s.x), s.g, s.number(0));
    case sqrt:
      return s.over(s.g, s.plus(s.y, s.y));
    case reciprocal:
      return against(s.times(s.y, s.y));
    case exp:
      return by(s.y);
    case log:
      return s.over(s.g, s.x);
    case sin:
      return by(s.apply(cos, s.x));
    case cos:
      return against(s.apply(sin, s.x));
    case tan:
      return by(s.plus(s.number(1), s.times(s.y, s.y)));
    case asin:
      return s.over(s.g, s.apply(cos, s.y));
    case acos:
      return s.apply(negate, s.over(s.g, s.apply(sin, s.y)));
    case atan:
      return s.over(s.g, s.plus(s.number(1), s.times(s.x, s.x)));
    case sinh:
      return by(s.apply(cosh, s.x));
    case cosh:
      return by(s.apply(sinh, s.x));
    case asinh:
      return s.over(s.g, s.apply(cosh, s.y));
    case acosh:
      return s.over(s.g, s.apply(sinh, s.y));
    case atanh:
      return s.over(s.g, s.minus(s.number(1), s.times(s.x, s.x)));
    case log1p:
      return s.over(s.g, s.plus(s.number(1), s.x));
    case expm1:
      return by(s.apply(exp, s.x));
    case tanh:
      return by(s.minus(s.number(1), s.times(s.y, s.y)));
    case erf:
      return by(s.times(s.apply(exp, s.apply(negate, s.times(s.x, s.x))),
                        s.number(2 * std::numbers::inv_sqrtpi)));
    case sigmoid:
      return by(s.times(s.y, s.minus(s.number(1), s.y)));
    case gelu:
      return by(gelu_slope(s));
    case gelu_tanh:
      return by(gelu_tanh_slope(s));
    case add:
      return s.g;
    case subtract:
      return s.index == 0 ? s.g : s.apply(negate, s.g);
    case multiply:
      return by(other);
    case divide:
      return s.index == 0 ? s.over(s.g, second) : against(s.over(s.y, second));
    case atan2: {
      const ValueId slope = s.over(other, s.plus(s.times(first, first), s.times(second, second)));
      return s.index == 0 ? by(slope) : against(slope);
    }
    case power:
      return by(power_slope(s, first, second));
    case modulo:
    case remainder:
      return s.index == 0 ? s.g : against(s.apply(round, s.over(s.minus(first, s.y), second)));
    case min:
    case max:
      return extreme_gradient(s, other);
    case ScalarOp::select:
      return s.index == 1 ? s.select(first, s.g, s.number(0)) : s.select(first, s.number(0), s.g);
    case sign:
    case floor:
    case ceil:
    case round:
      return absent;  // Step functions have a slope of 0.
    default:
      if (is_floating(s.dtype(s.y))) fail(ErrorCode::unsupported, "{} has no gradient", name(op));
      return absent;
  }
}

}  // namespace headrace::ir
