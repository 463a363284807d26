#include <gtest/gtest.h>

#include "kernels/launch.hpp"

namespace headrace::kernels::test {
namespace {

void check_byte_product(const ByteMatmulProblem& problem, const Values& a, const Values& b,
                        const Values& zeros) {
  const auto [dtype, k, n] = problem.b;
  Values expected(problem.m * n);
  for (Index place = 0; place < std::ssize(expected); ++place) {
    const Index row = place / n, column = place % n;
    for (Index i = 0; i < k; ++i)
      expected[place] += a[row * k + i] * (b[i * n + column] - zeros[column]);
    expected[place] = static_cast<std::int32_t>(static_cast<std::int64_t>(expected[place]));
  }
  const Array left(DType::i16, a), right(dtype, b), zero_points(DType::i32, zeros);
  const Array packed(DType::u8, static_cast<Index>(cpu::packed_bytes(problem.b)), 64);
  const Array output(DType::i32, problem.m * n);
  launch(problem.b, random_index(1, 8), {&right, &packed});
  launch(problem, random_index(1, 8), {&left, &packed, &zero_points, &output});
  EXPECT_EQ(mismatch(output.values(), {expected}), "")
      << problem.m << " x " << k << " x " << n << " of " << to_string(dtype);
}

TEST(ByteMatmul, IsExactForAnySizesAndZeroPoints) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU multiplies bytes as floats";
  for_each_target([](const char* target) {
    SCOPED_TRACE(target);
    for (int round = 0; round < 24; ++round) {
      const bool is_signed = round % 2 == 0, symmetric = round % 3 == 0;
      const int low = is_signed ? -128 : 0;
      const Index m = round < 7 ? round + 1 : random_index(8, 70);
      const Index k = round == 7 ? 1 : random_index(2, 130), n = random_index(1, 200);
      check_byte_product({m, {is_signed ? DType::i8 : DType::u8, k, n}},
                         random_integers(m * k, -255, 255), random_integers(k * n, low, low + 255),
                         symmetric ? Values(n, low + 128) : random_integers(n, low, low + 255));
    }
  });
}

TEST(ByteMatmul, ExtremeValuesDoNotSaturateAndASumTooLargeWraps) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU multiplies bytes as floats";
  for_each_target([](const char* target) {
    SCOPED_TRACE(target);
    for (const Index k : {1000, 70'001})
      check_byte_product({1, {DType::i8, k, 2}}, Values(k, 255), Values(2 * k, -128), {0, 127});
    EXPECT_GE(tiles_launched, 3U) << "a deep product is cut into short tiles";
  });
}

}  // namespace
}  // namespace headrace::kernels::test
