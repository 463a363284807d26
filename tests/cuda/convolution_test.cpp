// cuDNN's convolutions against a plain reference, on a GPU or the stand-in.

#ifdef HEADRACE_WITH_CUDA

#include <algorithm>
#include <array>
#include <future>

#include "cuda/library_fixture.hpp"
#include "support/new_process.hpp"

namespace headrace::test {
namespace {

using driver::ConvolutionShape;

/// Fills in the result's size, and ones for a stride or dilation that is left out.
ConvolutionShape completed(ConvolutionShape shape) {
  for (const int axis : {0, 1}) {
    shape.stride[axis] = std::max<std::int64_t>(shape.stride[axis], 1);
    shape.dilation[axis] = std::max<std::int64_t>(shape.dilation[axis], 1);
    const std::int64_t reach = (shape.window[axis] - 1) * shape.dilation[axis] + 1;
    shape.result[axis] =
        (shape.image[axis] + 2 * shape.padding[axis] - reach) / shape.stride[axis] + 1;
  }
  return shape;
}

/// Large enough for tensor cores.
ConvolutionShape usual_convolution() {
  return completed({.batch = 2,
                    .inputs = 16,
                    .outputs = 32,
                    .image = {7, 6},
                    .window = {3, 3},
                    .padding = {1, 1}});
}

std::unique_ptr<driver::LibraryKernel> prepare_on_gpu(const ConvolutionShape& shape) {
  return driver::open_device("cuda:0")->prepare_convolution(shape);
}

std::string why_no_cudnn() {
  return why_unavailable([] { prepare_on_gpu(usual_convolution()); });
}

std::vector<DType> convolution_types(const Context& context) {
  std::vector<DType> types = narrow_types(context);
  types.insert(types.begin(), DType::f32);
  return types;
}

/// A shape with values for all its operands. The sums stay under 256, which bf16 holds exactly.
struct ConvolutionCase {
  explicit ConvolutionCase(const ConvolutionShape& given) : shape(given) {}

  float sum_for(std::int64_t member, std::int64_t row, std::int64_t column,
                std::int64_t output) const {
    const std::int64_t inputs = shape.inputs / shape.groups,
                       taps = shape.window[0] * shape.window[1];
    const std::int64_t first = output / (shape.outputs / shape.groups) * inputs;
    float sum = 0;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const std::int64_t y =
          row * shape.stride[0] + tap / shape.window[1] * shape.dilation[0] - shape.padding[0];
      const std::int64_t x =
          column * shape.stride[1] + tap % shape.window[1] * shape.dilation[1] - shape.padding[1];
      if (y < 0 || y >= shape.image[0] || x < 0 || x >= shape.image[1]) continue;
      const std::int64_t pixel = (member * shape.image[0] + y) * shape.image[1] + x;
      for (std::int64_t input = 0; input < inputs; ++input) {
        sum += image[pixel * shape.inputs + first + input] *
               filter[(output * taps + tap) * inputs + input];
      }
    }
    return sum;
  }

  Floats expected() const {
    Floats result(addend.size());
    for (std::int64_t at = 0; at < std::ssize(result); ++at) {
      const std::int64_t pixel = at / shape.outputs, output = at % shape.outputs;
      const std::int64_t rows = pixel / shape.result[1];
      const float sum =
          sum_for(rows / shape.result[0], rows % shape.result[0], pixel % shape.result[1], output) +
          (shape.bias ? bias[output] : 0) + (shape.addend ? addend[at] : 0);
      result[at] = sum;
    }
    return result;
  }

  driver::LibraryOperands place(LibraryBench& bench) const {
    return {bench.place(image, shape.dtype),
            bench.place(filter, shape.dtype),
            shape.bias ? bench.place(bias, shape.dtype) : driver::Region(),
            shape.addend ? bench.place(addend, shape.dtype) : driver::Region(),
            bench.place_nans(addend.size(), shape.dtype),
            bench.workspace()};
  }

  Floats run(LibraryBench& bench) const {
    const auto convolution = bench.device->prepare_convolution(shape);
    if (!convolution) throw std::runtime_error("cuDNN has no kernel for it");
    const driver::LibraryOperands operands = place(bench);
    bench.queue->multiply(*convolution, operands);
    return bench.read(operands.result, shape.dtype);
  }

  /// A failure does not end the test, so that one run on a GPU shows all that fail.
  void expect_right(LibraryBench& bench) const {
    SCOPED_TRACE(std::string(to_string(shape.dtype)) + (shape.bias ? " bias" : "") +
                 (shape.addend ? " addend" : ""));
    try {
      EXPECT_TRUE(same_floats(run(bench), expected()));
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
  }

  ConvolutionShape shape;
  Floats image = small_integers(shape.batch * shape.image[0] * shape.image[1] * shape.inputs, 1);
  Floats filter = small_integers(
      shape.outputs * shape.window[0] * shape.window[1] * shape.inputs / shape.groups, 2);
  Floats bias = small_integers(shape.outputs, 3);
  Floats addend =
      small_integers(shape.batch * shape.result[0] * shape.result[1] * shape.outputs, 4);
};

TEST_F(Cuda, ConvolutionsOfEachGeometryAndTypeAreRight) {
  if (const std::string why = why_no_cudnn(); !why.empty()) GTEST_SKIP() << why;
  const ConvolutionShape shapes[] = {
      usual_convolution(),
      {.inputs = 32, .outputs = 8, .image = {5, 9}, .window = {1, 1}, .stride = {2, 2}},
      {.inputs = 3,
       .outputs = 5,
       .image = {11, 9},
       .window = {5, 3},
       .stride = {2, 1},
       .padding = {2, 0}},
      {.inputs = 8,
       .outputs = 8,
       .image = {9, 10},
       .window = {2, 3},
       .dilation = {3, 2},
       .padding = {1, 2}},
      {.batch = 2, .inputs = 16, .outputs = 32, .groups = 2, .image = {5, 4}, .window = {3, 3}},
      {.inputs = 8,
       .outputs = 8,
       .groups = 8,
       .image = {6, 5},
       .window = {3, 3},
       .padding = {1, 1}}};
  LibraryBench bench;
  for (const ConvolutionShape& shape : shapes) {
    SCOPED_TRACE("shape " + std::to_string(&shape - shapes));
    ConvolutionCase test(completed(shape));
    for (const DType dtype : convolution_types(*context)) {
      test.shape.dtype = dtype;
      for (const bool fused : {false, true}) {
        test.shape.bias = test.shape.addend = fused;
        test.expect_right(bench);
      }
    }
  }
}

/// With a bias, with and without an addend.
void expect_each_epilogue_right(const Context& context, ConvolutionCase test) {
  LibraryBench bench;
  test.shape.bias = true;
  for (const DType dtype : convolution_types(context)) {
    test.shape.dtype = dtype;
    for (const bool addend : {false, true}) {
      test.shape.addend = addend;
      test.expect_right(bench);
    }
  }
}

TEST_F(Cuda, ConvolutionsFuseEachEpilogue) {
  if (const std::string why = why_no_cudnn(); !why.empty()) GTEST_SKIP() << why;
  expect_each_epilogue_right(*context, ConvolutionCase(usual_convolution()));
}

TEST_F(Cuda, ConvolutionsKeepANanAndDoNotSpreadIt) {
  if (const std::string why = why_no_cudnn(); !why.empty()) GTEST_SKIP() << why;
  ConvolutionCase test(usual_convolution());
  test.image[20 * test.shape.inputs + 3] = test.addend.back() =
      std::numeric_limits<float>::quiet_NaN();
  expect_each_epilogue_right(*context, test);
}

TEST_F(Cuda, ConvolutionsRoundTheirFactorsOnlyIfAllowed) {
  if (const std::string why = why_no_cudnn(); !why.empty()) GTEST_SKIP() << why;
  LibraryBench bench;
  ConvolutionCase test(usual_convolution());
  const Floats rounded = test.expected();
  // TF32 cannot hold these, but their sums are exact in f32.
  for (float& value : test.image) value *= 1 + 0x1p-13F;
  for (const bool bias : {true, false}) {
    test.shape.bias = bias;
    test.expect_right(bench);
  }
  for (const Precision precision : {Precision::tf32, Precision::f16}) {
    test.shape.precision = precision;
    const Floats got = test.run(bench);
    EXPECT_TRUE(same_floats(got, rounded) ||
                (!stand_in::present() && same_floats(got, test.expected())));
  }
}

TEST_F(Cuda, ConvolutionsOf16BitTypesSumInF32) {
  if (const std::string why = why_no_cudnn(); !why.empty()) GTEST_SKIP() << why;
  LibraryBench bench;
  ConvolutionCase test(completed({.inputs = 64, .outputs = 16, .image = {4, 4}, .window = {1, 1}}));
  // Each sum begins with 4096 and ends with -4096. In between, 16 bits would lose what is added.
  std::ranges::fill(test.filter, 1);
  for (std::size_t at = 0; at < test.image.size(); at += 64) {
    test.image[at] = 4096;
    test.image[at + 63] = -4096;
  }
  for (const DType dtype : narrow_types(*context)) {
    test.shape.dtype = dtype;
    test.expect_right(bench);
  }
}

TEST_F(Cuda, ConvolutionsAreLaunchedFromSeveralThreadsAndInReplays) {
  if (const std::string why = why_no_cudnn(); !why.empty()) GTEST_SKIP() << why;
  ConvolutionCase test(usual_convolution());
  test.shape.bias = true;
  const auto convolution = prepare_on_gpu(test.shape);
  ASSERT_NE(convolution, nullptr);
  EXPECT_TRUE(mentions(convolution->library(), {"cuDNN 9"}));
  std::array<LibraryBench, 3> benches;
  std::vector<std::future<Floats>> results;
  results.reserve(benches.size());
  for (LibraryBench& bench : benches) {
    results.push_back(std::async(std::launch::async, [&, operands = test.place(bench)] {
      const auto work = [&](driver::Launcher& launcher) {
        launcher.multiply(*convolution, operands);
      };
      const auto replay = bench.device->make_replay(work);
      for (int round = 0; round < 20; ++round) work(*bench.queue);
      // Only a convolution that follows this fill in its stream leaves the right result.
      bench.queue->fill(operands.result, 0, 4);
      bench.queue->replay(*replay);
      return bench.read(operands.result);
    }));
  }
  const Floats expected = test.expected();
  for (std::future<Floats>& result : results) EXPECT_TRUE(same_floats(result.get(), expected));
}

TEST_F(Cuda, ConvolutionsThatCudnnCannotDescribeAreDeclined) {
  if (const std::string why = why_no_cudnn(); !why.empty()) GTEST_SKIP() << why;
  const auto is_declined = [](const auto& change) {
    ConvolutionShape shape = usual_convolution();
    change(shape);
    return prepare_on_gpu(shape) == nullptr;
  };
  EXPECT_TRUE(is_declined([](auto& shape) { shape.batch = 0; }));
  EXPECT_TRUE(is_declined([](auto& shape) { shape.batch = 1 << 22; }));
  EXPECT_TRUE(is_declined([](auto& shape) { shape.batch = (1LL << 32) + 2; }));
  EXPECT_TRUE(is_declined([](auto& shape) { shape.stride[0] = (1LL << 32) + 1; }));
  EXPECT_TRUE(is_declined([](auto& shape) { shape.result[0] += 1; }));
}

TEST_F(CudaOnStandIn, CudnnCanDeclineFailOrBeWrong) {
  LibraryBench bench;
  const ConvolutionCase test(usual_convolution());
  const std::uint64_t before = stand_in::count("convolutions");
  {
    const stand_in::Switch failing("cudnn_fails");
    EXPECT_FAILS(test.run(bench), internal, "cuDNN", "EXECUTION_FAILED");
  }
  const stand_in::Switch wrong("cudnn_wrong");
  Floats expected = test.expected();
  expected.back() += 1;
  EXPECT_TRUE(same_floats(test.run(bench), expected));
  EXPECT_EQ(stand_in::count("convolutions"), before + 1);
  // The stand-in wants 4 bytes of workspace for each pixel.
  const auto square = [](std::int64_t side) {
    return completed({.inputs = 1, .outputs = 1, .image = {side, side}, .window = {1, 1}});
  };
  EXPECT_NE(prepare_on_gpu(square(2048)), nullptr);
  EXPECT_EQ(prepare_on_gpu(square(4096)), nullptr);
  const stand_in::Switch declining("cudnn_declines");
  EXPECT_EQ(prepare_on_gpu(test.shape), nullptr);
}

TEST(CudnnDeathTest, ALibraryThatIsMissingOrTooNewSaysWhatToInstall) {
  if (!stand_in::present()) GTEST_SKIP() << "it needs the stand-in for CUDA";
  const auto check = [] {
    stand_in::set("architecture=70");
    const auto prepare = [](const char* id) {
      return driver::open_device(id)->prepare_convolution(usual_convolution());
    };
    {
      const stand_in::Switch missing("no_cudnn");
      EXPECT_FAILS(prepare("cuda:1"), unavailable, "libcudnn was not found", "nvidia-cudnn-cu13");
    }
    stand_in::set("cudnn_cuda=13000");
    EXPECT_FAILS(prepare("cuda:0"), unavailable, "built for CUDA 13", "nvidia-cudnn-cu12");
    EXPECT_NE(prepare("cuda:1"), nullptr);
    stand_in::set("cudnn_cuda=12090");
    EXPECT_NE(prepare("cuda:0"), nullptr);
  };
  EXPECT_IN_NEW_PROCESS(check);
}

}  // namespace
}  // namespace headrace::test

#endif
