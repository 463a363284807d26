// OpenCL allows f32 division and square roots to be a few units in the last place off.

#ifdef HEADRACE_WITH_OPENCL

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "kernels/gpu/dialect.hpp"
#include "opencl/fixture.hpp"

namespace headrace::test {
namespace {

using kernels::gpu::opencl_dialect;
using OpenclDivision = Opencl;

TEST_F(OpenclDivision, IsAskedToBeExactOnlyWhereTheDeviceOffersThat) {
  const auto asks = ::testing::Contains("-cl-fp32-correctly-rounded-divide-sqrt");
  EXPECT_THAT(spell({}, opencl_dialect, true).opencl_options, asks);
  EXPECT_THAT(spell({}, opencl_dialect, false).opencl_options, ::testing::Not(asks));
}

// The drivers at hand divide exactly, so the kernel adds the error that another may have.
TEST_F(OpenclDivision, IsRefinedToTheCorrectResultElsewhere) {
  constexpr std::string_view source = R"(
    #define SPOILT(x) ((x) != 0 && fabs(x) < INF ? FLOAT_OF(BITS_OF(x) + error) : (x))
    __kernel void refine(__global const float* a, __global const float* b, __global float* results) {
      const int at = get_global_id(0), error = at % 7 - 3;
      const float quotient = QUOTIENT(a[at], b[at]), root = ROOT(a[at]);
      results[2 * at] = refined_quotient(a[at], b[at], SPOILT(quotient));
      results[2 * at + 1] = refined_root(a[at], SPOILT(root));
    })";
  std::vector<float> a{0, 1, INFINITY, 1}, b{-3, 0, 2, INFINITY};
  std::mt19937 generator(1);
  std::uniform_real_distribution<float> any(1e-3F, 1e3F);
  for (int whole = 1; whole < 2000; ++whole) {
    a.insert(a.end(), {static_cast<float>(whole * whole), any(generator)});
    b.insert(b.end(), {static_cast<float>(whole), -any(generator)});
  }
  std::vector<float> expected;
  for (std::size_t at = 0; at < a.size(); ++at)
    expected.insert(expected.end(), {a[at] / b[at], std::sqrt(a[at])});

  const std::size_t bytes = a.size() * sizeof(float);
  const Buffer left = stream->allocate(bytes), right = stream->allocate(bytes);
  const Buffer results = stream->allocate(2 * bytes);
  stream->upload(left, a);
  stream->upload(right, b);
  stream->launch(Kernel("refine", spell(source, opencl_dialect, false)),
                 {.grid = {static_cast<std::uint32_t>(a.size())}},
                 {in(left), in(right), out(results)});
  EXPECT_EQ(stream->download<float>(results).get(), expected);
}

}  // namespace
}  // namespace headrace::test

#endif
