#include "generation/sampler.hpp"

#include <cmath>
#include <numeric>

#include "support/outcome.hpp"

namespace headrace::test {
namespace {

using generation::Sampler;

std::vector<float> logits_of(std::vector<float> probabilities) {
  for (float& each : probabilities) each = std::log(each) + 1;
  return probabilities;
}

// Each token's count must lie within five standard deviations of its share of the weights.
::testing::AssertionResult draws(GenerationOptions options, const std::vector<float>& logits,
                                 const std::vector<double>& weights) {
  constexpr int count = 20'000;
  options.seed = 1;
  Sampler sampler(options);
  std::vector<int> drawn(logits.size());
  for (int each = 0; each < count; ++each) ++drawn.at(sampler.choose(logits, {}));
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (std::size_t token = 0; token < logits.size(); ++token) {
    const double share = weights[token] / total;
    if (std::abs(drawn[token] - share * count) > 5 * std::sqrt(count * share * (1 - share))) {
      return ::testing::AssertionFailure()
             << "token " << token << " came " << drawn[token] << " times, not " << share * count;
    }
  }
  return ::testing::AssertionSuccess();
}

TEST(Sampler, DrawsFromTheDistributionThatItsOptionsLeave) {
  const std::vector<float> logits = logits_of({0.05F, 0.4F, 0, 0.1F, 0.3F, 0.15F});
  EXPECT_TRUE(draws({.temperature = 1}, logits, {5, 40, 0, 10, 30, 15}));
  EXPECT_TRUE(draws({.temperature = 0.5F}, logits, {25, 1600, 0, 100, 900, 225}));
  EXPECT_TRUE(draws({.temperature = 1, .top_k = 3}, logits, {0, 40, 0, 0, 30, 15}));
  EXPECT_TRUE(draws({.temperature = 1, .top_k = 9}, logits, {5, 40, 0, 10, 30, 15}));
  EXPECT_TRUE(draws({.temperature = 1, .top_p = 0.9F}, logits, {0, 40, 0, 10, 30, 15}));
  EXPECT_TRUE(draws({.temperature = 1, .top_p = 1e-9F}, logits, {0, 1, 0, 0, 0, 0}));
  EXPECT_TRUE(draws({.temperature = 1, .min_p = 0.3F}, logits, {0, 40, 0, 0, 30, 15}));
  EXPECT_TRUE(draws({.temperature = 1, .min_p = 1}, logits, {0, 1, 0, 0, 0, 0}));
  // top_p is a share of what top_k has left.
  EXPECT_TRUE(draws({.temperature = 1, .top_k = 3, .top_p = 0.8F}, logits, {0, 40, 0, 0, 30, 0}));
  EXPECT_TRUE(draws({.temperature = 1e-38F}, logits, {0, 1, 0, 0, 0, 0}));
}

TEST(Sampler, OfEqualLogitsTheFirstAreKept) {
  EXPECT_TRUE(draws({.temperature = 1, .top_k = 2}, {0, 1, 1, 1}, {0, 1, 1, 0}));
  std::vector<float> logits(5000);
  logits[1700] = logits[4999] = 1;
  EXPECT_EQ(Sampler({}).choose(logits, {}), 1700);
  logits[4999] = 2;
  EXPECT_EQ(Sampler({}).choose(logits, {}), 4999);
}

TEST(Sampler, PenalisesEachEarlierTokenOnceAndTowardsTheUnlikely) {
  Sampler sampler({.repetition_penalty = 2});
  const std::vector<std::int64_t> earlier{0, 0, 0};
  EXPECT_EQ(sampler.choose(std::vector<float>{4, 2.1F}, earlier), 1);
  EXPECT_EQ(sampler.choose(std::vector<float>{4, 1.9F}, earlier), 0);
  EXPECT_EQ(sampler.choose(std::vector<float>{-1, -1.9F}, earlier), 1);
  EXPECT_EQ(sampler.choose(std::vector<float>{-1, -2.1F}, earlier), 0);
}

TEST(Sampler, ASeedRepeatsItsTokens) {
  const auto tokens = [](std::optional<std::uint64_t> seed) {
    Sampler sampler({.temperature = 1, .seed = seed});
    std::vector<std::int64_t> drawn(20);
    for (std::int64_t& token : drawn) token = sampler.choose(std::vector<float>(100), {});
    return drawn;
  };
  EXPECT_EQ(tokens(0), tokens(0));
  EXPECT_NE(tokens(0), tokens(1));
  EXPECT_NE(tokens({}), tokens({}));
}

TEST(Sampler, RefusesOptionsOutOfRangeAndLogitsThatAreNotNumbers) {
  EXPECT_FAILS(Sampler({.temperature = NAN}), invalid_argument, "temperature");
  EXPECT_FAILS(Sampler({.top_p = 0}), invalid_argument, "top_p");
  EXPECT_FAILS(Sampler({.min_p = 2}), invalid_argument, "min_p");
  EXPECT_FAILS(Sampler({.repetition_penalty = 0}), invalid_argument, "repetition_penalty");
  EXPECT_FAILS(Sampler({}).choose(std::vector<float>{1, NAN, 2}, {}), invalid_argument, "nan");
}

}  // namespace
}  // namespace headrace::test
