// Large weights are packed on several threads, and over themselves if nothing else has them.

#include "graph/graph_fixture.hpp"

namespace headrace::test {
namespace {

class Packing : public ::testing::Test {
 protected:
  /// Compiles the graph in three ways, of which only the last may destroy its weights.
  void check(Graph graph, const Tensor& x) {
    const auto result = [&](const Executable& model) { return model.run({{"x", x}}).at("y"); };
    const Executable plain = graph.compile(Context("cpu"), {.optimize = false});
    const Tensor expected = result(plain);
    EXPECT_TRUE(agrees(result(Graph(graph).compile(context)), expected, 1e-4));
    EXPECT_TRUE(agrees(result(std::move(graph).compile(context)), expected, 1e-4));
    EXPECT_TRUE(agrees(result(plain), expected, 0)) << "it shares the weights";
  }

  /// The same for a graph that is made twice, so that one has its weights to itself.
  void check_alone(const std::function<Graph()>& make, const Tensor& x) {
    const Results plain = make().compile(Context("cpu"), {.optimize = false}).run({{"x", x}});
    EXPECT_TRUE(agrees(make().compile(context).run({{"x", x}}).at("y"), plain.at("y"), 1e-4));
  }

  Context context{test_device()};
};

Graph layers(const std::vector<Tensor>& filters, const Tensor& matrix) {
  Graph graph;
  Value y = graph.placeholder("x", DType::f32, {1, 256, 2, 2});
  for (const Tensor& each : filters) y = tanh(convolution(y, graph.constant(each)));
  // One use packs it, and the other needs it as it is.
  const Value twice = graph.constant(matrix);
  y = matmul(reshape(y, {4, 256}), twice);
  graph.output("y", matmul(y, transpose(twice * sum(y))));
  return graph;
}

TEST_F(Packing, LeavesWeightsThatOthersHaveAsTheyAre) {
  std::vector<Tensor> filters(5);
  for (Tensor& each : filters) each = noise({256, 256, 1, 1}, -0.1, 0.1);
  const Tensor matrix = noise({256, 320}, -0.1, 0.1), x = noise({1, 256, 2, 2});
  check(layers(filters, matrix), x);
  check_alone([&] { return layers(filters, matrix); }, x);
}

TEST_F(Packing, TakesAHugeMatrixApartAsItGoes) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU takes matrices as they lie";
  const Tensor matrix = noise({130, 70'001});
  check_alone(
      [&] {
        Graph graph;
        graph.output("y",
                     matmul(graph.placeholder("x", DType::f32, {2, 130}), graph.constant(matrix)));
        return graph;
      },
      noise({2, 130}));
}

}  // namespace
}  // namespace headrace::test
