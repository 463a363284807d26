#include <gtest/gtest.h>

#include <algorithm>

#include "compiler/cpu_substitute.hpp"
#include "kernels/launch.hpp"
#include "kernels/reference.hpp"

namespace headrace::kernels::test {
namespace {

// Heads interleaved within each token, as a merged projection leaves them.
AttentionProblem attention_of(Index heads, Index queries, Index keys, Index depth,
                              Index value_depth) {
  const auto strides = [heads](Index rows, Index columns) {
    return AttentionProblem::Strides{rows * heads * columns, columns, heads * columns, 1};
  };
  return {.batch = 2,
          .heads = heads,
          .queries = queries,
          .keys = keys,
          .depth = depth,
          .value_depth = value_depth,
          .scale = 0.7F,
          .q = strides(queries, depth),
          .k = strides(keys, depth),
          .v = strides(keys, value_depth),
          .output = strides(queries, value_depth)};
}

bool is_tf32() { return gpu_target() && gpu_target()->precision == Precision::tf32; }

// The reference knows a causal mask only as one that is written out.
Expected expected_attention(AttentionProblem problem, const std::array<Values, 3>& in,
                            Values mask) {
  if (problem.causal != 0) {
    problem.mask = {0, 0, problem.keys, 1};
    for (Index place = 0; place < problem.queries * problem.keys; ++place)
      mask.push_back(place % problem.keys < place / problem.keys + problem.causal ? 0 : -infinity);
  }
  return reference_attention(problem, in[0], in[1], in[2], mask);
}

void check_attention(const AttentionProblem& problem, const Values& mask = {}) {
  SCOPED_TRACE(testing::Message() << problem.queries << " queries, " << problem.keys << " keys");
  const Index heads = problem.batch * problem.heads;
  const auto draw = [&](Index count, double bound) {
    return is_half(problem.declared) || is_tf32() ? coarse_values(count)
                                                  : random_values(count, -bound, bound);
  };
  const Values q = draw(heads * problem.queries * problem.depth, 2);
  const Values k = draw(heads * problem.keys * problem.depth, 1);
  const Values v = draw(heads * problem.keys * problem.value_depth, 1);
  Expected expected = expected_attention(problem, {q, k, v}, mask);
  // Only the probabilities are then rounded, and they add up to 1.
  for (double& tolerance : expected.tolerances)
    tolerance += is_tf32() ? 0x1p-11 : roundoff(problem.declared);
  const Extents places =
      offsets({problem.batch, problem.heads, problem.queries, problem.value_depth},
              {problem.output.begin(), problem.output.end()});
  const Array queries(DType::f32, q), keys(DType::f32, k), values(DType::f32, v);
  const Array masks(DType::f32, mask);
  for_each_target([&](const char* target) {
    const Array output(DType::f32, Values(places.size(), 99));
    const std::string name =
        launch(problem, random_index(1, 8),
               {&queries, &keys, &values, problem.mask ? &masks : nullptr, &output});
    const Values stored = output.values();
    Values dense;
    for (const Index place : places) dense.push_back(stored[place]);
    EXPECT_EQ(mismatch(dense, expected), "") << target << ", " << name;
  });
}

TEST(Attention, OddSizesAreRight) {
  check_attention(attention_of(3, 17, 19, 32, 32));
  check_attention(attention_of(2, 1, 77, 13, 21));
  check_attention(attention_of(1, 131, 3, 8, 70));
  check_attention(attention_of(1, 29, 601, 20, 16));
}

TEST(Attention, ManyQueriesShareKeysThatArePackedOnce) {
  AttentionProblem problem = attention_of(1, 270, 301, 11, 70);
  problem.mask = {301, 0, 0, 1};
  EXPECT_EQ(cpu::make_kernel(problem, 1)->phase_count(), 2U);
  check_attention(problem, random_integers(2 * 301, -3, 0));
}

TEST(Attention, KeysDepthAndValuesMayEachSpanSeveralTiles) {
  AttentionProblem problem = attention_of(1, 3, 70, 35, 67);
  problem.batch = 1;
  check_attention(problem);
}

TEST(Attention, KeysMayBeStoredTransposed) {
  AttentionProblem problem = attention_of(2, 30, 48, 9, 9);
  problem.k = {2 * 48 * 9, 48 * 9, 1, 48};
  check_attention(problem);
}

TEST(Attention, MasksBroadcastOverAnyAxis) {
  AttentionProblem problem = attention_of(2, 9, 21, 8, 8);
  problem.mask = {21, 0, 0, 1};
  check_attention(problem, random_integers(2 * 21, -3, 0));
  problem.mask = {0, 9 * 21, 21, 1};
  check_attention(problem, random_integers(2 * 9 * 21, -3, 0));
  problem.mask = {0, 0, 1, 0};
  check_attention(problem, random_integers(9, -3, 0));
}

TEST(Attention, RowsMaskedWholeGiveNanOrZeroAndLongMaskedPrefixesDoNot) {
  constexpr Index keys = 700;
  AttentionProblem problem = attention_of(1, 5, keys, 8, 8);
  problem.mask = {0, 0, keys, 1};
  Values mask(5 * keys);
  std::fill_n(mask.begin(), keys + 600, -infinity);
  mask[2 * keys + 5] = not_a_number;
  mask[3 * keys + 300] = infinity;
  std::fill_n(mask.begin() + 4 * keys, 300, std::numeric_limits<float>::lowest());
  check_attention(problem, mask);
  problem.zero_nan_probabilities = true;
  check_attention(problem, mask);
}

// With no mask, and with one that hides a whole row and the first `hidden` keys of the next.
void check_with_masks(AttentionProblem problem, Index hidden) {
  const Index keys = problem.keys;
  check_attention(problem);
  problem.mask = {0, 0, keys, 1};
  Values mask = random_integers(problem.queries * keys, -3, 0);
  std::fill_n(mask.begin(), keys + hidden, -infinity);
  mask[2 * keys + 5] = not_a_number;
  check_attention(problem, mask);
  problem.zero_nan_probabilities = true;
  check_attention(problem, mask);
}

void check_candidates(Index depth, Index value_depth, DType declared = DType::f32) {
  const Candidates all;
  AttentionProblem problem = attention_of(2, 37, 70, depth, value_depth);
  problem.declared = declared;
  check_with_masks(problem, 65);
}

TEST(Attention, EachCandidateTakesMasksAndRaggedTiles) {
  if (on_cpu()) GTEST_SKIP() << "only a GPU has candidates";
  check_candidates(35, 33);
}

TEST(Attention, AFewQueriesSplitTheirKeys) {
  if (on_cpu()) GTEST_SKIP() << "only a GPU has candidates";
  const Candidates splits("splits");
  check_with_masks(attention_of(1, 4, 301, 20, 28), 290);
  if (!interpreted()) check_attention(attention_of(3, 1, 129, 256, 256));
}

TEST(Attention, TensorCoresTakeMasksAndHeadsOfAnyDepth) {
  if (on_cpu() || !gpu_target()->tensor_cores) GTEST_SKIP() << "the device has no tensor cores";
  check_candidates(32, 32, DType::f16);
  check_candidates(20, 44, DType::bf16);
  check_candidates(128, 68, DType::f16);
  const AskedPrecision asked(Precision::tf32);
  check_candidates(20, 44);
  check_candidates(128, 68);
  const Candidates all;
  check_attention(attention_of(1, 131, 3, 32, 32));
}

TEST(Attention, MasksCausallyAndSharesHeadsByItself) {
  const auto check = [](Index queries, Index keys, Index causal, DType declared) {
    AttentionProblem problem = attention_of(4, queries, keys, 8, 8);
    problem.batch = 1;
    problem.causal = causal;
    problem.sharers = 2;
    problem.declared = declared;
    check_attention(problem);
    const Candidates all;
    check_attention(problem);
  };
  check(3, 140, 130, DType::f32);
  if (interpreted()) return;
  check(131, 140, 10, DType::f32);
  if (on_cpu()) check(270, 301, 32, DType::f32);  // Two blocks of keys, which are packed.
  check(131, 131, 1, DType::f16);
  check(70, 90, 64, DType::f16);
}

TEST(Attention, TheCpuRefusesToTakeOverALaunchWithMirrors) {
  const auto take_over = [](const Mirrors& mirrors) {
    AttentionProblem problem = attention_of(1, 2, 2, 8, 8);
    problem.mirrors = mirrors;
    return compiler::make_substitute({std::make_unique<gpu::EmittedKernel>(), problem});
  };
  EXPECT_EQ(take_over({}).kernel->name(), "attention");
  EXPECT_THROW(take_over({.inputs = DType::f16}), Error);
  EXPECT_THROW(take_over({.result = DType::bf16}), Error);
}

TEST(Attention, VeryManyKeysTakeTurns) {
  if (!on_cpu()) GTEST_SKIP() << "only the CPU has tiles";
  AttentionProblem problem = attention_of(1, 2, 36'001, 3, 5);
  problem.batch = 1;
  check_attention(problem);
  EXPECT_GE(tiles_launched, 4U);
}

TEST(Attention, NoKeysGiveZero) { check_attention(attention_of(2, 3, 0, 4, 5)); }

}  // namespace
}  // namespace headrace::kernels::test
