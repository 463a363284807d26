#include <thread>

#include "graph/run_fixture.hpp"

namespace headrace::test {
namespace {

using ::testing::ElementsAre;

TEST(Example, RunsWithFeedsTargetsOperationsAndADescriptor) {
  const hr::Context context(test_device());
  const hr::Stream stream = context.create_stream();
  const hr::Signal ready;
  hr::Graph graph;
  hr::Value x = graph.placeholder("x", hr::DType::f32, {"batch", 2});
  hr::Value w = graph.variable("w", hr::Tensor::from(std::vector<float>{1, 0, 0, 1}, {2, 2}));
  hr::Value y = hr::relu(hr::matmul(x, w) + 1.0F);
  hr::Node decay = graph.assign(w, w * 0.5F);

  hr::RunDescriptor descriptor;
  descriptor.on_completed = [](const hr::Results&, const hr::Status&) {};
  descriptor.wait_for(ready, 1);
  descriptor.signal(ready, 2);

  hr::Feeds feeds{{x, hr::Tensor::from(std::vector<float>{3, 4}, {1, 2})}};
  hr::Run run = graph.run_async(stream, feeds, {y}, {decay}, descriptor);
  EXPECT_FALSE(run.ready());
  ready.signal(1);
  EXPECT_THAT(run.get().at(y).to_vector<float>(), ElementsAre(4, 5));
  EXPECT_EQ(ready.value(), 2);

  hr::Results mine{{y, hr::Tensor::empty(stream, hr::DType::f32, {1, 2})}};
  graph.run_async_into(stream, feeds, mine, {decay}).get();
  EXPECT_THAT(mine.at(y).to_vector<float>(), ElementsAre(2.5, 3));
}

TEST_F(Runs, TakeFeedsAndGiveResultsByNameOnTheDefaultStream) {
  EXPECT_TRUE(holds(graph.run({{"x", floats({1, 2})}}, {doubled}).at("doubled"), {2}, {2, 4}));
  const Results into{{"doubled", floats({0})}};
  graph.run_async_into(feed({4}), into).get();
  EXPECT_TRUE(holds(into.at(doubled), {1}, {8}));
  EXPECT_TRUE(fails(ErrorCode::not_found, R"(there are: "doubled")", [&] { into.at("tripled"); }));
}

TEST_F(Runs, WithNoStreamWaitInTheDefaultStreamOfTheDefaultContext) {
  default_context().default_stream().wait(gate, 1);
  const hr::Run run = graph.run_async(feed({1}), {doubled});
  const Tensor& result = run.results().at(doubled);
  EXPECT_FALSE(result.wait_for(std::chrono::milliseconds(5)));
  gate.signal(1);
  EXPECT_TRUE(result.wait_for(patience));
}

TEST_F(Runs, BlockWhenAskedToWaitUntilCompleted) {
  EXPECT_TRUE(
      graph.run_async(stream, feed({1}), {doubled}, {}, {.wait_until_completed = true}).ready());
  EXPECT_TRUE(stream.finished());
}

TEST_F(Runs, RefuseWrongFeedsAtTheCallAndQueueNothing) {
  const Value pair = graph.placeholder("pair", DType::f32, {"n"});
  stream.wait(gate, 1);
  const std::size_t pending = stream.pending();
  const auto submit = [&](const Feeds& feeds) {
    return [=, this] { graph.run_async(stream, feeds, {x + pair}); };
  };
  const Tensor one = floats({1});
  EXPECT_TRUE(rejects(R"(input "pair" is not fed: expected f32 [n])", submit({{x, one}})));
  EXPECT_TRUE(
      rejects(R"("z" is not an input of this graph, whose inputs are: "x", "index", "pair")",
              submit({{"z", one}})));
  EXPECT_TRUE(rejects(R"("w" is not an input)", submit({{w, one}})));
  EXPECT_TRUE(rejects("wrong type: expected f32, got i64", submit({{x, longs({1})}, {pair, one}})));
  EXPECT_TRUE(rejects("wrong shape: expected [n], got [1,1]",
                      submit({{x, floats({1}, {1, 1})}, {pair, one}})));
  EXPECT_TRUE(rejects(R"(but n is 1 in input "x")", submit({{x, one}, {pair, floats({1, 2})}})));
  EXPECT_TRUE(rejects("fed twice", submit({{x, one}, {"x", one}})));
  EXPECT_EQ(stream.pending(), pending);
}

TEST_F(Runs, ComputeOnlyWhatTheTargetsNeed) {
  const Feeds with_bad_index{{x, floats({1})}, {index, longs({9})}};
  EXPECT_TRUE(holds(graph.run(stream, with_bad_index, {doubled}).at(doubled), {1}, {2}));
}

TEST_F(Runs, ReadFeedsInStreamOrderAndKeepThemAlive) {
  hr::Run run;
  {
    const Tensor tensor = Tensor::empty(stream, DType::f32, {2});
    stream.wait(gate, 1);
    stream.fill(tensor.buffer(), 21.0F);
    run = graph.run_async(stream, {{x, tensor}}, {doubled});
  }
  gate.signal(1);
  EXPECT_TRUE(holds(run.get().at(doubled), {2}, {42, 42}));
}

TEST_F(Runs, ChainAcrossStreamsAndContextsWithNoHostWait) {
  hr::Run run = graph.run_async(stream, feed({1}), {doubled}, {}, gated());
  const Stream elsewhere = Context("cpu").create_stream();
  for (const Stream& next : {other, elsewhere, stream}) {
    run = graph.run_async(next, {{x, run.results().at(doubled)}}, {doubled});
  }
  EXPECT_EQ(run.results().at(doubled).shape(), Shape{1});
  EXPECT_FALSE(run.results().at(doubled).ready());
  gate.signal(1);
  EXPECT_TRUE(holds(run.results().at(doubled), {1}, {16}));
}

TEST_F(Runs, ChainThroughAShapeThatDependsOnData) {
  const Value kept = gather(x, reshape(non_zero(x), {-1}));
  const Value of_three = x + graph.constant(floats({1, 2, 3}));
  const Tensor pending =
      graph.run_async(stream, feed({0, 3, 4}), {kept}, {}, gated()).results().at(kept);
  const hr::Run fitting = graph.run_async(other, {{x, pending}}, {doubled});
  const hr::Run unfitting = graph.run_async(other, {{x, pending}}, {of_three});
  gate.signal(1);
  EXPECT_TRUE(holds(fitting.results().at(doubled), {2}, {6, 8}));
  EXPECT_TRUE(rejects("do not broadcast: [2] and [3]", [&] { unfitting.get(); }));
  EXPECT_TRUE(rejects("do not broadcast", [&] { unfitting.results().at(of_three).shape(); }));
}

TEST_F(Runs, GiveResultsThatAliasNothing) {
  const Value constant = graph.constant(floats({5}));
  const Feeds feeds = feed({1});
  const std::vector targets{constant, w, x, doubled};
  const Results first = graph.run(stream, feeds, targets);
  const Results second = graph.run(stream, feeds, targets);
  for (const auto& [key, tensor] : second) stream.fill(tensor.buffer(), -1.0F);
  stream.synchronize();
  for (const Results& results : {first, graph.run(stream, feeds, targets)}) {
    std::vector<double> values;
    for (const auto& [key, tensor] : results) values.push_back(numbers(tensor)[0]);
    EXPECT_THAT(values, ElementsAre(5, 1, 1, 2));
  }
}

TEST_F(Runs, IntoATensorWaitForItsEarlierReaders) {
  const Tensor shared = floats({1});
  const hr::Run reader = graph.run_async(stream, {{x, shared}}, {doubled}, {}, gated());
  const hr::Run writer = graph.run_async_into(other, feed({50}), {{doubled, shared}});
  EXPECT_FALSE(writer.wait_for(std::chrono::milliseconds(20)));
  gate.signal(1);
  EXPECT_TRUE(holds(reader.get().at(doubled), {1}, {2}));
  EXPECT_TRUE(holds(shared, {1}, {100}));
}

TEST_F(Runs, MayWriteIntoTheirOwnFeed) {
  const Tensor tensor = floats({1, 2, 3});
  const Value reversed = slice(x, 0, -1, -4, -1);
  graph.run_async_into(stream, {{x, tensor}}, {{reversed, tensor}});
  EXPECT_TRUE(holds(tensor, {3}, {3, 2, 1}));
}

TEST_F(Runs, RefuseResultTensorsThatDoNotFit) {
  const auto into = [&](const Results& results) {
    return [=, this] { graph.run_async_into(stream, feed({1, 0}), results).get(); };
  };
  const Tensor two = floats({0, 0});
  EXPECT_TRUE(rejects("wrong shape: expected [2], got [1]", into({{doubled, floats({0})}})));
  EXPECT_TRUE(rejects("wrong type: expected f32, got i64", into({{doubled, longs({0, 0})}})));
  EXPECT_TRUE(rejects("overlaps", into({{doubled, two}, {x + 1, two}})));
  EXPECT_TRUE(
      rejects("wrong shape: expected [1,1], got [2]", into({{non_zero(x), longs({0, 0})}})));
}

TEST_F(Runs, CallTheirHandlersOnceAndInOrderBeforeTheFutureIsReady) {
  std::vector<std::string> calls;
  RunDescriptor descriptor;
  descriptor.on_scheduled = [&](const Results&, const Status& status) {
    calls.push_back("scheduled " + std::string(to_string(status.code())));
  };
  descriptor.on_completed = [&](const Results& results, const Status& status) {
    // A handler may block on more work, which it could not on a lone compute worker.
    calls.push_back(
        status.ok() ? std::to_string(numbers(
                          graph.run(stream, {{x, results.at(picked)}}, {doubled}).at(doubled))[0])
                    : "failed");
  };
  graph.run_async(stream, {{x, floats({4})}, {index, longs({0})}}, {picked}, {}, descriptor).wait();
  graph.run_async(stream, {{x, floats({4})}, {index, longs({1})}}, {picked}, {}, descriptor).wait();
  const hr::Run never =
      graph.run_async(stream, feed({4}), {doubled}, {}, descriptor.wait_for(gate, 1));
  never.cancel();
  never.wait();
  EXPECT_THAT(calls, ElementsAre("scheduled ok", "8.000000", "scheduled ok", "failed",
                                 "scheduled cancelled", "failed"));
}

TEST_F(Runs, PassOnWhatAHandlerThrows) {
  const RunDescriptor descriptor{
      .on_completed = [](const Results&, const Status&) { throw std::out_of_range("mine"); }};
  EXPECT_THROW(graph.run(stream, feed({1}), {doubled}, {}, descriptor), std::out_of_range);
}

TEST_F(Runs, AreFuturesWithContinuations) {
  const hr::Run run = graph.run_async(stream, feed({3}), {doubled});
  EXPECT_EQ(run.then([&](const Results& results) { return numbers(results.at(doubled))[0]; }).get(),
            6);
}

TEST_F(Runs, ThatFailLeaveTheStreamUsableAndFailThoseWhoDependOnThem) {
  const Signal done;
  const hr::Run failing = graph.run_async(stream, {{x, floats({1})}, {index, longs({5})}}, {picked},
                                          {}, RunDescriptor().signal(done, 1));
  const hr::Run reader = graph.run_async(other, {{x, failing.results().at(picked)}}, {doubled});
  const hr::Run waiter =
      graph.run_async(other, feed({1}), {doubled}, {}, RunDescriptor().wait_for(done, 1));
  for (const hr::Run& run : {failing, reader, waiter})
    EXPECT_TRUE(rejects("gather", [&] { run.get(); }));
  EXPECT_TRUE(rejects("gather", [&] { failing.results().at(picked).to_vector<float>(); }));
  EXPECT_EQ(done.value(), 1);
  for (const Stream& each : {stream, other}) {
    EXPECT_TRUE(holds(graph.run(each, feed({1}), {doubled}).at(doubled), {1}, {2}));
    EXPECT_TRUE(each.status().ok());
  }
}

TEST_F(Runs, ThatFailAlsoFailStreamWorkThatReadsTheirResults) {
  const hr::Run failing =
      graph.run_async(stream, {{x, floats({1})}, {index, longs({5})}}, {picked});
  const Future<std::vector<float>> read =
      stream.download<float>(failing.results().at(picked).buffer());
  EXPECT_TRUE(rejects("gather", [&] { read.get(); }));
}

TEST_F(Runs, LeaveTheirFailureInATensorOnlyUntilItIsWrittenOrCleared) {
  const Tensor tensor = floats({3});
  const auto fail_into_tensor = [&] {
    graph.run_async_into(stream, {{x, floats({1})}, {index, longs({5})}}, {{picked, tensor}})
        .wait();
    EXPECT_TRUE(rejects("gather", [&] { tensor.wait(); }));
    EXPECT_TRUE(rejects("gather", [&] { graph.run(other, {{x, tensor}}, {doubled}); }));
  };
  fail_into_tensor();
  stream.upload(tensor.buffer(), std::vector{4.0F});
  EXPECT_TRUE(holds(graph.run(stream, {{x, tensor}}, {doubled}).at(doubled), {1}, {8}));
  fail_into_tensor();
  tensor.clear_error();
  tensor.span<float>()[0] = 5;
  EXPECT_TRUE(holds(graph.run(stream, {{x, tensor}}, {doubled}).at(doubled), {1}, {10}));
}

TEST_F(Runs, FailOnAFailedStream) {
  stream.enqueue([] { throw std::out_of_range("earlier"); });
  EXPECT_THROW(graph.run(stream, feed({1}), {doubled}), std::out_of_range);
  stream.clear_error();
  EXPECT_NO_THROW(graph.run(stream, feed({1}), {doubled}));
}

TEST_F(Runs, RefuseToBeAwaitedFromEarlierWorkOfTheirOwnStream) {
  stream.enqueue([&] { graph.run(stream, feed({1}), {doubled}); });
  EXPECT_TRUE(fails(ErrorCode::deadlock, "", [&] { stream.synchronize_for(patience); }));
}

TEST_F(Runs, CancelledWhileWaitingStopHoldingUpTheirStream) {
  const Signal done;
  const hr::Run run = graph.run_async(stream, feed({1}), {doubled}, {}, gated().signal(done, 1));
  run.cancel();
  EXPECT_TRUE(
      fails(ErrorCode::cancelled, R"(the run of "doubled" was cancelled)", [&] { run.get(); }));
  EXPECT_TRUE(stream.synchronize_for(patience));
  EXPECT_EQ(done.value(), 1);
}

TEST_F(Runs, CancelledBehindOtherWorkReportAtOnce) {
  stream.wait(gate, 1);
  std::stop_source source;
  const hr::Run run =
      graph.run_async(stream, feed({1}), {doubled}, {}, {.stop_token = source.get_token()});
  source.request_stop();
  ASSERT_TRUE(run.wait_for(patience));
  EXPECT_EQ(run.status().code(), ErrorCode::cancelled);
  EXPECT_TRUE(fails(ErrorCode::cancelled, "", [&] {
    graph.run(other, feed({1}), {doubled}, {}, {.stop_token = source.get_token()});
  }));
}

TEST_F(Runs, CancelledWhileRunningStopEarlyAndFreeTheirMemory) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU cannot stop or overtake the work in its queues";
  const Signal started;
  {
    const hr::Run run = graph.run_async(
        stream, feed({1}), {endless()}, {},
        {.on_scheduled = [&](const Results&, const Status&) { started.signal(1); }});
    started.wait(1);
    run.cancel();
    ASSERT_TRUE(run.wait_for(patience));
    EXPECT_EQ(run.status().code(), ErrorCode::cancelled);
    EXPECT_EQ(context.memory_pool().statistics().bytes_in_use, 2048 * 2048 * sizeof(float))
        << "only the result";
  }
  EXPECT_NO_THROW(graph.run(stream, feed({1}), {doubled}));
}

TEST_F(Runs, TimeOutAtTheirDeadlineWhetherWaitingOrRunning) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU cannot stop or overtake the work in its queues";
  const Executable slow = graph.compile(context, {endless()});
  slow.prepare({{x, {1}}});
  const auto soon = [] { return std::chrono::steady_clock::now() + std::chrono::milliseconds(30); };
  RunDescriptor waiting = gated();
  waiting.deadline = soon();
  EXPECT_TRUE(fails(ErrorCode::timeout, "missed its deadline",
                    [&] { graph.run(stream, feed({1}), {doubled}, {}, waiting); }));
  EXPECT_TRUE(fails(ErrorCode::timeout, "missed its deadline",
                    [&] { slow.run(stream, feed({1}), {.deadline = soon()}); }));
}

TEST_F(Runs, AreReadyOnceTheirStreamHasPassedThemAlsoAsPlainFutures) {
  const Executable model = graph.compile(context, {picked});
  const Feeds bad{{x, floats({1})}, {index, longs({7})}};
  Future<Results> copy;
  for (int round = 0; round < 300; ++round) {
    const hr::Run run = model.run_async(stream, bad);
    copy = run;
    while (!run.event().finished()) std::this_thread::yield();
    // Only the first question can meet a future that is about to be completed.
    const bool is_ready = round % 3 == 0   ? copy.ready()
                          : round % 3 == 1 ? copy.wait_for(std::chrono::seconds(0))
                                           : !copy.status().ok();
    ASSERT_TRUE(is_ready) << round;
    ASSERT_EQ(copy.status().code(), ErrorCode::invalid_argument);
  }
}

TEST_F(Runs, MatchManyFeedsAndResultsInAnyOrder) {
  constexpr int count = 50;
  const Tensor memory = Tensor::empty(stream, DType::f32, {count});
  const auto element = [&](int place) {
    return Tensor::wrap(memory.buffer().slice(place * sizeof(float), sizeof(float)), DType::f32,
                        {1});
  };
  std::vector<Value> inputs, targets;
  for (int place = 0; place < count; ++place) {
    inputs.push_back(graph.placeholder("in" + std::to_string(place), DType::f32, {1}));
    targets.push_back(inputs.back() + place);
  }
  const Executable model = graph.compile(context, targets);
  Feeds feeds;
  Results results;
  for (int place = count - 1; place >= 0; --place) {
    if (place % 3 == 1) inputs[place].named("renamed" + std::to_string(place));
    feeds[place % 3 == 0 ? ValueKey(inputs[place].name()) : inputs[place]] = floats({100});
    results[targets[place]] = element(place);
  }
  model.run_async_into(stream, feeds, results).get();
  for (int place = 0; place < count; ++place)
    EXPECT_TRUE(holds(results.at(targets[place]), {1}, {100.0 + place}));
  results[targets[3]] = element(30);
  EXPECT_TRUE(rejects("overlaps", [&] { model.run_async_into(stream, feeds, results); }));
}

TEST_F(Runs, OnAnUrgentStreamOvertakeBulkWork) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU cannot stop or overtake the work in its queues";
  const Signal started;
  const hr::Run bulk =
      graph.run_async(stream, feed({1}), {endless()}, {},
                      {.on_scheduled = [=](const Results&, const Status&) { started.signal(1); }});
  started.wait(1);
  EXPECT_TRUE(graph
                  .run_async(context.create_stream({.priority = -1, .non_blocking = true}),
                             feed({1}), {doubled})
                  .wait_for(patience));
  EXPECT_FALSE(bulk.ready());
  bulk.cancel();
}

TEST_F(Runs, ReportRunningOutOfMemoryAndLeaveTheContextUsable) {
  const Stream small = Context(test_device(), {.memory_limit = 4 << 20}).create_stream();
  const Value large = sum(softmax(expand(x, {4 << 20})));
  EXPECT_TRUE(fails(ErrorCode::out_of_memory, "", [&] { graph.run(small, feed({1}), {large}); }));
  EXPECT_NO_THROW(graph.run(small, feed({1}), {doubled}));
}

TEST_F(Runs, OutliveTheirGraphStreamAndContext) {
  hr::Run run;
  {
    Graph local;
    const Value y = local.constant(floats({2})) * local.placeholder("x", DType::f32, {1});
    run = local.run_async(Context(test_device()).create_stream(), {{"x", floats({4})}},
                          {y.named("y")}, {}, gated());
  }
  gate.signal(1);
  EXPECT_TRUE(holds(run.get().at("y"), {1}, {8}));
}

}  // namespace
}  // namespace headrace::test
