#include "kernels/gpu/scalar_code.hpp"

#include "base/fail.hpp"
#include "kernels/arithmetic.hpp"

namespace headrace::kernels::gpu {
namespace {

struct Function {
  std::string_view name, code;
};

constexpr std::array functions = {
    Function{"from_bf16", "FUNCTION float from_bf16(u32 bits) { return FLOAT_OF(bits << 16); }\n"},
    Function{"to_bf16", R"(
FUNCTION u16 to_bf16(float x) {
  return (u16)(x != x ? 0x7fc0u : (BITS_OF(x) + 0x7fffu + (BITS_OF(x) >> 16 & 1u)) >> 16);
}
)"},
    // These two round to odd, after which rounding again to 16 bits is as good as rounding once.
    Function{"odd_from_double", R"(
FUNCTION float odd_from_double(double x) {
  const float near = (float)x;
  if (near == x || x != x || (BITS_OF(near) & 1u) != 0) return near;
  return FLOAT_OF(fabs((double)near) < fabs(x) ? BITS_OF(near) + 1u : BITS_OF(near) - 1u);
}
)"},
    Function{"odd_from_integer", R"(
FUNCTION float odd_from_integer(u64 x) {
  int shift = 0;
  while (x >> shift >= 0x1000000u) ++shift;
  return (float)((x >> shift | (u64)(x >> shift << shift != x)) << shift);
}
)"},
    Function{"whole_power", R"(
FUNCTION u64 whole_power(u64 base, u64 exponent) {
  u64 result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) result *= (exponent & 1) != 0 ? base : 1;
  return result;
}
)"},
    // 1 / (1 + exp(-x)). A GPU's exact division branches, which keeps it from interleaving a
    // thread's elements. The square of rsqrt, after one step of Newton's method, is
    // also within about half an ulp. The fmin drops the NaN that an infinite divisor gives.
    Function{"logistic_float", R"(
FUNCTION float logistic_float(float x) {
  const float divisor = 1 + exp(-x), root = rsqrt(divisor), rough = root * root;
  return fma(rough, fmin(fma(-divisor, rough, 1.0f), 1.0f), rough);
}
)"},
    Function{"logistic_double",
             "FUNCTION double logistic_double(double x) { return 1 / (1 + exp(-x)); }\n"},
    // 2^x in one instruction, with 0 for a subnormal result. Only CUDA has it.
    Function{"rough_exp2", R"(
FUNCTION float rough_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}
)"},
    // x * gate(x) tends to 0 as x goes to -infinity, so return 0 instead of inf * 0. The gate is
    // computed either way: a branch would keep a thread from interleaving its elements.
    Function{"GATED", "#define GATED(x, gate) (((x) == -INF ? 0 : (x)) * (gate))\n"},
};

// In the patterns below, {0}, {1} and {2} are the operands, {T} their type and {f} the suffix of
// its literals. Integers wrap in {W}, and {name} is the name of the operation.
// clang-format off
std::string_view floating_pattern(ScalarOp op) {
  switch (op) {
    case ScalarOp::negate: return "-{0}";
    case ScalarOp::abs: return "fabs({0})";
    case ScalarOp::round: return "rint({0})";
    case ScalarOp::sqrt: return "ROOT({0})";
    case ScalarOp::reciprocal: return "QUOTIENT(({T})1, {0})";
    case ScalarOp::sigmoid: return "logistic_{T}({0})";
    case ScalarOp::gelu: return "GATED({0}, 0.5{f} + 0.5{f} * erf({0} * 0.70710678118654752{f}))";
    case ScalarOp::gelu_tanh:
      return "GATED({0}, logistic_{T}(1.5957691216057308{f} * {0} * (1 + 0.044715{f} * {0} * {0})))";
    case ScalarOp::is_nan: return "{0} != {0}";
    case ScalarOp::is_inf: return "fabs({0}) == INF";
    case ScalarOp::add: return "{0} + {1}";
    case ScalarOp::subtract: return "{0} - {1}";
    case ScalarOp::multiply: return "{0} * {1}";
    case ScalarOp::divide: return "QUOTIENT({0}, {1})";
    // A GPU's pow is slow, and not exact even for small whole numbers.
    case ScalarOp::power:
      return "{1} == 2 ? {0} * {0} : {1} == 3 ? {0} * {0} * {0} : {1} == 4 ? {0} * {0} * ({0} * {0})"
             " : {1} == 1 ? {0} : pow({0}, {1})";
    case ScalarOp::modulo:
      return "fmod({0}, {1}) == 0 ? copysign(({T})0, {1})"
             " : fmod({0}, {1}) + ((fmod({0}, {1}) < 0) != ({1} < 0) ? {1} : 0)";
    case ScalarOp::remainder: return "fmod({0}, {1})";
    default:
      if (traits_of(op).domain != ScalarOpTraits::Domain::floats) return {};
      return operand_count(op) == 1 ? "{name}({0})" : "{name}({0}, {1})";
  }
}

// The lowest value divided by -1 would trap on a device that is a CPU. Metal leaves % undefined
// for negative operands.
std::string_view signed_pattern(ScalarOp op) {
  switch (op) {
    case ScalarOp::divide: return "{1} == 0 ? 0 : {1} == -1 ? ({T})(0 - ({W}){0}) : {0} / {1}";
    case ScalarOp::remainder: return "{1} == 0 || {1} == -1 ? 0 : {0} - {0} / {1} * {1}";
    case ScalarOp::modulo:
      return "{1} == 0 || {1} == -1 || {0} / {1} * {1} == {0} ? 0"
             " : {0} - {0} / {1} * {1} + (({0} < 0) != ({1} < 0) ? {1} : 0)";
    case ScalarOp::power:
      return "{1} < 0 && {0} != 1 && {0} != -1 ? 0 : whole_power((u64){0}, (u64){1})";
    default: return {};
  }
}

std::string_view integer_pattern(ScalarOp op) {
  switch (op) {
    case ScalarOp::negate: return "0 - ({W}){0}";
    case ScalarOp::abs: return "{0} > 0 ? ({W}){0} : 0 - ({W}){0}";
    case ScalarOp::add: return "({W}){0} + ({W}){1}";
    case ScalarOp::subtract: return "({W}){0} - ({W}){1}";
    case ScalarOp::multiply: return "({W}){0} * ({W}){1}";
    case ScalarOp::divide: return "{1} == 0 ? 0 : {0} / {1}";
    case ScalarOp::modulo:
    case ScalarOp::remainder: return "{1} == 0 ? 0 : {0} % {1}";
    case ScalarOp::power: return "whole_power({0}, {1})";
    case ScalarOp::bit_and: return "{0} & {1}";
    case ScalarOp::bit_or: return "{0} | {1}";
    case ScalarOp::bit_xor: return "{0} ^ {1}";
    case ScalarOp::shift_left: return "({W}){1} < 8 * sizeof({T}) ? ({W}){0} << {1} : 0";
    case ScalarOp::shift_right: return "({W}){1} < 8 * sizeof({T}) ? {0} >> {1} : {0} < 0 ? -1 : 0";
    default: return {};
  }
}

std::string_view logical_pattern(ScalarOp op) {
  switch (op) {
    case ScalarOp::logical_not: return "!{0}";
    case ScalarOp::logical_and: return "{0} && {1}";
    case ScalarOp::logical_or: return "{0} || {1}";
    case ScalarOp::logical_xor: return "{0} != {1}";
    default: return {};
  }
}

std::string_view pattern_of(ScalarOp op, DType dtype) {
  switch (op) {
    case ScalarOp::min: return "{1} < {0} || {1} != {1} ? {1} : {0}";
    case ScalarOp::max: return "{0} < {1} || {1} != {1} ? {1} : {0}";
    case ScalarOp::equal: return "{0} == {1}";
    case ScalarOp::less: return "{0} < {1}";
    case ScalarOp::less_equal: return "{0} <= {1}";
    case ScalarOp::select: return "{0} ? {1} : {2}";
    default: break;
  }
  if (dtype == DType::boolean) return logical_pattern(op);
  if (op == ScalarOp::sign) return "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}";
  if (op == ScalarOp::relu) return "{0} < 0 ? 0 : {0}";
  if (is_floating(dtype)) return floating_pattern(op);
  if (is_signed_integer(dtype) && !signed_pattern(op).empty()) return signed_pattern(op);
  return integer_pattern(op);
}
// clang-format on

std::string saturate(DType from, DType to, const std::string& x) {
  const int bits = static_cast<int>(8 * size_of(to)) - (is_signed_integer(to) ? 1 : 0);
  const std::string end = fmt::format("0x1p{}{}", bits, from == DType::f64 ? "" : "f");
  const std::string type(stored_type(to));
  const std::string highest = fmt::format("({})(~(u64)0 >> {})", type, 64 - bits);
  return fmt::format("{0} != {0} ? 0 : {0} >= {1} ? {2} : {0} <= {3} ? ({4})~{2} : ({4}){0}", x,
                     end, highest, is_signed_integer(to) ? "-" + end : "0", type);
}

// Before the rounding to a 16-bit float, if any.
std::string convert(DType from, DType to, const std::string& x) {
  if (to == DType::boolean) return x + " != 0";
  if (is_floating(from) && is_integer(to)) return saturate(from, to, x);
  if (!is_half(to) || from == DType::f32 || size_of(from) < 4) return x;
  if (from == DType::f64) return fmt::format("odd_from_double({})", x);
  if (!is_signed_integer(from)) return fmt::format("odd_from_integer({})", x);
  return fmt::format("{0} < 0 ? -odd_from_integer(0 - (u64){0}) : odd_from_integer({0})", x);
}

}  // namespace

std::string_view register_type(DType dtype) {
  return stored_type(is_half(dtype) ? DType::f32 : dtype);
}

std::string load_expression(DType dtype, std::string_view stored) {
  if (dtype == DType::boolean) return fmt::format("(u8)(({}) != 0)", stored);
  return is_half(dtype) ? fmt::format("from_{}({})", to_string(dtype), stored)
                        : std::string(stored);
}

std::string store_expression(DType dtype, std::string_view value) {
  return is_half(dtype) ? fmt::format("to_{}({})", to_string(dtype), value) : std::string(value);
}

std::string scalar_expression(ScalarOp op, DType dtype, DType result,
                              const std::array<std::string, 3>& operands) {
  std::string value;
  if (op == ScalarOp::cast) {
    value = convert(dtype, result, operands[0]);
  } else if (op == ScalarOp::abs && is_integer(dtype) && !is_signed_integer(dtype)) {
    value = operands[0];
  } else {
    const std::string_view pattern = pattern_of(op, dtype);
    if (pattern.empty()) {
      reject("elementwise operation {} is not defined for {}", name(op), to_string(dtype));
    }
    value = fmt::format(fmt::runtime(pattern), operands[0], operands[1], operands[2],
                        fmt::arg("name", name(op)), fmt::arg("T", register_type(dtype)),
                        fmt::arg("W", size_of(dtype) == 8 ? "u64" : "u32"),
                        fmt::arg("f", dtype == DType::f64 ? "" : "f"));
  }
  return load_expression(
      result, store_expression(result, fmt::format("({})({})", register_type(result), value)));
}

void declare_scalar_functions(KernelCall& call, std::string_view code) {
  const auto declare_if_called = [&](const Function& function) {
    if (code.find(function.name) != std::string_view::npos) call.declare_once(function.code);
  };
  declare_if_called({"from_f16", call.dialect().from_f16});
  declare_if_called({"to_f16", call.dialect().to_f16});
  for (const Function& function : functions) declare_if_called(function);
}

}  // namespace headrace::kernels::gpu
