// A blocking run that is over sooner than a worker could wake is computed by its caller.

#include <thread>

#include "graph/graph_fixture.hpp"
#include "headrace/custom_operator.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"

namespace headrace::test {
namespace {

class InlineRuns : public ::testing::Test {
 protected:
  Value calling(std::function<void()> function, std::size_t tiles = 1) {
    return custom({.name = "call",
                   .shape = [](const std::vector<Shape>&) { return Shape{1}; },
                   .compute = [function = std::move(function)](const CustomTile&) { function(); },
                   .tiles = [tiles](const std::vector<Shape>&) { return tiles; }},
                  {x});
  }

  Context context{"cpu"};
  Stream stream = context.create_stream({.non_blocking = true});
  Graph graph;
  Value x = graph.placeholder("x", DType::f32, {2});
  Feeds feeds{{x, floats({1, 2})}};
};

TEST_F(InlineRuns, NeedNoWorker) {
  const test::Gate gate;
  const int workers = context.properties().compute_units;
  const Stream other = context.create_stream({.non_blocking = true});
  const headrace::Run busy = graph.run_async(other, feeds, {calling(gate, workers)});
  gate.await_arrivals(workers);

  const Value y = x * 2;
  EXPECT_TRUE(holds(graph.run(stream, feeds, {y}).at(y), {2}, {2, 4}));
  EXPECT_TRUE(graph.run_async(stream, feeds, {y}, {}, {.caller_waits = true}).ready());
  const headrace::Run queued = graph.run_async(stream, feeds, {y});
  EXPECT_FALSE(queued.ready()) << "submitting computes nothing";
  gate.open();
  busy.get();
  queued.get();
}

TEST_F(InlineRuns, NeverHoldTheUsersKernels) {
  std::thread::id thread = std::this_thread::get_id();
  graph.run(stream, feeds, {calling([&] { thread = std::this_thread::get_id(); })});
  EXPECT_NE(thread, std::this_thread::get_id());
}

TEST_F(InlineRuns, FailAndKeepTheirOrderLikeAnyOther) {
  const Value index = graph.placeholder("index", DType::i64, {1}), picked = gather(x, index);
  feeds[index] = longs({7});
  EXPECT_FAILS(graph.run(stream, feeds, {picked}), invalid_argument, "7");

  const Tensor late = Tensor::empty(stream, DType::i64, {1});
  stream.enqueue([] { std::this_thread::yield(); });
  stream.fill(late.buffer(), std::int64_t{1});
  feeds[index] = late;
  EXPECT_TRUE(holds(graph.run(stream, feeds, {picked}).at(picked), {1}, {2}));
}

}  // namespace
}  // namespace headrace::test
