// f16 and bf16 graphs on tensor cores.

#include "graph/gpu_fixture.hpp"

namespace headrace::test {
namespace {

class TensorCorePaths : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    const DeviceProperties device = context.properties();
    if (device.kind != DeviceKind::cuda || std::stoi(device.compute_capability.value_or("0")) < 8)
      GTEST_SKIP() << "the device has no tensor cores";
  }

  Value weights(DType dtype, const Shape& shape) { return stored(dtype, noise(shape, -0.2, 0.2)); }
  Value stored(DType dtype, const Tensor& values) {
    const Value rounded = cast(graph.constant(values), dtype);
    return graph.constant(graph.run({}, {rounded}).at(rounded));
  }

  /// Compares `y` with the CPU's, and gives the executable.
  Executable check(const Value& y, double tolerance, Precision precision = Precision::full) {
    Executable executable =
        graph.compile(context, {y}, {}, {.precision = precision, .tune = false});
    expect_like_cpu(executable, y, [&] { return feeds; }, tolerance);
    EXPECT_EQ(logged("drops the kernel"), 0);
    return executable;
  }
};

TEST_F(TensorCorePaths, TakeTheProductsConvolutionsAndAttentionOfAHalfGraph) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Value image = cast(input(noise({1, 8, 5, 5})), dtype);
    const Value maps = relu(convolution(image, weights(dtype, {32, 8, 3, 3})));
    const Value rows =
        matmul(transpose(reshape(maps, {1, 32, 9}), {0, 2, 1}), weights(dtype, {32, 16}));
    const Executable executable =
        check(attention(rows, rows, rows), dtype == DType::f16 ? 3e-3 : 3e-2);
    const std::string name(to_string(dtype));
    EXPECT_EQ(count_kernels(executable, name + " convolution"), 1);
    EXPECT_EQ(count_kernels(executable, name + " matmul"), 1);
    EXPECT_EQ(count_kernels(executable, "TF32 attention"), 1);
  }
}

TEST_F(TensorCorePaths, TakeAnF32GraphOnlyWhenAsked) {
  const Value y = matmul(input(noise({9, 32})), weight({32, 16}));
  EXPECT_EQ(count_kernels(check(y, 2e-5), "tiled matmul"), 1);
  EXPECT_EQ(count_kernels(check(y, 5e-3, Precision::tf32), "TF32 matmul"), 1);
  EXPECT_EQ(count_kernels(check(y, 5e-3, Precision::f16), "f16 matmul"), 1);
}

TEST_F(TensorCorePaths, KeepTheRangeOfF32BetweenNodes) {
  const Value x = cast(input(noise({9, 32}, 300, 400)), DType::f16);
  const Value y = sqrt(matmul(x * x, stored(DType::f16, noise({32, 16}, 0.1, 0.2))));
  EXPECT_EQ(count_kernels(check(y, 2e-3), "f16 matmul"), 1);
}

TEST_F(TensorCorePaths, KeepWeightsInF32IfAFoldedFactorTakesThemOutOfF16) {
  const Value x = cast(input(noise({9, 32}, 1, 2)), DType::f16);
  const auto scaled = [&](float factor) {
    const Value scale = stored(DType::f16, floats({factor}));
    const Value products = matmul(x, stored(DType::f16, noise({32, 16}, 0.1, 0.2)));
    return log(products * scale * scale);
  };
  EXPECT_EQ(count_kernels(check(scaled(2), 2e-3), "f16 matmul"), 1);
  for (const float factor : {1e3F, 1e-4F})
    EXPECT_EQ(count_kernels(check(scaled(factor), 2e-3), "TF32 matmul"), 1);
}

TEST_F(TensorCorePaths, LeaveAnExecutableThatRunsOnEveryOtherGpu) {
  const Value y = matmul(cast(input(noise({9, 32})), DType::f16), weights(DType::f16, {32, 16}));
  const Executable executable = check(y, 3e-3);
  for (const DeviceProperties& device : devices()) {
    if (device.kind == DeviceKind::cpu) continue;
    stream = Context(device.id).create_stream();
    expect_like_cpu(executable, y, [&] { return feeds; }, 3e-3);
  }
}

}  // namespace
}  // namespace headrace::test
