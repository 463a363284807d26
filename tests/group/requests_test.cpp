#include <thread>

#include "group/fixture.hpp"
#include "platform/cores.hpp"

namespace headrace::test {
namespace {

using namespace std::chrono_literals;

TEST(Group, SharesWorkBetweenTwoSetsOfCores) {
  const std::vector<int> cores = platform::allowed_cores();
  if (cores.size() < 2) GTEST_SKIP() << "two sets of cores need two cores";
  const std::vector contexts{Context("cpu", {.cores = {cores[0]}}),
                             Context("cpu", {.cores = {cores[1]}})};
  const DeviceGroup group(model(), contexts);
  EXPECT_EQ(group.contexts(), contexts);
  EXPECT_EQ(group.replicas().at(1).context(), contexts[1]);
  expect_shared_work(group);
  EXPECT_EQ(contexts[0].counters().launches + contexts[1].counters().launches,
            total(group, &Statistics::completed));
}

TEST(Group, RefusesNoContextsOneContextTwiceAndNoOutputs) {
  const Context context("cpu");
  EXPECT_FAILS(DeviceGroup(model(), {}, {.name = "eyes"}), invalid_argument, "\"eyes\"",
               "at least one");
  EXPECT_FAILS(DeviceGroup(model(), {context, Context("cpu"), context}), invalid_argument, "twice",
               "0 and 2");
  EXPECT_FAILS(DeviceGroup(Graph(), {context}), invalid_argument, "no named outputs");
}

TEST(Group, RefusesWrongFeedsAtTheCall) {
  const DeviceGroup group(model(), two_cpus());
  EXPECT_FAILS(group.run_async({}), invalid_argument, "\"x\" is not fed");
  EXPECT_FAILS(group.run_async({{"z", Tensor::scalar(1.0F)}}), invalid_argument,
               "\"z\" is not an input");
  EXPECT_FAILS(group.run_async({{"x", Tensor::zeros(DType::i32, {1, 3})}}), invalid_argument,
               "wrong type");
  EXPECT_FAILS(group.run_async({{"x", Tensor::zeros(DType::f32, {1, 4})}}), invalid_argument,
               "wrong shape");
  EXPECT_EQ(group.statistics().pending, 0);
}

TEST(Group, GoesRoundADeviceThatIsHeldUp) {
  const DeviceGroup group(model(), two_cpus());
  const Gate gate = hold(group, 0);
  const auto futures = submit(group, 20);
  for (int number = 1; number < 20; ++number) expect_answer(futures[number], number);
  EXPECT_FALSE(futures[0].ready());
  EXPECT_EQ(group.statistics().devices[0].running, 1);
  gate.open();
  expect_answer(futures[0], 0);
}

TEST(Group, RefusesRequestsPastItsLimitAndTellsWhenThereIsRoom) {
  const DeviceGroup group(model(), two_cpus(), {.max_pending = 5});
  EXPECT_TRUE(group.when_room().ready());
  const Gate first = hold(group, 0);
  const Gate second = hold(group, 1);
  const auto futures = submit(group, 5);
  EXPECT_FAILS(group.run_async(request(5)), unavailable, "is full", "5 unfinished");
  const Future<void> room = group.when_room();
  EXPECT_FALSE(room.ready());

  second.open();
  ASSERT_TRUE(room.wait_for(patience));
  expect_answer(group.run_async(request(5)), 5);
  first.open();
  expect_answers(futures);
  EXPECT_EQ(total(group, &Statistics::completed), 6);
}

TEST(Group, ServesManyThreads) {
  const DeviceGroup group(model(), two_cpus(), {.max_pending = 4});
  std::vector<std::jthread> clients(4);
  for (std::jthread& client : clients) {
    client = std::jthread([&] {
      for (int number = 0; number < 50; ++number) {
        expect_answer(group.run_async(request(number)), number);
        expect_answer(group.run_split_async(request(number, 5)), number, 5);
      }
    });
  }
  clients.clear();
  EXPECT_EQ(total(group, &Statistics::rows), 4 * 50 * 6);
}

TEST(Group, CancelsRequestsThatAreQueuedOrOnADevice) {
  const DeviceGroup group(model(), {Context("cpu")});
  const Gate gate = hold(group, 0);
  const auto futures = submit(group, 3);
  ASSERT_TRUE(eventually([&] { return stream_of(group, 0).pending() == 2; }));
  for (const int number : {1, 0}) {
    futures[number].cancel();
    EXPECT_FAILS(futures[number].get(), cancelled, "device group \"group\"");
  }
  gate.open();
  expect_answer(futures[2], 2);
  EXPECT_EQ(total(group, &Statistics::completed), 1);
}

TEST(Group, HonoursDeadlinesAndStopTokens) {
  const DeviceGroup group(model(), two_cpus());
  const auto now = std::chrono::steady_clock::now();
  std::stop_source source;
  expect_answer(group.run_async(request(1), {now + 1h, source.get_token()}), 1);
  EXPECT_FAILS(group.run(request(0), {.deadline = now}), timeout, "deadline");

  const Gate first = hold(group, 0);
  const Gate second = hold(group, 1);
  EXPECT_FAILS(group.run_split(request(0, 8), {.deadline = std::chrono::steady_clock::now() + 5ms}),
               timeout);
  const Future<Results> stopped = group.run_async(request(0), {.stop_token = source.get_token()});
  source.request_stop();
  EXPECT_FAILS(stopped.get(), cancelled);
  first.open();
  second.open();
  EXPECT_FAILS(group.run(request(0), {.stop_token = source.get_token()}), cancelled);
  EXPECT_EQ(total(group, &Statistics::completed), 1);
}

TEST(Group, DoesNotRetryARequestsOwnError) {
  Graph graph;
  const Value table = graph.constant(Tensor::from(std::vector<float>{10, 20}));
  graph.output("y", gather(table, graph.placeholder("i", DType::i32, {"batch"})));
  const DeviceGroup group(graph, two_cpus());
  EXPECT_FAILS(group.run({{"i", Tensor::from(std::vector{2})}}), invalid_argument, "index");
  EXPECT_EQ(total(group, &Statistics::failed), 1);
  EXPECT_FAILS(group.run_split({{"i", Tensor::from(std::vector{0, 1, 0, 9})}}), invalid_argument,
               "index");
  EXPECT_EQ(total(group, &Statistics::rerouted), 0);
  EXPECT_THAT(group.run_split({{"i", Tensor::from(std::vector{1, 0})}}).at("y").to_vector<float>(),
              ::testing::ElementsAre(20, 10));
}

TEST(Group, TurnsAwayFromADeviceWhereEveryRequestFails) {
  constexpr int rows = 1 << 17;
  const DeviceGroup group(model(), {Context("cpu", {.memory_limit = 1 << 20}), Context("cpu")});
  const Feeds too_large = request(0, rows);
  for (int number = 0; number < 3; ++number) EXPECT_FAILS(group.run(too_large), out_of_memory);
  for (int number = 0; number < 3; ++number) expect_answer(group.run_async(too_large), 0, rows);
  expect_answer(group.run_split_async(request(0, 2 * rows)), 0, 2 * rows);
}

TEST(Group, KeepsARequestOffTheDevicesUntilItsFeedsAreComputed) {
  // The rows that are picked depend on data, so not even the feed's shape is known at first.
  Graph source;
  const Value picks = reshape(non_zero(source.placeholder("mask", DType::i32, {3})), {-1});
  const Value rows = gather(source.constant(request(4, 3).at("x")), picks);
  const Stream stream = Context("cpu").create_stream();
  const Gate gate;
  stream.enqueue(gate);
  const Feeds mask{{"mask", Tensor::from(std::vector{1, 1, 0})}};
  const headrace::Run good = source.run_async(stream, mask, {rows});
  const headrace::Run bad = source.run_async(stream, mask, {rows});

  const DeviceGroup group(model(), two_cpus());
  const Future<Results> waiting = group.run_split_async({{"x", good.results().at(rows)}});
  const Future<Results> doomed = group.run_async({{"x", bad.results().at(rows)}});
  expect_answers(submit(group, 6));
  EXPECT_EQ(group.statistics().pending, 2);
  EXPECT_EQ(total(group, &Statistics::running), 0);
  bad.cancel();
  gate.open();
  expect_answer(waiting, 4, 2);
  EXPECT_FAILS(doomed.get(), cancelled, "the run of");
}

TEST(Group, ShowsTheRaceCheckerWhatTheSubmitterWaitedFor) {
  const Context context("cpu", {.check_races = true});
  const DeviceGroup group(model(), {context});
  const Stream stream = context.create_stream({.non_blocking = true});
  const Tensor x = Tensor::empty(stream, DType::f32, {1, 3});
  for (int number = 0; number < 3; ++number) {
    stream.upload(x.buffer(), elements(number, 1));
    stream.synchronize();
    expect_answer(group.run_async({{"x", x}}), number);
  }
  EXPECT_THAT(context.races(), ::testing::IsEmpty());
}

TEST(Group, SharesItsVariablesWithTheGraph) {
  Graph graph;
  const Value w = graph.variable("w", Tensor::scalar(5.0F));
  graph.output("y", graph.placeholder("x", DType::f32, {"batch", 3}) * w + 1.0F);
  const DeviceGroup group(graph, two_cpus());
  graph.write_variable(w, Tensor::scalar(2.0F));
  expect_shared_work(group);
}

TEST(Group, CompletesItsRequestsAfterItsLastHandleHasGone) {
  std::optional<DeviceGroup> group(std::in_place, model(), std::vector{Context("cpu")});
  const Context context = group->contexts()[0];
  const Gate gate = hold(*group, 0);
  const auto futures = submit(*group, 5);
  group.reset();
  gate.open();
  expect_answers(futures);
  EXPECT_TRUE(eventually([&] { return context.streams().empty(); }));
}

TEST(Group, HandsTheWorkOfAContextThatIsShutDownToTheOthers) {
  const DeviceGroup group(model(), two_cpus());
  const Gate gate = hold(group, 1);
  const Future<Results> batch = group.run_split_async(request(3, 10));
  ASSERT_TRUE(eventually([&] { return stream_of(group, 1).pending() == 2; }));
  group.contexts()[1].shutdown(ShutdownMode::cancel);
  gate.open();
  expect_answer(batch, 3, 10);
  expect_answers(submit(group, 5));
  const DeviceGroupStatistics statistics = group.statistics();
  EXPECT_EQ(statistics.devices[0].rows, 15);
  EXPECT_FALSE(statistics.devices[0].lost);
  EXPECT_EQ(statistics.devices[1].rerouted, 1);
  EXPECT_TRUE(statistics.devices[1].lost);
}

TEST(Group, FailsItsRequestsWhenNoDeviceIsLeft) {
  const DeviceGroup group(model(), two_cpus(), {.max_pending = 6});
  const std::vector gates{hold(group, 0), hold(group, 1)};
  const auto futures = submit(group, 6);
  const Future<void> room = group.when_room();
  for (const Context& context : group.contexts()) context.shutdown(ShutdownMode::cancel);
  for (const Gate& gate : gates) gate.open();
  for (const Future<Results>& future : futures)
    EXPECT_FAILS(future.get(), device_lost, "no device left", "shut down");
  EXPECT_TRUE(room.wait_for(patience));
  EXPECT_FAILS(group.run_async(request(0)), device_lost, "no device left");
}

}  // namespace
}  // namespace headrace::test
