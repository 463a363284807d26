#include <thread>

#include "graph/run_fixture.hpp"

namespace headrace::test {
namespace {

using Variables = Runs;

TEST_F(Variables, AreReadAsAtTheStartAndAssignedTogetherOnlyIfTargeted) {
  const Value v = graph.variable("v", floats({10, 20}));
  const std::vector swap{graph.assign(w, v), graph.assign(v, w)};
  graph.run(stream, {}, {w + v});
  EXPECT_TRUE(holds(graph.run(stream, {}, {w}, swap).at(w), {2}, {1, 2}));
  EXPECT_TRUE(holds(graph.read_variable(w), {2}, {10, 20}));
  EXPECT_TRUE(holds(graph.read_variable(v), {2}, {1, 2}));
}

TEST_F(Variables, KeepTheirValueWhenARunFailsOrIsCancelled) {
  const Node grow = graph.assign(w, w + 1);
  const hr::Run failing =
      graph.run_async(stream, {{x, floats({1})}, {index, longs({5})}}, {picked}, {grow});
  const hr::Run cancelled = graph.run_async(stream, {}, {}, {grow}, gated());
  const hr::Run later = graph.run_async(other, {}, {w});
  cancelled.cancel();
  EXPECT_TRUE(holds(later.get().at(w), {2}, {1, 2}));
  EXPECT_FALSE(failing.status().ok());
}

TEST_F(Variables, OrderAssigningRunsAsSubmittedAndLetReadersOverlap) {
  const hr::Run first_reader = graph.run_async(stream, {}, {w}, {}, gated());
  EXPECT_TRUE(graph.run_async(other, {}, {w}).wait_for(patience));
  const hr::Run writer = graph.run_async(other, {}, {}, {graph.assign(w, w * 10)});
  const hr::Run last_reader =
      graph.run_async(context.create_stream({.non_blocking = true}), {}, {w});
  EXPECT_FALSE(writer.wait_for(std::chrono::milliseconds(20)));
  gate.signal(1);
  EXPECT_TRUE(holds(first_reader.get().at(w), {2}, {1, 2}));
  EXPECT_TRUE(holds(last_reader.get().at(w), {2}, {10, 20}));
}

TEST_F(Variables, LoseNoUpdateFromManyThreadsAndExecutables) {
  const Node grow = graph.assign(w, w + 1);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      const Executable step =
          graph.compile(Context(thread == 0 ? "cpu" : test_device()), {}, {grow});
      for (int run = 0; run < 250; ++run) step.run_async({});
    });
  }
  threads.clear();
  EXPECT_TRUE(holds(graph.read_variable(w), {2}, {1001, 1002}));
}

TEST_F(Variables, WrittenByTheHostChangeOnlyLaterRuns) {
  const hr::Run earlier = graph.run_async(stream, {}, {w}, {graph.assign(w, w * 3)}, gated());
  graph.write_variable(w, floats({7, 8}));
  gate.signal(1);
  EXPECT_TRUE(holds(earlier.get().at(w), {2}, {1, 2}));
  EXPECT_TRUE(holds(graph.read_variable(w), {2}, {7, 8}));
}

TEST_F(Variables, RefuseValuesThatDoNotFit) {
  EXPECT_TRUE(rejects("is f32 [2], but the tensor is f32 [1]",
                      [&] { graph.write_variable(w, floats({1})); }));
  EXPECT_TRUE(rejects(R"(assign "w": the variable is f32 [2], but the value is i64 [1])",
                      [&] { graph.assign(w, index); }));
  EXPECT_TRUE(rejects("but the value is f32 [3]",
                      [&] { graph.run_async(stream, feed({1, 2, 3}), {}, {graph.assign(w, x)}); }));
  EXPECT_TRUE(rejects("is not a variable", [&] { graph.assign(x, x); }));
  EXPECT_TRUE(rejects("two of the operations", [&] {
    graph.run_async(stream, {}, {}, {graph.assign(w, w), graph.assign(w, -w)});
  }));
}

}  // namespace
}  // namespace headrace::test
