// Each check of a plan also compares the optimised result with the unoptimised one.

#include <limits>
#include <numbers>

#include "graph/graph_fixture.hpp"

namespace headrace::test {
namespace {

class Optimizer : public GraphTest {
 protected:
  static Value spelled_norm(const Value& x, const Axes& axes, const Axes& variance_axes) {
    const Value centred = x - mean(x, axes, true);
    return centred / sqrt(mean(pow(centred, 2), variance_axes, true) + 1e-5);
  }

  /// [batch, length, 32] to [batch, 4, length, 8].
  Value heads(const Value& x) {
    const Value sizes = concat({slice(shape_of(x), 0, 0, 2), graph.constant(longs({4, 8}))}, 0);
    return transpose(reshape(matmul(x, weight({32, 32}, -0.3, 0.3)) + weight({32}), sizes),
                     {0, 2, 1, 3});
  }
};

TEST_F(Optimizer, CanBeSwitchedOff) {
  const Value y = tanh(exp(input(noise({8})) * 2 + 1));
  EXPECT_EQ(launches({y}), 1);
  EXPECT_EQ(plan({y}, {.optimize = false}).launches.size(), 4);
}

TEST_F(Optimizer, FoldsConstantsAndShapeArithmetic) {
  const Value x = input(noise({3, 4}), {{"m", "n"}});
  const Value sizes = concat({product(shape_of(x), {}, true) / 2, graph.constant(longs({2}))}, 0);
  const Value y = reshape(x, sizes) * softmax(matmul(weight({2, 2}), weight({2})));
  EXPECT_EQ(launches({y}), 1);
  EXPECT_TRUE(plan({y}, {.optimize = false}).complete);
}

TEST_F(Optimizer, DropsDeadNodesAndComputesEqualOnesOnce) {
  const Value x = input(noise({4, 4}));
  matmul(x, x);
  EXPECT_EQ(launches_of("softmax", {softmax(x * 3) + softmax(x * 3)}), 1);
  EXPECT_EQ(launches_of("softmax", {softmax(x * 3) + softmax(x * 4) + softmax(x * 3, 0)}), 3);
}

TEST_F(Optimizer, FusesElementwiseGraphsAcrossTypesAndViews) {
  const Value x = input(noise({5, 7}));
  const Value shared = transpose(input(noise({7, 5}))) * x;
  EXPECT_EQ(launches({where(less(shared, 0), exp(shared),
                            cast(cast(shared * 9, DType::i32), DType::f32)) +
                      weight({7})}),
            1);
  // A value that is also wanted alone, or that is smaller than its user, is computed once by
  // itself.
  EXPECT_EQ(launches({shared + 1, shared}), 2);
  EXPECT_EQ(launches({exp(input(noise({7}))) + x}), 2);
}

TEST_F(Optimizer, KeepsCastsAndBroadcastsThatOnlyLookIdle) {
  const Value x = input(floats({1.5F, 2049}));
  EXPECT_TRUE(holds(evaluate(cast(cast(x, DType::f16), DType::f32)), {2}, {1.5, 2048}));
  EXPECT_TRUE(holds(evaluate(x * graph.constant(floats({1}, {1, 1}))), {1, 2}, {1.5, 2049}));
  EXPECT_TRUE(holds(evaluate(pow(x, graph.constant(floats({1}, {1, 1})))), {1, 2}, {1.5, 2049}));
}

TEST_F(Optimizer, PutsBiasResidualAndActivationIntoAProduct) {
  const Value x = input(noise({2, 9, 24}), {{"batch", "length", 24}});
  const auto linear = [&] { return matmul(x, weight({24, 24})) + weight({24}); };
  const Value gated = linear();
  for (const Value& y :
       {relu(linear()), clip(linear() + x, -0.5, 1), gelu(linear()), gelu_tanh(linear()),
        tanh(x + linear()), sigmoid(linear() * weight({24}) - 2), gated * sigmoid(gated)}) {
    EXPECT_EQ(launches({y}), 1) << y.name();
  }
}

TEST_F(Optimizer, LeavesAProductAloneWhenAConditionFails) {
  const Value x = input(noise({6, 6}));
  const auto product = [&] { return matmul(x, weight({6, 6})); };
  const Value used_twice = product();
  EXPECT_EQ(launches({relu(used_twice), used_twice}), 2);
  EXPECT_EQ(launches({product() + weight({6, 1})}), 2) << "one value for each row";
  EXPECT_EQ(launches({product() + weight({1, 1, 6})}), 2) << "it raises the rank";
  EXPECT_EQ(launches({relu(product()) + weight({6})}), 2) << "after the activation";
  EXPECT_EQ(launches({weight({6}) - product()}), 2);
  EXPECT_EQ(launches({product() * infinity}), 2);
  EXPECT_EQ(launches({minimum(maximum(product(), 1), -1)}), 2) << "an empty range";
}

TEST_F(Optimizer, FoldsBatchNormAndKeepsImagesChannelsLast) {
  const auto block = [&](const Value& x, std::int64_t from, std::int64_t groups) {
    const Value y = convolution(x, weight({8, from / groups, 3, 3}, -0.3, 0.3), {},
                                {.padding = {1, 1}, .groups = groups});
    return batch_norm(y, weight({8}), weight({8}), weight({8}), weight({8}, 0.5, 2));
  };
  const Value stem = max_pool(relu(block(input(noise({2, 3, 10, 10})), 3, 1)), {2, 2});
  const Value y = mean(relu(block(clip(block(stem, 8, 8), 0, 6), 8, 1) + stem), {2, 3});
  EXPECT_EQ(launches({y}), 6) << "one change of layout, three convolutions, the pool and the mean";
}

TEST_F(Optimizer, DoesNotFoldIntoFiltersThatOthersUse) {
  const Value filters = weight({4, 4, 1, 1});
  const Value first = convolution(input(noise({1, 4, 3, 3})), filters) * weight({4, 1, 1});
  const Value y = convolution(first, filters) * weight({3});
  EXPECT_EQ(launches_of("elementwise", {y}), 2);
}

TEST_F(Optimizer, RecognisesGeluInAnyGrouping) {
  const Value x = matmul(input(noise({3, 8})), weight({8, 8}));
  const Value gate = erf(x / std::numbers::sqrt2) + 1;
  const Value tanh_gate = 1 + tanh((x + 0.044715 * pow(x, 3)) * 0.7978845608028654);
  for (const Value& y : {x * gate * 0.5, 0.5 * x * gate, x * (0.5 * gate), x * 0.5 * tanh_gate}) {
    EXPECT_EQ(launches({y}), 1);
  }
  EXPECT_EQ(launches({x * (erf(x / 1.41) + 1) * 0.5}), 2);
  EXPECT_EQ(launches({x * gate * 0.51}), 2);
}

TEST_F(Optimizer, RecognisesLayerNorm) {
  const Value x = input(noise({3, 5, 5}), {{"batch", 5, 5}});
  EXPECT_EQ(launches({spelled_norm(x, {-1}, {2}) * weight({5}) + weight({1, 5})}), 1);
  EXPECT_EQ(launches({spelled_norm(x, {1, 2}, {1, 2}) * weight({5, 5})}), 1);
  EXPECT_EQ(launches({spelled_norm(x, {2}, {2}) * weight({5, 1})}), 2)
      << "a scale along another axis";
  EXPECT_EQ(launches({(spelled_norm(x, {2}, {2}) + weight({5})) * weight({5})}), 2)
      << "the shift comes first";
  EXPECT_EQ(launches_of("norm", {spelled_norm(x, {1}, {1})}), 0);
  EXPECT_EQ(launches_of("layer norm", {spelled_norm(x, {2}, {1, 2})}), 0);
}

TEST_F(Optimizer, RecognisesRootMeanSquareNorm) {
  const Value x = input(noise({3, 5, 5}, 1, 3), {{"batch", 5, 5}});
  const auto deviation = [&](const Axes& axes) { return sqrt(mean(pow(x, 2), axes, true) + 1e-5); };
  for (const Value& y : {rms_norm(x, weight({5})), weight({5}) * (x * (1 / deviation({-1}))),
                         x / deviation({1, 2})}) {
    EXPECT_EQ(launches({y}), 1);
  }
  EXPECT_EQ(launches_of("norm", {x / deviation({1})}), 0);
  EXPECT_EQ(launches_of("norm", {(x + 1) / deviation({2})}), 0);
}

TEST_F(Optimizer, PutsHardSwishAndLeakyReluIntoAProduct) {
  const Value x = matmul(input(noise({5, 8}, -4, 4)), weight({8, 24}));
  const Value steps = clip(x + 3, 0, 6);
  for (const Value& y : {x * clip(x * (1.0 / 6) + 0.5, 0, 1), x * steps / 6, steps / 6 * x,
                         x * minimum(relu(x + 3), 6) / 6, leaky_relu(x, 0.1)}) {
    EXPECT_EQ(launches({y}), 1) << y.name();
  }
  for (const Value& y : {x * clip(x * 0.2 + 0.5, 0, 1), x * steps, x * clip(x + 3, 0, 5) / 6,
                         where(less(x, 1), x * 0.1, x), where(less(x, 0), x * weight({24}), x)}) {
    EXPECT_EQ(launches({y}), 2) << y.name();
  }
}

TEST_F(Optimizer, RunsAnAttentionBlockInThreeLaunches) {
  const Value x = input(noise({2, 7, 32}), {{"batch", "length", 32}});
  const Value mask = input(noise({2, 1, 1, 7}), {{"batch", 1, 1, "length"}});
  const Value mixed = attention(heads(x), heads(x), heads(x), mask);
  const Value y =
      matmul(reshape(transpose(mixed, {0, 2, 1, 3}), shape_of(x)), weight({32, 32})) + x;
  EXPECT_EQ(launches({y}), 3) << "the projections, the attention and the output";
}

TEST_F(Optimizer, RecognisesAttentionWithAGuardForMaskedRows) {
  const Value q = input(noise({2, 2, 4}));
  const Value mask = input(floats({0, -infinity, -infinity, -infinity}, {2, 2}));
  const Value p = softmax(matmul(q * 0.7, transpose(q, {0, 2, 1}) * 0.7) + mask);
  EXPECT_EQ(launches({matmul(where(is_nan(p), 0, p), q)}), 1);
  EXPECT_EQ(launches({matmul(p, q)}), 1) << "with NaN in both forms";
}

TEST_F(Optimizer, LeavesAttentionAloneWhenAConditionFails) {
  const Value q = input(noise({1, 4, 4}));
  const Value scores = matmul(q, input(noise({1, 4, 4})));
  const Value p = softmax(scores);
  EXPECT_EQ(launches_of("attention", {matmul(p, q)}), 1);
  EXPECT_EQ(launches_of("attention", {matmul(p, q), p}), 0);
  EXPECT_EQ(launches_of("attention", {matmul(softmax(scores, 1), q)}), 0);
  EXPECT_EQ(launches_of("attention", {matmul(log_softmax(scores), q)}), 0);
  EXPECT_EQ(launches_of("attention", {matmul(softmax(scores + input(noise({3, 1, 4}))), q)}), 0);
  EXPECT_EQ(launches_of("attention", {matmul(p, input(noise({3, 4, 4})))}), 0);
}

TEST_F(Optimizer, ReadsASizeThatIsLookedUpInAShape) {
  const Value x = input(noise({2, 3, 5}), {{"a", "b", "c"}});
  const auto size = [&](std::int64_t axis) {
    return unsqueeze(gather(shape_of(x), reshape(graph.constant(longs({axis})), Shape())), {0});
  };
  EXPECT_TRUE(holds(evaluate(concat({size(1), size(-1), size(0)}, 0)), {3}, {3, 5, 2}));
  EXPECT_FAILS(evaluate(size(3)), invalid_argument, "out of range");
}

TEST_F(Optimizer, ReusesTheArenaAlongAChain) {
  Value y = input(noise({64, 64}));
  for (int layer = 0; layer < 50; ++layer) y = softmax(y, layer % 2);
  evaluate(y);
  // A GPU's also has room for the record of a failure.
  EXPECT_EQ(plan({y}, {.replay = false}).arena_bytes,
            sizeof(float) * 2 * 64 * 64 + (on_cpu() ? 0 : 256));
}

TEST_F(Optimizer, WritesOverAValueAtItsLastUseOnly) {
  const Value x = input(noise({64, 64}));
  const Value first = softmax(x), sum = matmul(x, weight({64, 64})) + first;
  evaluate(softmax(softmax(first + 1) + first));
  evaluate(softmax(first + transpose(first)));
  evaluate(softmax(matmul(first, weight({64, 64})) + first));
  evaluate({softmax(first * 2), first});
  evaluate(softmax(sum * 2));
  if (on_cpu()) {
    EXPECT_EQ(plan({softmax(relu(sum) * 2)}).arena_bytes, sizeof(float) * 64 * 64);
  }
}

TEST_F(Optimizer, KeepsAttentionsMemoryLinearInTheLength) {
  const Value x = graph.placeholder("x", DType::f32, {1, "length", 32});
  const Executable model = graph.compile(context, {attention(heads(x), heads(x), heads(x))});
  const auto bytes = [&](std::int64_t length) {
    return model.prepare({{x, {1, length, 32}}}).arena_bytes;
  };
  EXPECT_LE(bytes(20'480), 10 * bytes(2048));
}

TEST_F(Optimizer, SaysWhatItFusedAndWhyNot) {
  const auto reasons = [&](const std::vector<Value>& targets) {
    std::string text;
    for (const PlanSummary::Launch& launch : plan(targets).launches) {
      for (const std::string& reason : launch.unfused) text += reason + '\n';
    }
    return text;
  };
  using ::testing::HasSubstr;
  const Value x = input(noise({1, 6, 6}));
  const Value product = matmul(x, weight({6, 6})), fused = relu(product + weight({6}) + x);
  EXPECT_EQ(plan({fused}).launches.at(0).fused, "bias, residual, relu");
  EXPECT_EQ(reasons({fused}), "");

  EXPECT_THAT(reasons({tanh(product), product}), HasSubstr("has other users"));
  EXPECT_THAT(reasons({tanh(relu(product))}), HasSubstr("already has an activation"));
  EXPECT_THAT(reasons({exp(product)}), HasSubstr("not one of a product's activations"));
  EXPECT_THAT(reasons({product + weight({6, 1})}), HasSubstr("one value for each channel"));
  EXPECT_THAT(reasons({exp(input(noise({6}))) + x}), HasSubstr("it is smaller"));
  EXPECT_THAT(reasons({spelled_norm(x, {1}, {1})}), HasSubstr("not a norm"));
  const Value p = softmax(matmul(x, x));
  EXPECT_EQ(reasons({matmul(p, x)}), "");
  EXPECT_THAT(reasons({matmul(p, x), p}), HasSubstr("the probabilities have other users"));
  EXPECT_THAT(reasons({matmul(softmax(matmul(x, x), 1), x)}), HasSubstr("along the keys"));
}

TEST_F(Optimizer, LeavesALongPoolOfConstantsToTheRun) {
  const auto pooled = [&](std::int64_t taps) {
    const Value y = max_pool(weight({1, 1, 1}), {taps}, {.strides = {1}, .padding = {taps - 1}});
    return graph.compile(Context("cpu"), {y}).prepare().launches.back().kernel;
  };
  EXPECT_EQ(pooled(4), "copy");
  EXPECT_THAT(pooled(1 << 20), ::testing::HasSubstr("pool"));
}

TEST_F(Optimizer, CopesWithAVeryLongChain) {
  Value y = input(longs({0}));
  for (int step = 0; step < 30'000; ++step) y = y + 1;
  EXPECT_TRUE(holds(evaluate(y), {1}, {30'000}));
}

}  // namespace
}  // namespace headrace::test
