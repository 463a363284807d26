#pragma once

#include <cstdint>
#include <string_view>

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
  // A value, an f32 scale and an f32 zero point that is a whole number from 0 to 255. Only the CPU
  // has them.
  quantize,    ///< f32 to u8: `cast(round(x / scale) + zero)`.
  dequantize,  ///< u8 to f32: `(x - zero) * scale`.
};

struct ScalarOpTraits {
  enum class Domain : std::uint8_t { any, numbers, floats, integers, bools };
  enum class Cost : std::uint8_t { cheap, costly };

  std::string_view name;
  int operands = 0;
  Domain domain = Domain::any;  ///< The types that its operands may have.
  Cost cost = Cost::cheap;      ///< A cheap one is an instruction or two.
  bool gives_bool = false;
};

/// A GPU calls the C function of the same name for a floating-point operation, unless
/// kernels/gpu/scalar_code.cpp has an expression for it.
constexpr ScalarOpTraits traits_of(ScalarOp op) {
  using enum ScalarOp;
  using enum ScalarOpTraits::Domain;
  using enum ScalarOpTraits::Cost;
  // clang-format off
  switch (op) {
    case cast: return {"cast", 1, any};
    case negate: return {"negate", 1, numbers};
    case abs: return {"abs", 1, numbers};
    case sign: return {"sign", 1, numbers};
    case relu: return {"relu", 1, numbers};
    case floor: return {"floor", 1, floats};
    case ceil: return {"ceil", 1, floats};
    case round: return {"round", 1, floats};
    case sqrt: return {"sqrt", 1, floats, costly};
    case reciprocal: return {"reciprocal", 1, floats, costly};
    case exp: return {"exp", 1, floats, costly};
    case log: return {"log", 1, floats, costly};
    case sin: return {"sin", 1, floats, costly};
    case cos: return {"cos", 1, floats, costly};
    case tan: return {"tan", 1, floats, costly};
    case asin: return {"asin", 1, floats, costly};
    case acos: return {"acos", 1, floats, costly};
    case atan: return {"atan", 1, floats, costly};
    case sinh: return {"sinh", 1, floats, costly};
    case cosh: return {"cosh", 1, floats, costly};
    case asinh: return {"asinh", 1, floats, costly};
    case acosh: return {"acosh", 1, floats, costly};
    case atanh: return {"atanh", 1, floats, costly};
    case log1p: return {"log1p", 1, floats, costly};
    case expm1: return {"expm1", 1, floats, costly};
    case tanh: return {"tanh", 1, floats, costly};
    case erf: return {"erf", 1, floats, costly};
    case sigmoid: return {"sigmoid", 1, floats, costly};
    case gelu: return {"gelu", 1, floats, costly};
    case gelu_tanh: return {"gelu_tanh", 1, floats, costly};
    case is_nan: return {"is_nan", 1, floats, cheap, true};
    case is_inf: return {"is_inf", 1, floats, cheap, true};
    case logical_not: return {"logical_not", 1, bools};
    case add: return {"add", 2, numbers};
    case subtract: return {"subtract", 2, numbers};
    case multiply: return {"multiply", 2, numbers};
    case divide: return {"divide", 2, numbers, costly};
    case atan2: return {"atan2", 2, floats, costly};
    case power: return {"power", 2, numbers, costly};
    case modulo: return {"modulo", 2, numbers, costly};
    case remainder: return {"remainder", 2, numbers, costly};
    case min: return {"min", 2, numbers};
    case max: return {"max", 2, numbers};
    case equal: return {"equal", 2, any, cheap, true};
    case less: return {"less", 2, any, cheap, true};
    case less_equal: return {"less_equal", 2, any, cheap, true};
    case logical_and: return {"logical_and", 2, bools};
    case logical_or: return {"logical_or", 2, bools};
    case logical_xor: return {"logical_xor", 2, bools};
    case bit_and: return {"bit_and", 2, integers};
    case bit_or: return {"bit_or", 2, integers};
    case bit_xor: return {"bit_xor", 2, integers};
    case shift_left: return {"shift_left", 2, integers};
    case shift_right: return {"shift_right", 2, integers};
    case select: return {"select", 3, any};
    case quantize: return {"quantize", 3, floats, costly};
    case dequantize: return {"dequantize", 3, integers};
  }
  // clang-format on
  return {};
}

constexpr std::string_view name(ScalarOp op) { return traits_of(op).name; }
constexpr int operand_count(ScalarOp op) { return traits_of(op).operands; }

/// The ways to reduce an axis. `arg_min` and `arg_max` treat NaN as the extreme.
enum class ReduceOp : std::uint8_t { sum, mean, product, min, max, arg_min, arg_max };

struct ReduceOpTraits {
  std::string_view name;
  bool finds_extreme = false;  ///< It selects an element, where the others accumulate.
  bool gives_index = false;    ///< The result is that element's index, as an i64.
};

constexpr ReduceOpTraits traits_of(ReduceOp op) {
  using enum ReduceOp;
  // clang-format off
  switch (op) {
    case sum: return {"sum"};
    case mean: return {"mean"};
    case product: return {"product"};
    case min: return {"min", true};
    case max: return {"max", true};
    case arg_min: return {"arg_min", true, true};
    case arg_max: return {"arg_max", true, true};
  }
  // clang-format on
  return {};
}

constexpr std::string_view name(ReduceOp op) { return traits_of(op).name; }

}  // namespace headrace
