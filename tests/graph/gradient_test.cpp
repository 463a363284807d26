#include "graph/graph_fixture.hpp"
#include "headrace/gradients.hpp"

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

TEST_F(Gradients, TrainAVariableInRunsThatAreNeverAwaited) {
  const Value x = input(noise({32, 2}), {{"batch", 2}});
  const Value w = graph.variable("w", floats({0, 0}));
  const Value loss = mean(pow(matmul(x, w) - matmul(x, graph.constant(floats({2, -3}))), 2));
  const Node step = graph.assign(w, w - 0.5 * gradients(loss, {w})[0]);
  for (int count = 0; count < 200; ++count) graph.run_async(feeds, {}, {step});
  EXPECT_TRUE(holds(graph.read_variable(w), {2}, {2, -3}, 1e-4));
}

TEST_F(Gradients, NameAnOperatorThatHasNone) {
  const Value x = real({1, 1, 4});
  EXPECT_TRUE(fails(ErrorCode::unsupported, R"(max_pool "pool": it has no gradient)",
                    [&] { gradients(max_pool(x, {2}).named("pool"), {x}); }));
  EXPECT_TRUE(rejects("not floating-point", [&] { gradients(x, {input(longs({1}))}); }));
}

}  // namespace
}  // namespace headrace::test
