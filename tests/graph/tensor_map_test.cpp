#include "graph/graph_fixture.hpp"

namespace headrace::test {
namespace {

TEST(TensorMaps, FindEachOfManyEntriesByHandleOrByName) {
  Graph graph, other;
  std::vector<Value> values;
  Feeds feeds;
  for (int index = 0; index < 300; ++index) {
    const std::string name = "x" + std::to_string(index);
    values.push_back(graph.placeholder(name, DType::f32));
    feeds[index % 2 == 0 ? ValueKey(values.back()) : ValueKey(name)] =
        Tensor::zeros(DType::f32, {index});
  }
  feeds["x4"] = feeds.at(values[4]);
  EXPECT_EQ(feeds.size(), 300);
  const Feeds listed(std::vector(feeds.begin(), feeds.end()));
  for (int index = 0; index < 300; ++index) {
    EXPECT_EQ(feeds.at(values[index]).shape(), Shape{index});
    EXPECT_EQ(listed.at(values[index].name()).shape(), Shape{index});
  }
  EXPECT_FALSE(feeds.contains("x300"));
  EXPECT_FALSE(feeds.contains(other.placeholder("x0", DType::f32)));
}

}  // namespace
}  // namespace headrace::test
