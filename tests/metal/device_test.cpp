// The device, its memory and the application's kernels.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "driver/registry.hpp"
#include "headrace/graph.hpp"
#include "headrace/ops.hpp"
#include "metal/fixture.hpp"
#include "support/new_process.hpp"

namespace headrace::test {
namespace {

TEST(NoMetal, IsAnErrorThatSaysWhatIsNeeded) {
  if (metal::metal_api().problem.empty()) GTEST_SKIP() << "this machine has Metal";
  EXPECT_FAILS(Context("metal:0"), not_found, "metal:0", "Metal");
  int not_an_event = 0;
  EXPECT_FAILS(Signal::adopt(DeviceKind::metal, &not_an_event), not_found, "Metal");
  EXPECT_FAILS(Signal::adopt(DeviceKind::cpu, &not_an_event), unsupported, "only Metal");
}

TEST_F(Metal, DescribesTheGpu) {
  const DeviceProperties& gpu = context->properties();
  EXPECT_EQ(gpu.kind, DeviceKind::metal);
  EXPECT_NE(gpu.name, "");
  EXPECT_EQ(gpu.unified_memory, true);
  EXPECT_GE(gpu.shared_memory_per_block, 32 << 10);
  EXPECT_GE(gpu.max_threads_per_block, 256);
  EXPECT_EQ(std::ranges::count(gpu.supported_types, DType::f64), 0);
  EXPECT_LT(context->free_memory(), gpu.total_memory);
  EXPECT_EQ(std::ranges::count(devices(), "metal:0", &DeviceProperties::id), 1);
  EXPECT_FAILS(Context("metal:1"), not_found, "metal:0");
}

TEST_F(Metal, AutoDoesNotTakeIt) {
  EXPECT_EQ(Context("auto").device(), "cpu");
  EXPECT_EQ(driver::likely_device_kind(), DeviceKind::cpu);
}

TEST_F(Metal, TheHostAndTheGpuUseOneMemory) {
  Graph graph;
  const Value y = relu(graph.placeholder("x", DType::f32, {2})) * 2;
  const Tensor x = Tensor::empty(*stream, DType::f32, {2});
  stream->synchronize();
  std::ranges::copy(std::array{-1.0F, 4.0F}, x.buffer().host_span<float>().begin());
  const Tensor result = graph.run(*stream, {{"x", x}}, {y}).at(y);
  EXPECT_EQ(result.buffer().context(), *context);
  EXPECT_EQ(result.to_host().buffer(), result.buffer());
  EXPECT_EQ(result.buffer().host_span<float>()[1], 8);
  EXPECT_EQ(graph.run({{"x", result}}, {y}).at(y).to_vector<float>(), (std::vector{0.0F, 16.0F}));
}

TEST_F(Metal, CopiesAndFillsTouchOnlyTheirBytesAtEveryAlignment) {
  constexpr std::size_t room = 160;
  using Bytes = std::vector<std::uint8_t>;
  Bytes numbers(room);
  std::iota(numbers.begin(), numbers.end(), 1);
  const Buffer source = stream->allocate(room), target = stream->allocate(room);
  stream->upload(source, numbers);
  for (const std::size_t size : {1, 8, 24, 104}) {
    for (std::size_t to = 0; to < 18; ++to) {
      for (const std::size_t from : {0, 1, 4, 17}) {
        Bytes expected(room);
        std::copy_n(&numbers[from], size, &expected[to]);
        stream->fill(target, std::uint8_t{0});
        stream->copy(target.slice(to, size), source.slice(from, size));
        ASSERT_EQ(stream->download<std::uint8_t>(target).get(), expected) << to << ' ' << from;
      }
      const auto check_fill = [&](auto pattern) {
        if (to % sizeof pattern != 0 || size % sizeof pattern != 0) return;
        Bytes expected = numbers;
        for (std::size_t at = 0; at < size; ++at) expected[to + at] = 0xf1 + at % sizeof pattern;
        stream->copy(target, source);
        stream->fill(target.slice(to, size), pattern);
        ASSERT_EQ(stream->download<std::uint8_t>(target).get(), expected) << to << ' ' << size;
      };
      check_fill(std::uint8_t{0xf1});
      check_fill(std::uint16_t{0xf2f1});
      check_fill(std::uint32_t{0xf4f3f2f1});
      check_fill(std::uint64_t{0xf8f7f6f5f4f3f2f1});
    }
  }
}

TEST_F(Metal, AKernelGetsItsDynamicSharedMemory) {
  const Kernel kernel("turn_round", {.metal = msl(R"(
    kernel void turn_round(device uint* words [[buffer(0)]], threadgroup uint* tile [[threadgroup(0)]],
                           uint at [[thread_index_in_threadgroup]], uint count [[threads_per_threadgroup]]) {
      tile[at] = words[at];
      threadgroup_barrier(mem_flags::mem_threadgroup);
      words[at] = tile[count - 1 - at];
    })")});
  const Buffer words = stream->allocate(20);
  stream->upload(words, Words{1, 2, 3, 4, 5});
  stream->launch(kernel, {.block = {5}, .shared_bytes = 20}, {in_out(words)});
  EXPECT_EQ(stream->download<std::uint32_t>(words).get(), (Words{5, 4, 3, 2, 1}));
  stream->launch(kernel, {.shared_bytes = 1 << 20}, {in_out(words)});
  EXPECT_FAILS(stream->synchronize(), invalid_argument, "turn_round", "shared memory");
}

TEST_F(Metal, AKernelSeesNanAndInfinity) {
  const Kernel kernel("classify", {.metal = msl(R"(
    kernel void classify(device float* x [[buffer(0)]], uint at [[thread_position_in_grid]]) {
      x[at] = x[at] != x[at] ? 1 : x[at] == INFINITY ? 2 : 3;
    })")});
  const Buffer x = stream->allocate(12);
  stream->upload(x, std::vector{std::nanf(""), HUGE_VALF, 7.0F});
  stream->launch(kernel, {.block = {3}}, {in_out(x)});
  EXPECT_EQ(stream->download<float>(x).get(), (std::vector{1.0F, 2.0F, 3.0F}));
}

TEST_F(Metal, ALaunchThatMetalWouldAbortOnIsAnError) {
  const Buffer words = stream->allocate(16);
  const auto launch = [&](const LaunchShape& shape, const std::vector<KernelArgument>& arguments) {
    const Stream own = make_stream();
    own.launch(append_kernel, shape, arguments);
    own.synchronize();
  };
  EXPECT_FAILS(launch({}, {in_out(words)}), invalid_argument, "append", "[[buffer(1)]]");
  EXPECT_FAILS(launch({}, {1U, 1U}), invalid_argument, "a buffer as argument 0");
  EXPECT_FAILS(launch({}, {in_out(words.slice(2, 8)), 1U}), invalid_argument, "multiple of 4");
  EXPECT_FAILS(launch({.block = {64, 64}}, {in_out(words), 1U}), invalid_argument, "append");
  EXPECT_FAILS(launch({}, std::vector<KernelArgument>(32, 1U)), invalid_argument, "31 arguments");
}

TEST_F(Metal, ABuildErrorHasTheCompilersLog) {
  const auto build = [&](const std::string& code) {
    Kernel("broken", {.metal = code}).build(*context).get();
  };
  EXPECT_FAILS(build(msl("kernel void broken() { no_such_name(); }")), build_failed, "broken",
               "no_such_name", "program_source:3");
  EXPECT_FAILS(build(append_source), build_failed, "no kernel of that name");
  EXPECT_FAILS(build("// caf\xe9\n" + append_source), build_failed, "UTF-8");
  EXPECT_NO_THROW(context->create_stream({.name = "caf\xe9"}));
}

TEST_F(MetalOnStandIn, MemoryPastTheWorkingSetIsRefused) {
  const auto small = turn("memory=64");
  EXPECT_FAILS(stream->allocate(65 << 20), out_of_memory, "metal:0");
  EXPECT_EQ(stream->allocate(32 << 20).size(), 32 << 20);
}

TEST_F(MetalOnStandIn, ReportsTheCoresThatTheSystemDoes) {
  EXPECT_EQ(context->properties().compute_units, 8);
}

// The switches take effect only if they come before the driver's first call.
TEST(MetalLoadingDeathTest, AMacWithoutAppleSiliconOrAGpuIsToldSo) {
  if (!stand_in::present(stand_in::metal)) GTEST_SKIP() << "it needs the stand-in for Metal";
  const auto refuses = [](const char* setting, const char* reason) {
    stand_in::set(setting, stand_in::metal);
    EXPECT_FAILS(Context("metal:0"), not_found, reason);
  };
  const auto intel = [&] { refuses("family=0", "needs Apple silicon"); };
  EXPECT_IN_NEW_PROCESS(intel);
  const auto none = [&] { refuses("no_device", "finds no GPU"); };
  EXPECT_IN_NEW_PROCESS(none);
}

TEST(MetalLoadingDeathTest, AForkedChildDoesNotLoadIt) {
  if (!stand_in::present(stand_in::metal)) GTEST_SKIP() << "it needs the stand-in for Metal";
  GTEST_FLAG_SET(death_test_style, "fast");
  default_context().default_stream().synchronize();
  const auto in_child = [] {
    EXPECT_FAILS(Context("metal:0"), not_found, "forked");
    std::_Exit(HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(in_child(), ::testing::ExitedWithCode(0), "");
}

using MetalOnStandInDeathTest = MetalOnStandIn;

TEST_F(MetalOnStandInDeathTest, ADeviceThatDisagreesWithTheCpuRunsNoGraph) {
  const auto check = [&] {
    const auto careless = turn("fast_math");
    Graph graph;
    const Value y = graph.placeholder("x", DType::f32, {1}) + 1;
    const Feeds feeds{{"x", Tensor::from(std::vector{1.0F})}};
    for (int time = 0; time < 2; ++time) {
      EXPECT_FAILS(graph.run(*stream, feeds, {y}), unavailable, "metal:0", "against the CPU",
                   "NaN");
    }
  };
  EXPECT_IN_NEW_PROCESS(check);
}

TEST_F(MetalOnStandInDeathTest, AForkedChildGetsAClearError) {
  GTEST_FLAG_SET(death_test_style, "fast");
  const auto in_child = [&] {
    EXPECT_FAILS(Context("metal:0"), not_found, "forked");
    EXPECT_FAILS(context->create_stream(), unavailable, "forked");
    stream.reset();
    std::_Exit(HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(in_child(), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace headrace::test
