// What must not hold up urgent work.

#include <array>
#include <set>
#include <thread>

#include "graph/graph_fixture.hpp"
#include "headrace/control_flow.hpp"
#include "headrace/custom_operator.hpp"
#include "support/gate.hpp"
#include "support/system.hpp"

namespace headrace::test {
namespace {

using ::testing::ElementsAre;

class Urgency : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!on_cpu()) GTEST_SKIP() << "a GPU's driver decides what goes first";
  }
  void TearDown() override { gate.signal(1); }

  RunDescriptor gated() const { return RunDescriptor().wait_for(gate, 1); }
  Tensor filled(float value) const {
    const Tensor tensor = Tensor::empty(urgent, DType::f32, {2});
    std::ranges::fill(tensor.span<float>(), value);
    return tensor;
  }
  /// Copies its input, and calls the two functions when it is planned and when it is computed.
  static Value watched(const Value& input, const std::function<void()>& planned,
                       const std::function<void()>& computed) {
    const auto shape = [=](const std::vector<Shape>& in) {
      planned();
      return in[0];
    };
    const auto compute = [=](const CustomTile& tile) {
      computed();
      std::ranges::copy(tile.input<float>(0), tile.output<float>().begin());
    };
    return custom({.name = "watched", .shape = shape, .compute = compute}, {input});
  }

  Context context{"cpu", {.threads = 1}};
  Stream urgent = context.create_stream({.priority = -1});
  Signal gate;
  Graph graph;
  Value x = graph.placeholder("x", DType::f32, {"n"});
  Value y = x * 2;
  Executable model = graph.compile(context, {y});
};

TEST_F(Urgency, ARunWithNoStreamDoesNotHoldUpUrgentWorkOnOtherBytes) {
  const Tensor feed = filled(1), other = filled(0);
  const hr::Run bulk = model.run_async({{x, feed}}, gated());
  urgent.fill(other.buffer(), 3.0F);
  urgent.enqueue([] {}, {.reads = {feed.buffer()}});
  const hr::Run run = model.run_async(urgent, {{x, feed}});
  urgent.record();
  ASSERT_TRUE(urgent.synchronize_for(test::patience));
  EXPECT_TRUE(holds(run.get().at(y), {2}, {2, 2}));
  EXPECT_FALSE(bulk.ready());
  EXPECT_FALSE(context.default_stream().finished());

  const Stream elsewhere = default_context().create_stream({.priority = -1});
  const hr::Run of_graph = graph.run_async({{x, feed}}, {y}, {}, gated());
  EXPECT_TRUE(graph.run_async(elsewhere, {{x, feed}}, {y}).wait_for(test::patience));
}

// Urgent work that never ends lets it go on only after the limit, so that is the least it can take.
TEST_F(Urgency, CompilingPlanningAndFreeingStandBackForUrgentWork) {
  using namespace std::chrono_literals;
  const auto stands_back = [](const std::function<void()>& work) {
    std::this_thread::sleep_for(1ms);  // The last one's turn ends.
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::steady_clock::now() - start >= 10ms;
  };
  const test::Gate held;
  const Stream on_all_cores = Context("cpu").create_stream({.priority = -1});
  on_all_cores.launch(Kernel("held", {.cpu = [held](auto&) { held.pass(); }}), {});
  held.await_arrivals();
  std::optional<Executable> other;
  EXPECT_TRUE(stands_back([&] { other = graph.compile(context, {y + 1}); }));
  EXPECT_TRUE(stands_back([&] { other->prepare({{x, {2}}}); }));
  EXPECT_TRUE(stands_back([&] { other.reset(); }));
  held.open();
  on_all_cores.synchronize();
}

TEST_F(Urgency, ARunWithNoStreamStillComesBeforeUrgentWorkOnItsBytes) {
  const auto comes_later = [&](const std::function<void(const Stream&)>& submit) {
    const Stream stream = context.create_stream({.priority = -1});
    submit(stream);
    return context.describe_stalls().find('"' + stream.name() + "\" is blocked") !=
           std::string::npos;
  };
  const Tensor feed = filled(1), result = filled(0);
  const hr::Run bulk = model.run_async_into({{x, feed}}, {{y, result}}, gated());
  const hr::Run unrelated = model.run_async({{x, filled(5)}}, RunDescriptor().wait_for(gate, 2));
  Future<std::vector<float>> read;
  EXPECT_TRUE(
      comes_later([&](const Stream& stream) { read = stream.download<float>(result.buffer()); }));
  // The same bytes, through another wrapping.
  const Buffer alias = context.wrap_memory(feed.span<float>().data() + 1, sizeof(float));
  EXPECT_TRUE(comes_later([&](const Stream& stream) { stream.fill(alias, 9.0F); }));
  EXPECT_TRUE(comes_later([&](const Stream& stream) { stream.enqueue([] {}); }));
  gate.signal(1);
  EXPECT_THAT(read.get(), ElementsAre(2, 2));
  EXPECT_FALSE(unrelated.ready());
  gate.signal(2);
  context.synchronize();
}

TEST_F(Urgency, TheLegacyStreamItselfKeepsCudasMeaning) {
  const Feeds feeds{{x, filled(1)}};
  const Stream normal = context.create_stream({.name = "normal"});
  const hr::Run streamless = model.run_async(feeds, gated());
  const hr::Run equal = model.run_async(normal, feeds);
  const hr::Run named = model.run_async(context.legacy_stream(), feeds);
  const hr::Run behind = model.run_async(urgent, feeds);
  EXPECT_THAT(context.describe_stalls(),
              ::testing::AllOf(::testing::HasSubstr("\"normal\" is blocked"),
                               ::testing::HasSubstr('"' + urgent.name() + "\" is blocked")));
  gate.signal(1);
  behind.get();
  EXPECT_TRUE(named.ready());
}

TEST_F(Urgency, PlanningPartOfTheWayThroughARunHoldsNoWorker) {
  const test::Gate planning;
  const Value places = reshape(cast(non_zero(x), DType::f32), {-1});
  const Value late = watched(places, planning, [] {});
  const hr::Run bulk = graph.run_async(context.create_stream(), {{x, floats({0, 7})}}, {late});
  planning.await_arrivals();
  EXPECT_TRUE(model.run_async(urgent, {{x, floats({1})}}).wait_for(test::patience / 2));
  planning.open();
  EXPECT_TRUE(holds(bulk.get().at(late), {1}, {1}));
}

TEST_F(Urgency, BranchesAndLoopsArePlannedOffTheWorkers) {
  using Values = std::vector<Value>;
  // The threads go by their names, since any worker of the pool may take the run.
  std::set<std::string> planners, workers;
  const auto seen = [&](const Value& value) {
    return watched(
        value, [&] { planners.insert(thread_name()); }, [&] { workers.insert(thread_name()); });
  };
  // Each step has a longer state. With no step, only the shape of what is collected is planned.
  const Value steps = cast(sum(x), DType::i64);
  const LoopResults grown = loop(steps, {x}, [&](const Value&, const Values& states) {
    return LoopStep{{seen(concat({states[0], x}, 0))}, {seen(x)}};
  });
  const Value chosen = if_else(
      greater(steps, 0), [&] { return Values{seen(grown.states[0])}; },
      [&] { return Values{seen(-x)}; })[0];
  const Executable staged = graph.compile(context, {chosen, grown.collected[0]});
  for (const float count : {0.0F, 3.0F}) {
    planners.clear();
    const Results results = staged.run(urgent, {{x, floats({count})}});
    EXPECT_EQ(results.at(grown.collected[0]).shape(), Shape({static_cast<int>(count), 1}));
    EXPECT_FALSE(planners.empty());
    ASSERT_EQ(workers.size(), 1);
    EXPECT_FALSE(planners.contains(*workers.begin()));
  }
}

TEST_F(Urgency, OneThreadsPlanningHoldsUpNoOtherSubmitter) {
  const test::Gate planning;
  std::atomic<bool> is_slow = false;
  const Value seen = watched(x, [&] { is_slow ? planning.pass() : void(); }, [] {});
  const Executable slow = graph.compile(context, {seen});
  slow.prepare({{x, {1}}});
  is_slow = true;
  const std::jthread other([&] { slow.prepare({{x, {2}}}); });
  planning.await_arrivals();
  EXPECT_TRUE(holds(slow.run(urgent, {{x, floats({4})}}).at(seen), {1}, {4}));
  planning.open();
}

TEST_F(Urgency, ResumableTilesPassBetweenWorkers) {
  constexpr std::int64_t rows = 5, length = 1 << 18;
  const Value totals = sum(softmax(expand(x, {rows, length})), {1});
  const Stream stream = Context("cpu").create_stream();
  EXPECT_TRUE(agrees(graph.run(stream, {{x, floats({3})}}, {totals}).at(totals),
                     floats(std::vector<float>(rows, 1))));
}

TEST_F(Urgency, CompilingStandsBackWhileAnUrgentRunNeedsTheCores) {
  if (!sleep_count()) GTEST_SKIP() << "this system does not count a thread's sleeps";
  const auto sleeps_while_compiling = [&] {
    Graph other;
    const Value product =
        matmul(other.placeholder("x", DType::f32, {1, 64}), other.constant(noise({64, 64})));
    const long long before = *sleep_count();
    other.compile(context, {product});
    return *sleep_count() - before;
  };
  const test::Gate computing;
  const Context whole("cpu");
  const hr::Run run = graph.run_async(whole.create_stream({.priority = -1}), {{x, floats({1})}},
                                      {watched(x, [] {}, computing)});
  computing.await_arrivals();
  EXPECT_GT(sleeps_while_compiling(), 0);
  computing.open();
  run.get();
}

}  // namespace
}  // namespace headrace::test
