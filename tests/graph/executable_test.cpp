#include "graph/run_fixture.hpp"

namespace headrace::test {
namespace {

using Executables = Runs;

TEST_F(Executables, RunTheNamedOutputs) {
  EXPECT_TRUE(rejects("no named outputs", [&] { graph.compile(context); }));
  graph.output("twice", doubled);
  graph.output("total", sum(x));
  const Executable executable = graph.compile(context);
  ASSERT_EQ(executable.inputs().size(), 1);
  EXPECT_EQ(executable.inputs()[0].name, "x");
  EXPECT_EQ(executable.outputs()[1].name, "total");

  const Tensor mine = floats({0, 0});
  const Results results = executable.run_async_into(stream, feed({1, 2}), {{"twice", mine}}).get();
  EXPECT_EQ(results.at(doubled), mine);
  EXPECT_TRUE(holds(mine, {2}, {2, 4}));
  EXPECT_TRUE(holds(results.at("total"), {}, {3}));
  EXPECT_TRUE(
      rejects("is not a target", [&] { executable.run_async_into(feed({1}), {{"x", mine}}); }));
}

TEST_F(Executables, TakeBracedOptionsOrBracedTargets) {
  graph.output("twice", doubled);
  for (const Executable& executable :
       {graph.compile(context, {}), graph.compile(context, {.optimize = false}),
        Graph(graph).compile(context, {.plan_cache_size = 4}), graph.compile(context, {doubled}),
        Graph(graph).compile(context, {doubled})}) {
    const hr::Run run = executable.run_async(feed({1}));
    EXPECT_TRUE(holds(run.get()["twice"], {1}, {2}));
  }
}

TEST_F(Executables, KeepABoundedCacheOfPlans) {
  const Executable executable = graph.compile(context, {doubled}, {}, {.plan_cache_size = 3});
  executable.prepare({{"x", {2}}});
  executable.run(feed({1, 2}));
  EXPECT_EQ(executable.cached_plans(), 1);
  for (std::size_t length = 1; length < 10; ++length) {
    EXPECT_TRUE(holds(executable.run(feed(std::vector<float>(length, 1))).at(doubled), {length},
                      std::vector<double>(length, 2)));
  }
  EXPECT_EQ(executable.cached_plans(), 3);
  EXPECT_TRUE(rejects(R"(input "x" needs a shape)", [&] { executable.prepare(); }));
}

TEST_F(Executables, RunSeveralShapesAtOnceEachInItsOwnArena) {
  const Value y = sum(softmax(expand(x, {64, 1}), 0) * x);
  const Executable executable = graph.compile(context, {y});
  std::vector<hr::Run> runs;
  for (std::size_t length = 1; length <= 64; ++length) {
    runs.push_back(executable.run_async(context.create_stream({.non_blocking = true}),
                                        feed(std::vector<float>(length * 50, 2)), gated()));
  }
  gate.signal(1);
  for (std::size_t run = 0; run < runs.size(); ++run) {
    EXPECT_TRUE(holds(runs[run].get().at(y), {}, {100.0 * static_cast<double>(run + 1)}, 1e-5));
  }
}

}  // namespace
}  // namespace headrace::test
