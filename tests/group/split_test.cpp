#include "group/fixture.hpp"

namespace headrace::test {
namespace {

using ::testing::ElementsAre;

/// Splits zeros of this shape over two devices, for the model `output(x)`.
Results split(const std::optional<SymbolicShape>& declared, const Shape& shape,
              const std::function<Value(const Value&)>& output) {
  Graph graph;
  graph.output("y", output(declared ? graph.placeholder("x", DType::f32, *declared)
                                    : graph.placeholder("x", DType::f32)));
  return DeviceGroup(graph, two_cpus()).run_split({{"x", Tensor::zeros(DType::f32, shape)}});
}

Value same(const Value& x) { return x + 1.0F; }

TEST(Splitting, JoinsPartsInOrderWhicheverEndsFirst) {
  const DeviceGroup group(model(), two_cpus());
  const Gate gate = hold(group, 0);
  const Future<Results> batch = group.run_split_async(request(2, 10));
  ASSERT_TRUE(eventually([&] { return group.statistics().devices[1].rows == 5; }));
  EXPECT_FALSE(batch.ready());
  gate.open();
  expect_answer(batch, 2, 10);
}

TEST(Splitting, TakesBatchesOfAnySize) {
  const DeviceGroup group(model(), {Context("cpu"), Context("cpu"), Context("cpu")});
  for (const int rows : {0, 1, 2, 3, 47, 250})
    expect_answer(group.run_split_async(request(rows, rows)), rows, rows);
  EXPECT_EQ(split({{"batch", 0}}, {4, 0}, same).at("y").shape(), Shape({4, 0}));
  EXPECT_EQ(split({}, {4, 2}, same).at("y").shape(), Shape({4, 2}));
}

TEST(Splitting, CutsEachBatchedInputAndGivesTheOthersWhole) {
  Graph graph;
  const Value a = graph.placeholder("a", DType::i8, {"batch", 1});
  const Value b = graph.placeholder("b", DType::i8, {Dimension(), 1});
  const Value offsets = graph.placeholder("offsets", DType::i8, {2});
  graph.output("sums", a + b + offsets);
  const Value larger = greater(a, b);
  graph.output("larger", larger);
  const DeviceGroup group(graph, two_cpus());

  Feeds feeds{{a, Tensor::from<std::int8_t>({1, 20, 3}, {3, 1})},
              {b, Tensor::from<std::int8_t>({10, 2, 30}, {3, 1})},
              {offsets, Tensor::from<std::int8_t>({0, 50}, {2})}};
  const Results results = group.run_split(feeds);
  EXPECT_EQ(total(group, &Statistics::completed), 2);
  EXPECT_THAT(results.at("sums").to_vector<std::int8_t>(), ElementsAre(11, 61, 22, 72, 33, 83));
  EXPECT_THAT(results.at(larger).to_vector<bool>(), ElementsAre(false, true, false));

  feeds[b] = Tensor::from<std::int8_t>({1}, {1, 1});
  EXPECT_FAILS(group.run_split_async(feeds), invalid_argument, "\"a\" has 3 rows", "\"b\" has 1");
}

TEST(Splitting, RefusesAModelWithNoBatchAxis) {
  const SymbolicShape rows{"batch", 3};
  const auto summed = [](const Value& x) { return sum(x, {0}); };
  const auto paired = [](const Value& x) { return matmul(x, transpose(x)); };
  EXPECT_FAILS(split({{4, 3}}, {4, 3}, same), invalid_argument,
               "no input whose first size is free");
  EXPECT_FAILS(split({}, {}, same), invalid_argument, "\"x\" has no axis");
  EXPECT_FAILS(split(rows, {4, 3}, summed), invalid_argument, "cannot split", "\"y\" is f32 [3]");
  EXPECT_FAILS(split(rows, {4, 3}, paired), invalid_argument,
               "batch on an axis other than its first");
  EXPECT_FAILS(split({{"batch", "time"}}, {4, 2}, summed), invalid_argument,
               "first axis is not batch");
}

TEST(Splitting, FailsIfThePartsTurnOutNotToFit) {
  const auto flat = [](const Value& x) { return reshape(x, {-1}); };
  const auto paired = [](const Value& x) { return matmul(x, transpose(x)); };
  EXPECT_FAILS(split({}, {4, 3}, flat), invalid_argument, "cannot join", "[6] for 2 rows");
  EXPECT_FAILS(split({}, {5, 3}, paired), invalid_argument, "cannot join", "[3,3]", "[2,2]");
}

}  // namespace
}  // namespace headrace::test
