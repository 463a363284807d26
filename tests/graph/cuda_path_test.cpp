// cuBLASLt and CUDA graphs, and the plain path when they fail.

#include "graph/gpu_fixture.hpp"
#include "stand_in/stand_in.hpp"
#include "support/new_process.hpp"

namespace headrace::test {
namespace {

namespace stand_in = headrace::test::stand_in;

class CudaPaths : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (context.properties().kind != DeviceKind::cuda) GTEST_SKIP() << "it needs a CUDA device";
  }

  /// Runs of Headrace's own kernels, on both sides of one product of the library's.
  Value mostly_own_kernels() {
    const auto mix = [](Value x) {
      for (int count = 0; count < 3; ++count) x = sum(softmax(x), {1}, true) * x;
      return x;
    };
    return mix(matmul(mix(gather(weight({50, 128}), ids)), weight({128, 128}, -0.1, 0.1)));
  }
  Executable check_replays(const CompileOptions& options = {}) {
    const Value result = mostly_own_kernels();
    Executable executable = graph.compile(context, {result}, {}, options);
    expect_like_cpu(executable, result, [&] { return Feeds{{ids, tokens(24)}}; });
    return executable;
  }

  /// Gives how many of its launches are the library's.
  std::ptrdiff_t check_encoder(const CompileOptions& options = {}, double tolerance = 1e-4) {
    const Executable executable = graph.compile(context, {y}, {}, options);
    expect_like_cpu(executable, y, [&] { return Feeds{{ids, tokens(24)}}; }, tolerance);
    return count_kernels(executable, "library matmul");
  }

  Value ids = graph.placeholder("ids", DType::i64, {24});
  Value y = encoder(ids);
};

class StandInPaths : public CudaPaths {
 protected:
  void SetUp() override {
    CudaPaths::SetUp();
    if (!stand_in::present()) GTEST_SKIP() << "only the stand-in counts calls and fails on request";
  }
};

TEST_F(CudaPaths, UseTheLibraryAndGraphsWithNoWarning) {
  EXPECT_EQ(check_encoder({.tune = false}), 4);
  check_replays();
  EXPECT_EQ(logged("drops the kernel") + logged("CUDA graph"), 0);
}

TEST_F(CudaPaths, RoundFactorsOnlyWhenAsked) {
  // No format with 10 bits of fraction can tell this from 1.
  constexpr float fine = 1 + 0x1p-13F;
  const auto filled = [](float value) {
    return floats(std::vector(std::size_t{256} * 256, value), {256, 256});
  };
  const Value product = matmul(input(filled(fine)), graph.constant(filled(1)));
  const auto first_element = [&](Precision precision) {
    return numbers(
        graph.compile(context, {product}, {}, {.precision = precision}).run(feeds).at(product))[0];
  };
  EXPECT_EQ(first_element(Precision::full), 256 * fine);
  for (const Precision precision : {Precision::tf32, Precision::f16}) {
    // A kernel is allowed to round, but need not.
    EXPECT_THAT(first_element(precision), ::testing::AnyOf(256, 256 * fine));
    check_encoder({.precision = precision}, 2e-2);
  }
}

TEST_F(StandInPaths, ReplayAPlanAsGraphsAroundItsProductsUnlessToldNotTo) {
  const Executable executable = check_replays();
  const std::uint64_t launches = stand_in::count("launches");
  const std::uint64_t products = stand_in::count("products");
  const std::uint64_t graphs = stand_in::count("graph_launches");
  for (int run = 0; run < 10; ++run) executable.run_async(stream, {{ids, tokens(24)}});
  stream.synchronize();
  EXPECT_EQ(stand_in::count("launches"), launches);
  EXPECT_EQ(stand_in::count("products"), products + 10);
  EXPECT_EQ(stand_in::count("graph_launches"), graphs + 20);
  check_replays({.replay = false});
  EXPECT_EQ(stand_in::count("graph_launches"), graphs + 20);
}

TEST_F(StandInPaths, ReplayUploadsNeighbouringFeedsOfTheHostInOneCopy) {
  std::vector<Value> terms;
  for (const char* name : {"a", "b", "c", "d"})
    terms.push_back(graph.placeholder(name, DType::f32, {1, 3}));
  Value rest = terms[0] + 10 * terms[1] + 100 * terms[2] + 1000 * terms[3];
  for (int count = 0; count < 8; ++count) rest = sum(softmax(rest), {1}, true) * rest;
  const Executable executable = graph.compile(context, {rest});
  const Tensor on_device = Tensor::empty(stream, DType::f32, {1, 3});
  stream.fill(on_device.buffer(), 2.0F);
  for (int run = 0; run < 6; ++run) {
    const std::uint64_t copies = stand_in::count("copies");
    const auto last = static_cast<float>(run);
    const Results results = executable.run(stream, {{"a", floats({1, 2, 3}, {1, 3})},
                                                    {"b", floats({4, 5, 6}, {1, 3})},
                                                    {"c", on_device},
                                                    {"d", floats({7, 8, last}, {1, 3})}});
    // One for the first two feeds, one for each of the others, and one for the result.
    if (run == 5) {
      EXPECT_EQ(stand_in::count("copies") - copies, 4);
    }
    EXPECT_TRUE(agrees(results.at(rest), floats({7241, 8252, 263 + 1000 * last}, {1, 3}), 1e-4));
  }
}

// For as long as one lasted, the application could not synchronize the device.
TEST_F(StandInPaths, NeverCaptureAStream) {
  check_encoder();
  check_replays();
  EXPECT_EQ(stand_in::count("captures"), 0);
}

TEST_F(StandInPaths, DoNotReplayAPlanWhoseProductsLeaveTooLittleToSave) {
  const std::uint64_t graphs = stand_in::count("graph_launches");
  y = gather(weight({50, 128}), ids);
  for (int count = 0; count < 2; ++count) y = matmul(y * y, weight({128, 128}, -0.1, 0.1));
  EXPECT_EQ(check_encoder(), 2);
  EXPECT_EQ(stand_in::count("graph_launches"), graphs);
}

TEST_F(StandInPaths, WarnOnceAndGoOnWhenAGraphCannotBeMade) {
  const stand_in::Switch failing("graphs_fail");
  check_replays();
  EXPECT_EQ(logged("could not be made a CUDA graph"), 1);
}

TEST_F(StandInPaths, DropALibraryThatGivesWrongNumbers) {
  const auto check = [this] {
    const stand_in::Switch wrong("cublas_wrong");
    EXPECT_EQ(check_encoder(), 0);
    EXPECT_EQ(logged("cuBLASLt 130100 gave a wrong result"), 1);
  };
  EXPECT_IN_NEW_PROCESS(check);
}

TEST_F(StandInPaths, DoWithoutALibraryThatIsMissing) {
  const auto check = [this] {
    const stand_in::Switch missing("no_cublas");
    EXPECT_EQ(check_encoder(), 0);
    EXPECT_EQ(logged("libcublasLt was not found"), 1);
  };
  EXPECT_IN_NEW_PROCESS(check);
}

TEST_F(StandInPaths, UseTheirOwnKernelForAShapeThatTheLibraryDeclines) {
  EXPECT_EQ(check_encoder(), 4);
  const stand_in::Switch declining("cublas_declines");
  EXPECT_EQ(check_encoder(), 0);
}

TEST_F(StandInPaths, FailARunWhoseDeviceIsLost) {
  const auto check = [this] {
    const Executable executable = graph.compile(context, {y});
    const Feeds given{{ids, tokens(24)}};
    for (int run = 0; run < runs_to_settle; ++run) executable.run(stream, given);
    const stand_in::Switch fault("fault=2");
    EXPECT_TRUE(fails(ErrorCode::device_lost, "is lost", [&] { executable.run(stream, given); }));
    EXPECT_NO_THROW(graph.run(given, {y}));
  };
  EXPECT_IN_NEW_PROCESS(check);
}

}  // namespace
}  // namespace headrace::test
