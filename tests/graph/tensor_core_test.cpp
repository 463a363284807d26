// f16 and bf16 graphs on tensor cores.

#include <numeric>
#include <regex>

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
    EXPECT_EQ(count_kernels(executable, name + " attention"), 1);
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

std::ptrdiff_t count_mirrors(const Executable& executable) {
  return std::ranges::count_if(executable.prepare().launches, [](const auto& launch) {
    return launch.fused.find("rounding to") != std::string::npos;
  });
}

TEST_F(TensorCorePaths, PassTheFactorsOfAnEncoderOnIn16Bits) {
  const Value ids = input(tokens(20));
  const Value y = encode(layer_norm(gather(weight({50, 128}), ids)));
  EXPECT_EQ(count_mirrors(check(y, 1e-2, Precision::tf32)), 0);
  // Both norms, the projections, the attention and the GELU.
  EXPECT_EQ(count_mirrors(check(y, 1e-2, Precision::f16)), 5);
  expect_like_cpu(
      graph.compile(context, {y}, {}, {.precision = Precision::f16}), y, [&] { return feeds; },
      1e-2);
  EXPECT_EQ(logged("drops the kernel"), 0);
}

TEST_F(TensorCorePaths, KeepTheRangeOfF32InAValueThatIsPassedOnIn16Bits) {
  const Value x = cast(input(noise({20, 32}, -3e4, 3e4)), DType::f16);
  const Value large = relu(matmul(x, stored(DType::f16, noise({32, 32}, -1, 1))));
  const Value y = log(matmul(large, stored(DType::f16, noise({32, 16}, 0.1, 0.2))));
  EXPECT_EQ(count_mirrors(check(y, 2e-3)), 1);
}

TEST_F(TensorCorePaths, LeaveAValueWholeForAReaderThatWantsItInF32) {
  const Value x = matmul(input(noise({20, 32})), weight({32, 32}));
  const Value next = matmul(x, weight({32, 32}));
  const Executable both = graph.compile(context, {x, next}, {}, {.precision = Precision::f16});
  EXPECT_EQ(count_mirrors(both), 1);
  expect_like_cpu(both, x, [&] { return feeds; }, 5e-3);
  EXPECT_EQ(count_mirrors(check(next + x, 2e-2, Precision::f16)), 1);
}

class FlashAttention : public TensorCorePaths {
 protected:
  static constexpr std::int64_t queries = 70, keys = 90;

  Value positions(std::int64_t count, const Shape& shape) {
    std::vector<std::int64_t> list(count);
    std::iota(list.begin(), list.end(), 0);
    return graph.constant(Tensor::from(std::move(list), shape));
  }
  Value distances() { return positions(keys, {keys}) - positions(queries, {queries, 1}); }
  Value mask_of(const Value& is_seen, float hidden = -HUGE_VALF) {
    return where(is_seen, graph.constant(floats({0})), graph.constant(floats({hidden})));
  }

  /// Compares it with the CPU's, and says whether the attention itself makes the mask.
  bool absorbs(const Value& mask) {
    const Value y = attention(input(noise({1, 2, queries, 8})), input(noise({1, 2, keys, 8})),
                              input(noise({1, 2, keys, 8})), mask);
    std::string program;
    const auto keep = [&](std::string_view /*pass*/, std::string_view text) { program = text; };
    const Executable executable = graph.compile(context, {y}, {}, {.after_pass = keep});
    expect_like_cpu(executable, y, [&] { return feeds; });
    return std::regex_search(program, std::regex("causal[ =:]+[1-9]"));
  }
};

TEST_F(FlashAttention, MakesACausalMaskItselfHoweverThatIsWritten) {
  EXPECT_TRUE(absorbs(mask_of(less_equal(distances(), 0))));
  EXPECT_TRUE(absorbs(mask_of(logical_not(less(keys - queries, distances())))));
  EXPECT_TRUE(
      absorbs(mask_of(less(positions(keys, {1, keys}), positions(queries, {queries, 1}) + 3))));
}

TEST_F(FlashAttention, ReadsAnyOtherMask) {
  EXPECT_FALSE(absorbs(mask_of(less_equal(0, distances()))));
  EXPECT_FALSE(absorbs(mask_of(less_equal(distances(), 0), -2)));
  EXPECT_FALSE(absorbs(mask_of(less_equal(distances() * distances(), 100))));
  EXPECT_FALSE(absorbs(mask_of(less_equal(distances(), 0)) + input(noise({keys}))));
}

TEST_F(FlashAttention, CopiesNoKeysForTheHeadsThatShareThem) {
  const auto repeated = [&] {
    return reshape(expand(input(noise({2, 2, 1, keys, 8})), {2, 2, 3, keys, 8}), {2, 6, keys, 8});
  };
  const Value y = attention(input(noise({2, 6, queries, 8})), repeated(), repeated(),
                            input(noise({2, 1, queries, keys})));
  EXPECT_EQ(check(y, 1e-4).prepare().launches.size(), 1U);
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
