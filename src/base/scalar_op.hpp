#pragma once

#include <cstdint>

namespace headrace {

/// The operations on single elements, which the graph, the fuser and every device share.
///
/// Operands have one type, which is also the result's, unless noted. Kernels take f16 and bf16
/// only in a cast. Integers wrap. NaN propagates as in NumPy, through `min`, `max` and `relu` too.
enum class ScalarOp : std::uint8_t {
  // One operand of any type.
  cast,  ///< Float to integer truncates and saturates, NaN giving 0. To bool is `x != 0`.
  // One number.
  negate,
  abs,
  sign,
  relu,
  // One floating-point number. `round` takes ties to even. `is_nan` and `is_inf` give bool.
  floor,
  ceil,
  round,
  sqrt,
  reciprocal,
  exp,
  log,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,
  log1p,
  expm1,
  tanh,
  erf,
  sigmoid,
  gelu,
  gelu_tanh,
  is_nan,
  is_inf,
  // One bool.
  logical_not,
  // Two numbers. Integer division truncates; by zero it gives 0, as do both remainders.
  add,
  subtract,
  multiply,
  divide,
  atan2,      ///< Floating-point only: the angle of the point (second, first), as in C.
  power,      ///< An integer to a negative power is 0, unless the base is 1 or -1.
  modulo,     ///< Has the sign of the divisor.
  remainder,  ///< Has the sign of the dividend.
  min,
  max,
  // Two of any type, giving bool.
  equal,
  less,
  less_equal,
  // Two bools.
  logical_and,
  logical_or,
  logical_xor,
  // Two integers. A shift by a negative amount, or by the width or more, leaves only the sign's
  // fill.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  // A bool, then the values for true and for false.
  select,
};

constexpr int operand_count(ScalarOp op) {
  if (op == ScalarOp::select) return 3;
  return op >= ScalarOp::add ? 2 : 1;
}

/// The ways to reduce an axis. `arg_min` and `arg_max` give i64 and treat NaN as the extreme.
enum class ReduceOp : std::uint8_t { sum, mean, product, min, max, arg_min, arg_max };

}  // namespace headrace
