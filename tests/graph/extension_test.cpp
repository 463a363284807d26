// Operators beyond the builder's functions: the application's own, and ONNX's by name.

#include <numeric>
#include <set>
#include <thread>

#include "graph/graph_fixture.hpp"
#include "headrace/custom_operator.hpp"
#include "headrace/onnx.hpp"
#include "platform/cores.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"

namespace headrace::test {
namespace {

using Extensions = GraphTest;

CustomOperator row_sums() {
  return {
      .name = "row sums",
      .shape = [](const std::vector<Shape>& inputs) { return Shape{inputs[0][0]}; },
      .compute =
          [](const CustomTile& tile) {
            const std::size_t width = tile.input_shape(0)[1];
            const std::span row = tile.input<float>(0).subspan(tile.index * width, width);
            tile.output<float>()[tile.index] = std::reduce(row.begin(), row.end());
          },
      .tiles =
          [](const std::vector<Shape>& inputs) { return static_cast<std::size_t>(inputs[0][0]); }};
}

TEST_F(Extensions, ACustomOperatorGetsDenseInputsOfEachShape) {
  const Value x = input(floats({1, 2, 3, 4, 5, 6}, {2, 3}), SymbolicShape{2, "n"});
  const Value y = custom(row_sums(), {transpose(x * 2)}) + 1;
  EXPECT_TRUE(holds(evaluate(y), {3}, {11, 15, 19}));
  feeds[x] = floats({1, 2}, {2, 1});
  EXPECT_TRUE(holds(evaluate(y), {1}, {7}));
}

TEST_F(Extensions, ACustomOperatorsFaultsNameIt) {
  EXPECT_FAILS(evaluate(custom(row_sums(), {input(longs({1, 2}, {1, 2}))})), invalid_argument,
               "row sums", "is i64", "as f32");
  CustomOperator op = row_sums();
  op.rank = 2;
  EXPECT_FAILS(custom(op, {input(noise({2, 2}))}), invalid_argument, "row sums", "rank 2");
  op.compute = {};
  EXPECT_FAILS(custom(op, {input(noise({2, 2}))}), invalid_argument, "compute");
}

TEST_F(Extensions, ACustomOperatorsOwnExceptionArrivesAsItWasThrown) {
  CustomOperator op = row_sums();
  op.compute = [](const CustomTile&) { throw std::out_of_range("mine"); };
  EXPECT_THROW(evaluate(custom(op, {input(noise({2, 2}))})), std::out_of_range);
}

TEST_F(Extensions, ACancelledRunStartsNoFurtherTile) {
  const test::Gate gate;
  const test::Journal tiles;
  CustomOperator op = row_sums();
  op.compute = [=](const CustomTile&) { tiles.note(0), gate.pass(); };
  const Value y = custom(op, {input(noise({50, 2}))});
  const hr::Run run = graph.run_async(Context("cpu", {.threads = 1}).create_stream(), feeds, {y});
  gate.await_arrivals();
  run.cancel();
  gate.open();
  EXPECT_FAILS(run.get(), cancelled);
  EXPECT_EQ(tiles.entries().size(), 1);
}

TEST_F(Extensions, ARunsHandlersStayOffTheWorkerThatComputedIt) {
  std::thread::id worker, scheduled, completed;
  CustomOperator op = row_sums();
  op.compute = [&](const CustomTile&) { worker = std::this_thread::get_id(); };
  const auto noting = [](std::thread::id& id) {
    return [&id](const Results&, const Status&) { id = std::this_thread::get_id(); };
  };
  const Value y = custom(op, {input(noise({1, 2}))});
  graph
      .run_async(Context("cpu", {.cores = {platform::allowed_cores().front()}}).create_stream(),
                 feeds, {y}, {},
                 {.on_scheduled = noting(scheduled), .on_completed = noting(completed)})
      .get();
  EXPECT_NE(scheduled, worker);
  EXPECT_NE(completed, worker);
}

TEST_F(Extensions, AGraphPlansEachOfItsLatestSetsOfTargetsOnce) {
  int plans = 0;
  const CustomOperator op{.name = "counted",
                          .shape = [&](const std::vector<Shape>& in) { return ++plans, in[0]; },
                          .compute = [](const CustomTile& tile) { tile.output<float>()[0] = 0; }};
  const Value x = input(floats({1}), {{"n"}}), y = custom(op, {x});
  const auto plans_after = [&](const Value& target) { return graph.run(feeds, {target}), plans; };
  const int first = plans_after(y);
  EXPECT_EQ(plans_after(y), first);
  for (int other = 0; other < 16; ++other) plans_after(x + other);
  EXPECT_GT(plans_after(y), first);
}

TEST_F(Extensions, RandomNumbersWithNoSeedAreNewInEachRun) {
  const Value y =
      onnx_node(graph, "RandomUniform", {}, {{"shape", std::vector<std::int64_t>{4}}})[0];
  const Executable model = graph.compile(context, {y});
  std::set<std::vector<double>> seen;
  // Many, since a run may end and drop its seed while it is still being submitted.
  for (int count = 0; count < 300; ++count) seen.insert(numbers(model.run_async({}).get().at(y)));
  EXPECT_EQ(seen.size(), 300);
}

TEST_F(Extensions, AnyOnnxOperatorCanBeBuilt) {
  const Value x = input(floats({1, 3}, {1, 1, 2}), SymbolicShape{1, 1, "n"});
  const Value sizes = graph.constant(longs({1, 1, 3}));
  const OnnxAttributes linear{{"mode", "linear"},
                              {"coordinate_transformation_mode", "align_corners"}};
  EXPECT_TRUE(holds(evaluate(onnx_node(graph, "Resize", {x, {}, {}, sizes}, linear)[0]), {1, 1, 3},
                    {1, 2, 3}));
  const std::vector<Value> pooled =
      onnx_node(graph, "MaxPool", {x}, {{"kernel_shape", Axes{2}}}, {.outputs = 2});
  EXPECT_TRUE(holds(evaluate(pooled[1]), {1, 1, 1}, {1}));
  EXPECT_TRUE(
      holds(evaluate(onnx_node(graph, "ConstantOfShape", {sizes}, {{"value", longs({4})}})[0]),
            {1, 1, 3}, {4, 4, 4}));
  EXPECT_TRUE(
      holds(evaluate(onnx_node(graph, "LeakyRelu", {-x}, {{"alpha", 2}})[0]), {1, 1, 2}, {-2, -6}));

  EXPECT_FAILS(onnx_node(graph, "Frobnicate", {x}), unsupported, "Frobnicate");
  EXPECT_FAILS(onnx_node(graph, "Relu", {x}, {{"alpha", 1.0}}), invalid_argument, "Relu",
               "no attribute alpha");
  EXPECT_FAILS(onnx_node(graph, "Softmax", {x}, {{"axis", "last"}}), invalid_argument,
               "axis must be an integer");
  EXPECT_FAILS(onnx_node(graph, "Resize", {x}, {{"mode", "smooth"}}), invalid_argument, "smooth",
               "\"cubic\"");
}

}  // namespace
}  // namespace headrace::test
