#include <gtest/gtest.h>

#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>

#include "headrace/error.hpp"
#include "kernels/reference.hpp"

namespace headrace::kernels::test {
namespace {

cpu::KernelPointer make_operation(ScalarOp op, DType dtype, DType result, Index count) {
  ElementwiseProblem problem{{count}, {}, {{op, result, {0, 1}}}, {1}};
  problem.inputs.assign(operand_count(op), {dtype, {1}});
  return cpu::make_kernel(problem, 2);
}

Values evaluate(ScalarOp op, DType dtype, DType result, const Values& a, const Values& b = {}) {
  const Array left(dtype, a), right(dtype, b), output(result, std::ssize(a));
  const cpu::KernelPointer kernel = make_operation(op, dtype, result, std::ssize(a));
  if (b.empty()) {
    launch(*kernel, {&left, &output});
  } else {
    launch(*kernel, {&left, &right, &output});
  }
  return output.values();
}

void check_exact(ScalarOp op, DType dtype, const Values& a, const Values& b,
                 const Values& expected) {
  const bool test = op >= ScalarOp::equal && op <= ScalarOp::less_equal;
  EXPECT_EQ(mismatch(evaluate(op, dtype, test ? DType::boolean : dtype, a, b), {expected}), "")
      << "operation " << static_cast<int>(op) << " on " << to_string(dtype);
}

// Every exponent of f32, the range where the functions bend, and the special values.
Values function_arguments() {
  Values values = random_values(20'000, -7, 7);
  for (std::uint64_t bits = 0; bits < (std::uint64_t{1} << 32); bits += 214'763) {
    const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    if (!std::isnan(value)) values.push_back(value);
  }
  for (const double special : {0.0, 0.5, 0.625, 1.0, 2.5, 87.25, 88.71875, 88.75, 103.5, 0x1p-149,
                               double{FLT_MAX}, infinity, not_a_number}) {
    values.insert(values.end(), {special, -special});
  }
  return values;
}

struct Accuracy {
  ScalarOp op;
  double ulps = 0, absolute = 0;
};

// The table in docs/kernels.md.
constexpr Accuracy accuracies[] = {{ScalarOp::negate},
                                   {ScalarOp::abs},
                                   {ScalarOp::sign},
                                   {ScalarOp::relu},
                                   {ScalarOp::floor},
                                   {ScalarOp::ceil},
                                   {ScalarOp::round},
                                   {ScalarOp::sqrt, 0.5},
                                   {ScalarOp::reciprocal, 0.5},
                                   {ScalarOp::exp, 2},
                                   {ScalarOp::log, 2},
                                   {ScalarOp::sin, 1},
                                   {ScalarOp::cos, 1},
                                   {ScalarOp::tanh, 2},
                                   {ScalarOp::erf, 2},
                                   {ScalarOp::sigmoid, 3, 1.3e-38},
                                   {ScalarOp::gelu, 3, 5e-8},
                                   {ScalarOp::gelu_tanh, 3, 5e-8}};

TEST(ScalarOps, FloatFunctionsKeepTheirErrorBoundsOverTheWholeRange) {
  const Values arguments = function_arguments();
  for (const auto& [op, ulps, absolute] : accuracies) {
    Expected expected;
    for (const double x : arguments) {
      const double exact = reference_function(op, x);
      const auto rounded = static_cast<float>(exact);
      const double ulp =
          std::isnormal(rounded) ? std::ldexp(1.0, std::ilogb(rounded) - 23) : 0x1p-149;
      expected.values.push_back(std::isinf(rounded) ? rounded : exact);
      // The absolute part serves only the negative tails, which vanish.
      expected.tolerances.push_back(ulps * ulp + (x < -0.25 ? absolute : 0));
    }
    for_each_target([&, op = op](const char* target) {
      EXPECT_EQ(mismatch(evaluate(op, DType::f32, DType::f32, arguments), expected), "")
          << target << ", operation " << static_cast<int>(op);
    });
  }
}

TEST(ScalarOps, DoubleFunctionsKeepTheirPrecision) {
  Values arguments = random_values(200, -7, 7);
  arguments.insert(arguments.end(), {0, infinity, -infinity, not_a_number});
  for (int number = static_cast<int>(ScalarOp::negate);
       number <= static_cast<int>(ScalarOp::is_inf); ++number) {
    const auto op = static_cast<ScalarOp>(number);
    Expected expected;
    for (const double x : arguments) {
      expected.values.push_back(reference_function(op, x));
      expected.tolerances.push_back(1e-14 * (1 + std::abs(expected.values.back())));
    }
    const DType result = op >= ScalarOp::is_nan ? DType::boolean : DType::f64;
    EXPECT_EQ(mismatch(evaluate(op, DType::f64, result, arguments), expected), "") << number;
  }
}

TEST_ON_EACH_TARGET(ScalarOps, ArithmeticAndComparisonAgreeInEveryNumberType) {
  const Values a{6, 3, 0, 5}, b{2, 3, 4, 1};
  for (int number = static_cast<int>(DType::i8); number <= static_cast<int>(DType::f64); ++number) {
    const auto dtype = static_cast<DType>(number);
    check_exact(ScalarOp::add, dtype, a, b, {8, 6, 4, 6});
    check_exact(ScalarOp::subtract, dtype, a, {2, 3, 0, 1}, {4, 0, 0, 4});
    check_exact(ScalarOp::multiply, dtype, a, b, {12, 9, 0, 5});
    check_exact(ScalarOp::divide, dtype, a, b, {3, 1, 0, 5});
    check_exact(ScalarOp::power, dtype, a, b, {36, 27, 0, 5});
    check_exact(ScalarOp::modulo, dtype, a, {4, 2, 3, 5}, {2, 1, 0, 0});
    check_exact(ScalarOp::min, dtype, a, b, {2, 3, 0, 1});
    check_exact(ScalarOp::max, dtype, a, b, {6, 3, 4, 5});
    check_exact(ScalarOp::equal, dtype, a, b, {0, 1, 0, 0});
    check_exact(ScalarOp::less, dtype, a, b, {0, 0, 1, 0});
    check_exact(ScalarOp::less_equal, dtype, a, b, {0, 1, 1, 0});
    check_exact(ScalarOp::sign, dtype, a, {}, {1, 1, 0, 1});
  }
}

TEST_ON_EACH_TARGET(ScalarOps, NanPassesThroughMinAndMaxAndComparesFalse) {
  const Values a{not_a_number, 1, not_a_number}, b{1, not_a_number, not_a_number};
  for (const DType dtype : {DType::f16, DType::f32, DType::f64}) {
    check_exact(ScalarOp::min, dtype, a, b, Values(3, not_a_number));
    check_exact(ScalarOp::max, dtype, a, b, Values(3, not_a_number));
    for (const ScalarOp op : {ScalarOp::equal, ScalarOp::less, ScalarOp::less_equal}) {
      check_exact(op, dtype, a, b, {0, 0, 0});
    }
  }
}

TEST_ON_EACH_TARGET(ScalarOps, AConstantExponentAppliesToEveryElement) {
  for (const double exponent : {2.0, 3.0, 4.0}) {
    const Values bases = random_integers(37, -9, 9);
    Values expected;
    for (const double base : bases) expected.push_back(std::pow(base, exponent));
    const Array left(DType::f32, bases), right(DType::f32, Values{exponent}),
        output(DType::f32, 37);
    const ElementwiseProblem problem{
        {37}, {{DType::f32, {1}}, {DType::f32, {0}}}, {{ScalarOp::power, DType::f32, {0, 1}}}, {1}};
    launch(*cpu::make_kernel(problem, 1), {&left, &right, &output});
    EXPECT_EQ(mismatch(output.values(), {expected}), "");
  }
}

TEST(ScalarOps, IntegersWrapAndNeverTrap) {
  for (const DType dtype : {DType::i8, DType::i16, DType::i32, DType::i64}) {
    const double lowest = -std::ldexp(1.0, static_cast<int>(size_of(dtype)) * 8 - 1);
    const Values a{-7, 7, 7, lowest}, b{2, -2, 0, -1};
    check_exact(ScalarOp::divide, dtype, a, b, {-3, -3, 0, lowest});
    check_exact(ScalarOp::modulo, dtype, a, b, {1, -1, 0, 0});
    check_exact(ScalarOp::remainder, dtype, a, b, {-1, 1, 0, 0});
    check_exact(ScalarOp::multiply, dtype, a, b, {-14, -14, 0, lowest});
    check_exact(ScalarOp::abs, dtype, a, {}, {7, 7, 7, lowest});
    check_exact(ScalarOp::negate, dtype, a, {}, {7, -7, -7, lowest});
    check_exact(ScalarOp::relu, dtype, a, {}, {0, 7, 7, 0});
    check_exact(ScalarOp::power, dtype, {2, 1, -1, -1, -3, 2}, {-1, -5, -3, -2, 3, 64},
                {0, 1, -1, 1, -27, 0});
  }
  check_exact(ScalarOp::multiply, DType::u16, {65535}, {65535}, {1});
}

TEST(ScalarOps, LargeIntegersStayExact) {
  const Array a(DType::i64, Values{0x1p62}), b(DType::i64, Values{1}), sum(DType::i64, 1);
  launch(*make_operation(ScalarOp::add, DType::i64, DType::i64, 1), {&a, &b, &sum});
  EXPECT_EQ(sum.as<std::int64_t>()[0], (std::int64_t{1} << 62) + 1);
}

TEST(ScalarOps, LogicFollowsItsTruthTables) {
  const Values a{0, 0, 1, 1}, b{0, 1, 0, 1};
  check_exact(ScalarOp::logical_not, DType::boolean, a, {}, {1, 1, 0, 0});
  check_exact(ScalarOp::logical_and, DType::boolean, a, b, {0, 0, 0, 1});
  check_exact(ScalarOp::logical_or, DType::boolean, a, b, {0, 1, 1, 1});
  check_exact(ScalarOp::logical_xor, DType::boolean, a, b, {0, 1, 1, 0});
}

TEST(ScalarOps, CastsKeepSmallValuesBetweenAllTypes) {
  for (int from = 0; from <= static_cast<int>(DType::f64); ++from) {
    for (int to = 0; to <= static_cast<int>(DType::f64); ++to) {
      EXPECT_EQ(
          evaluate(ScalarOp::cast, static_cast<DType>(from), static_cast<DType>(to), {0, 1, 100}),
          (Values{0, 1, from == 0 || to == 0 ? 1.0 : 100.0}));
    }
  }
}

TEST(ScalarOps, CastsToIntegersTruncateAndSaturate) {
  const Values input{-1.9, 1.9, 1e30, -infinity, not_a_number};
  EXPECT_EQ(evaluate(ScalarOp::cast, DType::f32, DType::u8, input), (Values{0, 1, 255, 0, 0}));
  EXPECT_EQ(evaluate(ScalarOp::cast, DType::f32, DType::i32, input),
            (Values{-1, 1, 0x1p31 - 1, -0x1p31, 0}));
  EXPECT_EQ(evaluate(ScalarOp::cast, DType::f64, DType::boolean, input), Values(5, 1));
}

TEST(ScalarOps, HalvesRoundAfterEachOperation) {
  check_exact(ScalarOp::add, DType::f16, {2048, 2048, 65504}, {1, 3, 32}, {2048, 2052, infinity});
  check_exact(ScalarOp::add, DType::bf16, {256, 256}, {1, 3}, {256, 260});
}

TEST(ScalarOps, AnOperationOnTheWrongTypeIsRejected) {
  EXPECT_THROW(make_operation(ScalarOp::exp, DType::i32, DType::i32, 1), Error);
}

}  // namespace
}  // namespace headrace::kernels::test
