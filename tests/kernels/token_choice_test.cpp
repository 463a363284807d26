#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/launch.hpp"

namespace headrace::kernels::test {
namespace {

struct ChoiceRow {
  Values logits;
  TokenRule rule = {};
  Extents seen = {};
};

std::uint64_t fraction_bits(double fraction) {
  return static_cast<std::uint64_t>(std::ldexp(fraction, 64));
}

std::vector<TokenChoice> choose_tokens(const std::vector<ChoiceRow>& rows) {
  const Index count = std::ssize(rows), vocabulary = std::ssize(rows[0].logits);
  const Index words = token_set_words(vocabulary);
  Values all;
  const Array rules(DType::u32, 8 * count), seen(DType::u32, Values(count * words));
  bool penalizes = false;
  for (Index row = 0; row < count; ++row) {
    all.insert(all.end(), rows[row].logits.begin(), rows[row].logits.end());
    std::memcpy(&rules.as<std::uint32_t>()[8 * row], &rows[row].rule, sizeof(TokenRule));
    for (const Index token : rows[row].seen)
      seen.as<std::uint32_t>()[row * words + token / 32] |= 1U << token % 32;
    penalizes = penalizes || !rows[row].seen.empty();
  }
  const Array logits(DType::f32, all), choices(DType::u32, 2 * count);
  launch(TokenChoiceProblem{count, vocabulary}, 2,
         {&logits, &rules, penalizes ? &seen : nullptr, &choices});
  return {choices.as<TokenChoice>().begin(), choices.as<TokenChoice>().end()};
}

// The rule in f64, by a full sort. The draw must fall in the token's share, but for rounding.
::testing::AssertionResult follows_rule(const ChoiceRow& row, Index chosen) {
  const TokenRule& rule = row.rule;
  Values logits = row.logits;
  for (const Index token : row.seen)
    logits[token] = penalize(static_cast<float>(row.logits[token]), rule.penalty);
  const double top = std::ranges::max(logits);
  Extents kept;
  // The others weigh too little to matter, and would take long to sort.
  for (Index token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] > top - 50) kept.push_back(token);
  }
  std::ranges::stable_sort(kept, std::greater(), [&](Index token) { return logits[token]; });
  const auto weight = [&](Index token) {
    return rule.temperature == 0 ? 1 : std::exp((logits[token] - top) / rule.temperature);
  };
  const auto weight_before = [&](Extents::iterator end) {
    return std::transform_reduce(kept.begin(), end, 0.0, std::plus(), weight);
  };
  if (rule.temperature == 0) kept.resize(1);
  if (rule.top_k != 0) kept.resize(std::min<std::size_t>(rule.top_k, kept.size()));
  if (rule.top_p < 1) {
    std::size_t count = 0;
    for (double rest = rule.top_p * weight_before(kept.end()); rest > 0; ++count)
      rest -= weight(kept[count]);
    kept.resize(count);
  } else {
    std::ranges::sort(kept);
  }
  std::erase_if(kept,
                [&](Index token) { return weight(token) == 0 || weight(token) < rule.min_p; });

  const auto place = std::ranges::find(kept, chosen);
  if (place == kept.end())
    return ::testing::AssertionFailure() << chosen << " is not among those kept";
  const double total = weight_before(kept.end()), start = weight_before(place) / total;
  const double end = start + weight(chosen) / total;
  const double draw = std::ldexp(static_cast<double>(rule.random), -64);
  if (draw >= start - 2e-5 && draw <= end + 2e-5) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << chosen << " has " << start << " to " << end << ", not " << draw;
}

void expect_rules_followed(const std::vector<ChoiceRow>& rows) {
  const std::vector<TokenChoice> choices = choose_tokens(rows);
  for (std::size_t row = 0; row < rows.size(); ++row)
    EXPECT_TRUE(follows_rule(rows[row], choices[row].token)) << "row " << row;
}

std::vector<ChoiceRow> rows_of_each_rule(const std::function<Values()>& make_logits, int repeats) {
  const std::vector<TokenRule> rules{
      {},
      {.penalty = 3},
      {.temperature = 0.8F},
      {.temperature = 1.5F, .top_k = 40},
      {.temperature = 1, .top_k = 1500},
      {.temperature = 0.7F, .top_p = 0.9F},
      {.temperature = 1, .min_p = 0.05F},
      {.temperature = 2, .top_p = 0.83F, .min_p = 0.6F, .penalty = 1.3F, .top_k = 700}};
  std::vector<ChoiceRow> rows;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (const TokenRule& rule : rules) {
      ChoiceRow& row = rows.emplace_back(ChoiceRow{make_logits(), rule});
      row.rule.random = fraction_bits(random_values(1, 0, 0.999)[0]);
      if (rule.penalty == 1) continue;
      row.seen = {std::ranges::max_element(row.logits) - row.logits.begin()};
      for (Index token = 0; token < std::ssize(row.logits); token += 3) row.seen.push_back(token);
    }
  }
  return rows;
}

TEST(TokenChoice, EachRowFollowsItsOwnRule) {
  for (const Index vocabulary : {1, 40, 1024, 2500}) {
    if (interpreted() && vocabulary != 2500) continue;
    SCOPED_TRACE(vocabulary);
    expect_rules_followed(
        rows_of_each_rule([&] { return random_values(vocabulary, -9, 6); }, interpreted() ? 1 : 3));
  }
}

TEST(TokenChoice, OfEqualLogitsTheFirstAreKept) {
  expect_rules_followed(rows_of_each_rule([] { return random_integers(2100, -3, 0); }, 1));
  Values zeros(1100, 0.0);
  zeros[0] = -0.0;
  EXPECT_EQ(choose_tokens({{zeros}})[0].token, 0);
}

TEST(TokenChoice, TheLeastAndTheGreatestDrawNeverGiveAMaskedToken) {
  Values logits(3100, -infinity);
  logits[1030] = 1;
  logits[1500] = 3;
  logits[2050] = 2;
  const std::vector<TokenChoice> choices =
      choose_tokens({{logits, {.random = 0, .temperature = 1}},
                     {logits, {.random = UINT64_MAX, .temperature = 1, .top_k = 9}},
                     {logits, {.random = 0, .temperature = 1, .top_p = 0.999F}},
                     {logits, {.random = UINT64_MAX, .temperature = 1, .top_p = 0.999F}},
                     {logits, {.random = UINT64_MAX, .temperature = 1e-38F}}});
  Extents tokens;
  for (const TokenChoice& choice : choices) tokens.push_back(choice.token);
  EXPECT_EQ(tokens, (Extents{1030, 2050, 1500, 1030, 1500}));
}

TEST(TokenChoice, TheLargestLogitShowsARowThatHasNoChoice) {
  std::vector<ChoiceRow> rows(4, {Values(1200, -infinity), {.temperature = 1, .top_p = 0.5F}});
  rows[1].logits[3] = rows[2].logits[3] = infinity;
  rows[2].logits[1100] = -not_a_number;
  rows[3].logits[1199] = -2;
  const std::vector<TokenChoice> choices = choose_tokens(rows);
  EXPECT_EQ(choices[0].largest, -infinity);
  EXPECT_EQ(choices[1].largest, infinity);
  EXPECT_TRUE(std::isnan(choices[2].largest));
  EXPECT_EQ(choices[3].largest, -2);
  EXPECT_EQ(choices[3].token, 1199);
}

TEST(TokenChoice, VocabulariesOfRealModelsFollowTheRulesAndRepeatTheirTokens) {
  if (interpreted()) GTEST_SKIP() << "it is there for its size";
  for (const Index vocabulary : {128'256, 262'208}) {
    SCOPED_TRACE(vocabulary);
    const auto rows = rows_of_each_rule([&] { return random_values(vocabulary, -900, 12); }, 1);
    const std::vector<TokenChoice> first = choose_tokens(rows), second = choose_tokens(rows);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      EXPECT_TRUE(follows_rule(rows[row], first[row].token)) << "row " << row;
      EXPECT_EQ(first[row].token, second[row].token);
    }
  }
}

}  // namespace
}  // namespace headrace::kernels::test
