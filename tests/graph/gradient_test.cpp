#include <limits>

#include "graph/graph_fixture.hpp"
#include "headrace/control_flow.hpp"
#include "headrace/gradients.hpp"
#include "headrace/onnx.hpp"

namespace headrace::test {
namespace {

class Gradients : public GraphTest {
 protected:
  Value real(const Shape& shape, double low = -1, double high = 1) {
    return input(noise<double>(shape, low, high));
  }

  /// Compares with central differences of a loss in which each element of `y` counts differently.
  void check(const Value& y, const std::vector<Value>& values) {
    SCOPED_TRACE(y.name());
    const Value loss = sum(y * graph.constant(noise<double>(evaluate(y).shape())));
    const Executable forward = graph.compile(context, {loss});
    const std::vector<Value> derived = gradients(loss, values);
    for (std::size_t which = 0; which < values.size(); ++which) {
      const Tensor tensor = feeds.at(values[which]);
      std::vector<double> slopes;
      for (double& element : tensor.span<double>()) {
        const auto loss_at = [&](double point) {
          const double kept = std::exchange(element, point);
          const double result = numbers(forward.run(feeds).at(loss))[0];
          element = kept;
          return result;
        };
        slopes.push_back((loss_at(element + 1e-6) - loss_at(element - 1e-6)) / 2e-6);
      }
      EXPECT_TRUE(holds(evaluate(derived[which]), tensor.shape(), slopes));
    }
  }
};

TEST_F(Gradients, OfElementwiseOperatorsMatchFiniteDifferences) {
  const Value x = real({5});
  const Value positive = real({2, 1}, 0.5, 2);
  for (const Value& y : {-x,
                         abs(x),
                         relu(x),
                         exp(x),
                         sin(x),
                         cos(x),
                         tan(x),
                         asin(x),
                         acos(x),
                         atan(x),
                         sinh(x),
                         cosh(x),
                         asinh(x),
                         acosh(positive + 1),
                         atanh(x * 0.9),
                         log1p(positive),
                         expm1(x),
                         tanh(x),
                         erf(x),
                         sigmoid(x),
                         gelu(x),
                         gelu_tanh(x),
                         silu(x),
                         leaky_relu(x),
                         softplus(x),
                         clip(x, -0.5, 0.5),
                         floor(x) + x,
                         x * x,
                         pow(x, 2),
                         sqrt(positive),
                         log(positive),
                         reciprocal(positive),
                         x - positive,
                         x / positive,
                         pow(positive, x),
                         mod(x * 5, positive),
                         maximum(x, positive - 1),
                         where(less(x, 0), positive, x)}) {
    check(y, {x, positive});
  }
}

TEST_F(Gradients, OfRearrangementsAndReductionsMatchFiniteDifferences) {
  const Value x = input(noise<double>({2, 3, 2}), {{"batch", 3, 2}});
  const Value fill = real({});
  for (const Value& y :
       {transpose(x, {1, 2, 0}), flatten(x), expand(x, {2, 1, 1, 1}), concat({x, x * x}, 0),
        slice(x, 1, 1, 2), pad(x, {0, 1, 0}, {1, -1, 0}, fill), sum(x, {0, 2}), mean(x, {0}, true),
        max(x, {1}), cumulative_sum(x, 1), softmax(x, 1), log_softmax(x),
        layer_norm(x, fill, fill, {.axis = 1})}) {
    check(y, {x, fill});
  }
}

TEST_F(Gradients, OfProductsMatchFiniteDifferences) {
  const Value batch = real({2, 2, 3});
  const Value matrix = real({3, 3});
  const Value vector = real({3});
  for (const Value& y : {matmul(batch, matrix), matmul(batch, vector), matmul(vector, matrix),
                         matmul(vector, vector), attention(batch, matrix, matrix)}) {
    check(y, {batch, matrix, vector});
  }
}

TEST_F(Gradients, OfProductsOfElementsMatchFiniteDifferencesAlsoAtZeros) {
  const Value x = input(Tensor::from<double>({2, 3, -1, 0, 4, 5, 0, 0, 7}, {3, 3}));
  for (const Value& y : {product(x, {1}), product(x, {0}, true)}) check(y, {x});
}

TEST_F(Gradients, OfIndexingMatchFiniteDifferences) {
  const Value x = input(noise<double>({3, 4}), {{"rows", 4}});
  const Value updates = real({2, 2});
  const Value repeated = input(longs({2, -1, 0, 2}, {2, 2}));
  const Value distinct = input(longs({2, 1, 0, 3}, {2, 2}));
  const Value one_each = input(longs({3, 0, 3}, {3, 1}));
  for (const Value& y :
       {slice(x, 1, 1, 4, 2), slice(x, 0, -1, -9, -2), slice(x, 1, 3, 1), gather(x, repeated),
        gather(x, repeated, 1), gather_elements(x, one_each, 1), gather_nd(x, repeated),
        gather_nd(x, one_each, 1), top_k(x, 2).values, scatter_elements(x, distinct, updates, 1),
        scatter_elements(x, repeated, updates, 0, ScatterMode::add),
        scatter_nd(x, distinct, sum(updates, {0}))}) {
    check(y, {x, updates});
  }
}

TEST_F(Gradients, OfConvolutionsMatchFiniteDifferences) {
  const Value x = input(noise<double>({2, 4, 5, 4}), {{"batch", 4, "height", 4}});
  const Value filters = real({2, 4, 3, 2}), grouped = real({4, 2, 2, 2}), bias = real({2});
  const Value depthwise = real({4, 1, 3, 3});
  for (const ConvolutionOptions& options :
       std::vector<ConvolutionOptions>{{},
                                       {.padding = {1, 0, 2, 1}},
                                       {.padding = {3, 2}},
                                       {.strides = {2, 3}, .padding = {1, 1}},
                                       {.strides = {2, 1}, .dilations = {2, 2}}}) {
    check(convolution(x, filters, bias, options), {x, filters, bias});
  }
  check(convolution(x, grouped, {}, {.dilations = {1, 2}, .groups = 2}), {x, grouped});
  check(convolution(x, grouped, {}, {.strides = {2, 2}, .groups = 2}), {x, grouped});
  check(convolution(x, depthwise, {}, {.padding = {1, 1}, .groups = 4}), {x, depthwise});

  const Value line = real({1, 2, 7}), short_filters = real({3, 2, 3});
  check(convolution(line, short_filters, {}, {.strides = {2}}), {line, short_filters});
  const Value volume = real({1, 2, 3, 3, 2}), cubes = real({2, 2, 2, 2, 2});
  check(convolution(volume, cubes, {}, {.padding = {1, 0, 1}}), {volume, cubes});
}

TEST_F(Gradients, OfPoolsMatchFiniteDifferences) {
  const Value x = input(noise<double>({2, 2, 5, 6}), {{"batch", 2, 5, 6}});
  for (const PoolOptions& options : std::vector<PoolOptions>{
           {},
           {.strides = {1, 2}, .padding = {1, 1}},
           {.strides = {2, 2}, .padding = {1, 0}, .round_up = true, .count_padding = true},
           {.strides = {1, 1}, .dilations = {2, 2}}}) {
    check(max_pool(x, {3, 2}, options), {x});
    check(average_pool(x, {3, 2}, options), {x});
  }
  const Value line = real({1, 2, 150}), volume = real({1, 1, 4, 3, 2});
  check(max_pool(line, {70}, {.strides = {40}}), {line});
  check(max_pool(volume, {2, 2, 2}, {.strides = {1, 1, 1}}), {volume});
}

TEST_F(Gradients, OfNormsAndAttentionMatchFiniteDifferences) {
  const Value x = input(noise<double>({2, 3, 3}), {{"batch", 3, 3}});
  const Value scale = real({3}, 0.5, 2), bias = real({3}), mask = real({3, 3});
  for (const Value& y : {layer_norm(x, scale, bias), rms_norm(x, scale),
                         batch_norm(x, scale, bias, bias, scale), attention(x, x, x * bias, mask),
                         einsum("bij,jk,k->bi", {x, mask, scale}), einsum("bii->bi", {x})}) {
    check(y, {x, scale, bias, mask});
  }
}

TEST_F(Gradients, AreNotSpoiltByARowThatIsMaskedWholeAndThrownAway) {
  const Value x = real({2, 3});
  const Value blind = equal(input(longs({0, 1})), 1);
  const Value p =
      softmax(x + where(unsqueeze(blind, {1}), -std::numeric_limits<double>::infinity(), x * 0));
  check(where(is_nan(p), 0, p), {x});
}

TEST_F(Gradients, OfValuesOfUnknownRankMatchFiniteDifferences) {
  const Value x = graph.placeholder("x", DType::f64);
  feeds[x] = noise<double>({2, 2, 3});
  const Value w = real({3, 2});
  for (const Value& y : {mean(x), max(x, {1}), transpose(x), matmul(x, w), layer_norm(x),
                         softmax(x), concat({x, x}, 1), gather(x, input(longs({1})), -1)}) {
    check(y, {x, w});
  }
}

TEST_F(Gradients, OfGradientsMatchFiniteDifferences) {
  const Value x = real({1, 1, 6}), filters = real({2, 1, 3});
  const Value y = tanh(convolution(x, filters, {}, {.strides = {2}}));
  for (const Value& first : gradients(y, {x, filters})) check(first, {x, filters});
}

TEST_F(Gradients, StayRightWhereAnIntermediateValueWouldOverflow) {
  const Value x = input(floats({-100, 0, 100}));
  EXPECT_TRUE(holds(evaluate(gradients(softplus(x), {x})), {3}, {0, 0.5, 1}));
  for (const char* op : {"Elu", "Celu"})
    EXPECT_TRUE(holds(evaluate(gradients(onnx_node(graph, op, {x})[0], {x})), {3}, {0, 1, 1}));
  const Value many = input(Tensor::zeros(DType::f16, {1 << 16}));
  EXPECT_EQ(numbers(evaluate(gradients(mean(many), {many})))[0], 0x1p-16);
}

TEST_F(Gradients, GoToTheFirstOfEqualMaximaInAWindow) {
  const Value x = input(floats({1, 1, 0, 2, 1, 0, 2, 2}, {1, 1, 2, 4}));
  EXPECT_TRUE(
      holds(evaluate(gradients(max_pool(x, {2, 2}), {x})), {1, 1, 2, 4}, {1, 0, 0, 1, 0, 0, 0, 0}));
}

// These sizes reach the tuned f32 kernels, and the sums in parts.
TEST_F(Gradients, InSinglePrecisionFollowThoseInDouble) {
  const Value x = input(noise({6, 16, 20, 20})), filters = input(noise({32, 16, 3, 3}));
  const auto derive = [&](DType dtype, std::int64_t stride) {
    const Value y = convolution(cast(x, dtype), cast(filters, dtype) * 0.1, {},
                                {.strides = {stride, stride}, .padding = {1, 1}});
    return graph.compile(context, gradients(mean(sum(sin(y), {1})), {x, filters})).run(feeds);
  };
  for (const std::int64_t stride : {1, 2}) {
    const Results single = derive(DType::f32, stride), wide = derive(DType::f64, stride);
    for (const int index : {0, 1})
      EXPECT_TRUE(agrees(single.begin()[index].second, wide.begin()[index].second, 1e-6));
  }
}

TEST_F(Gradients, TrainAVariableInRunsThatAreNeverAwaited) {
  const Value x = input(noise({32, 2}), {{"batch", 2}});
  const Value w = graph.variable("w", floats({0, 0}));
  const Value loss = mean(pow(matmul(x, w) - matmul(x, graph.constant(floats({2, -3}))), 2));
  const Node step = graph.assign(w, w - 0.5 * gradients(loss, {w})[0]);
  for (int count = 0; count < 200; ++count) graph.run_async(feeds, {}, {step});
  EXPECT_TRUE(holds(graph.read_variable(w), {2}, {2, -3}, 1e-4));
}

TEST_F(Gradients, NameAnOperatorThatHasNone) {
  const Value x = real({2});
  const Value y = scatter_elements(x, input(longs({1, 1})), x, 0, ScatterMode::max).named("best");
  EXPECT_TRUE(fails(ErrorCode::unsupported, R"(scatter_elements "best": it has no gradient)",
                    [&] { gradients(y, {x}); }));
  const auto twice = [](const Value&, const std::vector<Value>& states) {
    return LoopStep{{states[0] * 2}};
  };
  EXPECT_TRUE(fails(ErrorCode::unsupported, "it has no gradient",
                    [&] { gradients(loop(3, {x}, twice).states[0], {x}); }));
  EXPECT_TRUE(rejects("not floating-point", [&] { gradients(x, {input(longs({1}))}); }));
}

}  // namespace
}  // namespace headrace::test
