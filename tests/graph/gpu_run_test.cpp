// What runs do on a GPU once their plans are warm, and so go into the queue at once.

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <csignal>
#include <future>

#include "graph/gpu_fixture.hpp"
#include "support/gate.hpp"

namespace headrace::test {
namespace {

class GpuRuns : public GpuTest {
 protected:
  /// Several launches, so that CUDA replays them. For a row of equal values it adds 1.
  static Value step(const Value& row) {
    Value spread = row;
    for (int count = 0; count < 6; ++count) spread = softmax(spread);
    return row + spread * 4;
  }
  Executable settled(const std::vector<Value>& targets, const Feeds& given) {
    Executable executable = graph.compile(context, targets);
    for (int run = 0; run < runs_to_settle; ++run) executable.run(stream, given);
    return executable;
  }
  static Tensor row_of(float value) { return floats(std::vector<float>(4, value)); }

  Value x = graph.placeholder("x", DType::f32, {4});
  Value next = step(x);
  Stream other = context.create_stream({.non_blocking = true});
};

TEST_F(GpuRuns, GiveWhatTheCpuDoesAndCompileNothingForANewLength) {
  const Value ids = graph.placeholder("ids", DType::i64, {"length"});
  const Value y = encoder(ids);
  const Executable executable = graph.compile(context, {y});
  const PlanSummary summary = executable.prepare({{ids, {16}}});
  EXPECT_EQ(std::ranges::count(summary.launches, true, &PlanSummary::Launch::falls_back), 0);
  const std::ptrdiff_t built = logged("built kernel");
  EXPECT_GT(built, 0);
  for (const std::int64_t length : {16, 1, 37, 130}) {
    expect_like_cpu(executable, y, [&] { return Feeds{{ids, tokens(length)}}; });
  }
  EXPECT_EQ(logged("built kernel"), built);
}

TEST_F(GpuRuns, OfImageLayersGiveWhatTheCpuDoes) {
  const Value image = graph.placeholder("image", DType::f32, {1, 3, 12, 11});
  const auto layer = [&](const Value& from, const Shape& filters,
                         const ConvolutionOptions& options) {
    return convolution(from, weight(filters, -0.1, 0.1), weight({filters[0]}), options);
  };
  const Value stem = max_pool(relu(layer(image, {32, 3, 3, 3}, {})), {2, 2});
  const Value wide =
      relu(layer(stem, {128, 32, 3, 3}, {.strides = {2, 2}, .padding = {1, 1, 1, 1}}));
  const Value each = layer(wide, {128, 1, 3, 3}, {.padding = {1, 1, 1, 1}, .groups = 128});
  const Value y = mean(layer(each, {128, 128, 1, 1}, {}) + wide, {2, 3});
  expect_like_cpu(graph.compile(context, {y}), y,
                  [&] { return Feeds{{image, noise({1, 3, 12, 11})}}; });
}

TEST_F(GpuRuns, ChainAcrossStreamsFurtherThanAQueueHolds) {
  const Executable executable = settled({next}, {{x, row_of(0)}});
  Tensor value = row_of(0);
  for (int run = 0; run < 300; ++run) {
    value = executable.run_async(run % 7 == 0 ? other : stream, {{x, value}}).results().at(next);
  }
  EXPECT_TRUE(agrees(value, row_of(300)));
}

TEST_F(GpuRuns, ChainThroughEveryDevice) {
  std::vector<Stream> streams;
  for (const DeviceProperties& device : devices())
    streams.push_back(Context(device.id).create_stream());
  Tensor value = row_of(0);
  float count = 0;
  for (int round = 0; round < runs_to_settle; ++round) {
    for (const Stream& each : streams) {
      value = graph.run_async(each, {{x, value}}, {next}).results().at(next);
      ++count;
    }
    std::ranges::reverse(streams);
  }
  EXPECT_TRUE(agrees(value, row_of(count)));
}

TEST_F(GpuRuns, OfOneStreamShareAnArena) {
  const Value y = sum(step(expand(x, {4096, 4})));
  const Executable executable = settled({y}, {{x, row_of(1)}});
  const std::size_t arena = executable.prepare().arena_bytes;
  const std::size_t peak = context.memory_pool().statistics().peak_bytes_in_use;
  std::vector<headrace::Run> runs(20);
  for (headrace::Run& run : runs) run = executable.run_async(stream, {{x, row_of(1)}});
  for (const headrace::Run& run : runs) EXPECT_TRUE(holds(run.get().at(y), {}, {2 * 4 * 4096}));
  EXPECT_LT(context.memory_pool().statistics().peak_bytes_in_use, peak + arena);
}

TEST_F(GpuRuns, TakeFeedsAndFillTensorsWhereverThoseLie) {
  const Executable executable = settled({next}, {{x, row_of(0)}});
  const auto misaligned = [&] {
    return Tensor::wrap(stream.allocate(20).slice(4, 16), DType::f32, {4});
  };
  const auto pinned = [&] {
    return Tensor::wrap(context.memory_pool().allocate_pinned(16), DType::f32, {4});
  };
  for (const Tensor& tensor :
       {misaligned(), pinned(), row_of(0), Tensor::empty(stream, DType::f32, {4})}) {
    executable.run_async_into(stream, {{x, row_of(1)}}, {{next, tensor}});
    executable.run_async_into(stream, {{x, tensor}}, {{next, tensor}});
    EXPECT_TRUE(agrees(executable.run(stream, {{x, tensor}}).at(next), row_of(4)));
    graph.run_async_into(Context("cpu").create_stream(), {{x, tensor}}, {{next, tensor}});
    EXPECT_TRUE(agrees(tensor, row_of(4)));
  }
}

TEST_F(GpuRuns, ThatMeetABadIndexInTheQueueFailAllWhoReadTheirResults) {
  const Value index = graph.placeholder("index", DType::i64, {4});
  const Value y = step(gather(x, index).named("lookup"));
  const Feeds good{{x, row_of(1)}, {index, longs({0, 1, 2, 3})}};
  const Feeds bad{{x, row_of(1)}, {index, longs({0, 1, 9, 3})}};
  const Executable first = settled({y}, good);
  const Executable second = settled({next}, {{x, row_of(0)}});
  const std::string cause = R"(gather "lookup": index 9 is out of range for an axis of length 4)";

  const headrace::Run failing = first.run_async(stream, bad);
  const Tensor poisoned = failing.results().at(y);
  const headrace::Run unrelated = first.run_async(stream, good);
  for (const Stream& each : {stream, other}) {
    const headrace::Run reader = second.run_async(each, {{x, poisoned}});
    EXPECT_TRUE(rejects(cause, [&] { second.run(each, {{x, reader.results().at(next)}}); }));
  }
  EXPECT_TRUE(rejects(cause, [&] { failing.get(); }));
  EXPECT_TRUE(agrees(unrelated.get().at(y), row_of(2)));

  first.run_async_into(stream, bad, {{y, poisoned}});
  first.run_async_into(stream, good, {{y, poisoned}});
  EXPECT_TRUE(agrees(poisoned, row_of(2)));
  first.run_async_into(stream, bad, {{y, poisoned}});
  second.run_async_into(stream, {{x, row_of(4)}}, {{next, poisoned}});
  EXPECT_EQ(stream.download<float>(poisoned.buffer()).get(), std::vector<float>(4, 5));
  second.run_async_into(stream, {{x, row_of(4)}}, {{next, poisoned}});
  first.run_async_into(other, bad, {{y, poisoned}}).wait();
  stream.synchronize();
  EXPECT_TRUE(rejects(cause, [&] { poisoned.wait(); }));

  const Tensor again = first.run_async(stream, bad).results().at(y);
  EXPECT_TRUE(rejects(cause, [&] { stream.download<float>(again.buffer()).get(); }));
}

TEST_F(GpuRuns, ThatStartLateAndFindThePoolFullFailInsteadOfWaitingForThemselves) {
  const Stream limited = Context(test_device(), {.memory_limit = 1 << 20}).create_stream();
  const Value large = input(noise({200'000}));
  const Executable executable = graph.compile(context, {sum(large)});
  executable.run(limited, feeds);

  // The copy of the feed no longer fits.
  const Buffer obstacle = Tensor::empty(limited, DType::f32, {150'000}).buffer();
  const Signal go;
  limited.enqueue([go] { go.wait(1); });
  const headrace::Run run = executable.run_async(limited, feeds);
  go.signal(1);
  ASSERT_TRUE(run.wait_for(patience));
  EXPECT_EQ(run.status().code(), ErrorCode::out_of_memory);
}

// The run is issued by its submitter, which is held at the copy of a feed that it may not read yet.
TEST_F(GpuRuns, HoldUpNoOtherSubmitterWhileTheyAreIssued) {
#if defined(HEADRACE_SANITIZED) || !defined(__linux__)
  GTEST_SKIP() << "it handles SIGSEGV as Linux raises it, and the sanitizers do that themselves";
#else
  constexpr std::size_t bytes = 1 << 16;
  static void* page = nullptr;
  static std::atomic<bool> is_held = false, may_go_on = false;
  page = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const Context cpu("cpu");
  const Tensor feed = Tensor::wrap(cpu.wrap_memory(page, bytes), DType::f32, {bytes / 4});
  const Value y = -input(feed);
  const Executable on_gpu = graph.compile(context, {y});
  for (int run = 0; run < runs_to_settle; ++run) on_gpu.run(stream, feeds);
  stream.synchronize();

  const auto previous = std::signal(SIGSEGV, [](int /*signal*/) {
    for (is_held = true; !may_go_on;) sched_yield();
    mprotect(page, bytes, PROT_READ);
  });
  mprotect(page, bytes, PROT_NONE);
  std::jthread issuer([&] { on_gpu.run(stream, feeds); });
  EXPECT_TRUE(test::eventually([] { return is_held.load(); }));
  auto other_run = std::async(std::launch::async,
                              [&] { graph.run(cpu.create_stream(), {{x, row_of(0)}}, {next}); });
  EXPECT_EQ(other_run.wait_for(test::patience), std::future_status::ready);
  may_go_on = true;
  issuer.join();
  std::signal(SIGSEGV, previous);
#endif
}

TEST_F(GpuRuns, AssignVariablesWithNoHostWaitAndMoveThemOnDemand) {
  const Value w = graph.variable("w", row_of(0));
  const Node grow = graph.assign(w, step(w));
  const Stream on_host = Context("cpu").create_stream();
  for (int run = 1; run <= 40; ++run) {
    graph.run_async(run % 13 == 0 ? on_host : run % 3 == 0 ? other : stream, {}, {}, {grow});
  }
  EXPECT_TRUE(agrees(graph.read_variable(w), row_of(40)));
}

TEST_F(GpuRuns, LeaveToTheCpuWhatNoKernelTakesAndSaySo) {
  // Each view has its own strides on 16 axes, which take more bytes than a kernel's arguments may.
  const Value cube = input(noise({2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2}));
  Value total = softmax(cube);
  Axes order{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  for (int view = 0; view < 14; ++view) {
    std::swap(order[view], order[(view + 5) % 16]);
    total = total + transpose(cube, order);
  }
  const Value y = softmax(total.named("crowd"));
  const Executable executable = graph.compile(context, {y});
  EXPECT_EQ(
      std::ranges::count(executable.prepare().launches, true, &PlanSummary::Launch::falls_back), 1);
  expect_like_cpu(executable, y, [&] { return feeds; });
  EXPECT_EQ(logged(R"(has no kernel for add "crowd")"), 1);
}

TEST_F(GpuRuns, RefuseAnExecutableOfTheOtherSortOfDevice) {
  const Context cpu("cpu");
  const Feeds given{{x, row_of(0)}};
  EXPECT_TRUE(
      rejects("compiled for the CPU", [&] { graph.compile(cpu, {next}).run(stream, given); }));
  EXPECT_TRUE(rejects("compiled for a GPU",
                      [&] { graph.compile(context, {next}).run(cpu.create_stream(), given); }));
}

}  // namespace
}  // namespace headrace::test
