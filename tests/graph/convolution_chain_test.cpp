#include "graph/graph_fixture.hpp"

namespace headrace::test {
namespace {

// With one worker, an expanded image of 3 MB overflows any second-level cache.
class ConvolutionChains : public GraphTest {
 protected:
  void SetUp() override {
    if (!on_cpu()) GTEST_SKIP() << "a GPU launches each convolution alone";
    context = Context("cpu", {.threads = 1});
  }

  Value expanded(const Value& x) {
    return relu(convolution(x, weight({48, 4, 1, 1}), weight({48})));
  }
  Value filtered(const Value& x) {
    return relu(convolution(x, weight({48, 1, 3, 3}), {}, {.padding = {1, 1}, .groups = 48}));
  }
  Value projected(const Value& x) { return convolution(x, weight({4, 48, 1, 1}), weight({4})); }
};

TEST_F(ConvolutionChains, ABlockWithAResidualIsOneLaunch) {
  const Value x = input(noise({2, 4, 128, 64}));
  const Value y = projected(filtered(expanded(x))) + x;
  EXPECT_EQ(launches_of("convolution", {y}), 1);
}

TEST_F(ConvolutionChains, EndAtAnImageThatSomethingElseReads) {
  const Value wide = expanded(input(noise({1, 4, 256, 64}))), middle = filtered(wide);
  const Value y = projected(middle);
  EXPECT_EQ(launches_of("convolution", {y, wide}), 2);
  EXPECT_EQ(launches_of("convolution", {y, sum(middle * 0)}), 2);
  EXPECT_EQ(launches_of("convolution", {y, wide, middle}), 3);
  EXPECT_EQ(launches_of("convolution", {projected(middle + wide)}), 3);
}

TEST_F(ConvolutionChains, AreNotMadeOfImagesThatFitTheCacheAndThePlanSaysSo) {
  const Value y = projected(filtered(expanded(input(noise({1, 4, 8, 8})))));
  EXPECT_EQ(launches_of("convolution", {y}), 3);
  EXPECT_THAT(plan({y}).launches,
              ::testing::Contains(::testing::Field(
                  &PlanSummary::Launch::unfused,
                  ::testing::Contains(::testing::HasSubstr("overflows the cache")))));
}

}  // namespace
}  // namespace headrace::test
