// Constant f16 and bf16 weights of matmuls and convolutions are packed from their 16 bits.

#include <sstream>

#include "graph/graph_fixture.hpp"

namespace headrace::test {
namespace {

class HalfWeights : public GraphTest {
 protected:
  Value halves(DType dtype, const Shape& shape) { return stored(dtype, noise(shape, -0.2, 0.2)); }
  /// In an f32 graph.
  Value widened(DType dtype, const Shape& shape) { return cast(halves(dtype, shape), DType::f32); }

  /// The types of the constants of at least two axes that `y` has once it is compiled.
  std::string weights_of(const Value& y) {
    std::string program, types;
    const auto keep = [&](std::string_view pass, std::string_view text) {
      if (pass == "pack") program += text;
    };
    graph.compile(context, {y}, {}, {.after_pass = keep});
    std::istringstream lines(program);
    for (std::string line; std::getline(lines, line);) {
      if (line.find("= Constant") == std::string::npos &&
          line.find("= Packed") == std::string::npos)
        continue;
      const std::size_t start = line.find(" : ") + 3;
      const std::string type = line.substr(start, line.find(']', start) + 1 - start);
      if (type.find(',') != std::string::npos) types += (types.empty() ? "" : " ") + type;
      if (!on_cpu() && line.find("= Packed") != std::string::npos) {
        EXPECT_NE(line.find("storage=" + type.substr(0, type.find('['))), std::string::npos)
            << line;
      }
    }
    return types;
  }

  /// The launches for `y` that are more than a conversion, with what they took in.
  std::vector<std::string> products_of(const Value& y, double tolerance) {
    evaluate(y, tolerance);
    std::vector<std::string> fused;
    for (const PlanSummary::Launch& launch : plan({y}).launches) {
      if (launch.flops > 0) fused.push_back(launch.fused);
    }
    return fused;
  }

  using Fused = std::vector<std::string>;
};

TEST_F(HalfWeights, StayNarrowBesideABiasAResidualAndAnActivation) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const std::string name(to_string(dtype));
    const double tolerance = dtype == DType::f16 ? 5e-3 : 4e-2;
    const Value x = cast(input(noise({5, 24})), dtype);
    const Value hidden = relu(matmul(x, transpose(halves(dtype, {40, 24}))) + halves(dtype, {40}));
    EXPECT_EQ(weights_of(hidden), name + "[24,40]");
    EXPECT_EQ(products_of(hidden, tolerance), Fused{"bias, relu"});

    const Value image = tanh(cast(input(noise({1, 16, 6, 6})), dtype));
    const Value maps = convolution(image, halves(dtype, {16, 16, 3, 3}), halves(dtype, {16}),
                                   {.padding = {1, 1, 1, 1}});
    EXPECT_EQ(weights_of(maps + image), name + "[16,16,3,3]");
    EXPECT_EQ(products_of(maps + image, tolerance), Fused{"bias, residual"});
  }
}

TEST_F(HalfWeights, OfAnF32GraphStayNarrowAndCostNoDigits) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const std::string name(to_string(dtype));
    const Value matrix = transpose(reshape(widened(dtype, {2, 64, 128}), {128, 128}));
    const Value y = matmul(input(noise({9, 128})), matrix);
    EXPECT_EQ(weights_of(y), name + "[128,128]");
    evaluate(y);
    const Value maps = convolution(input(noise({1, 8, 5, 5})), widened(dtype, {32, 8, 3, 3}));
    EXPECT_EQ(weights_of(maps), name + "[32,8,3,3]");
    evaluate(maps);
  }
}

TEST_F(HalfWeights, ServeADepthwiseConvolution) {
  evaluate(convolution(input(noise({1, 64, 5, 5})), widened(DType::f16, {64, 1, 3, 3}), {},
                       {.groups = 64}));
}

TEST_F(HalfWeights, OfProjectionsAreMergedWithTheScaleOfTheQueries) {
  const Value x = cast(input(noise({5, 32})), DType::f16);
  const auto project = [&] {
    return matmul(x, halves(DType::f16, {32, 32})) + halves(DType::f16, {32});
  };
  const auto heads = [](const Value& rows) { return reshape(rows, {5, 4, 8}); };
  const Value y = heads(project() * 0.35) * heads(project()) + heads(project());
  EXPECT_EQ(weights_of(y), "f16[32,96]");
  EXPECT_EQ(products_of(y, 5e-3), Fused{"bias"});
}

TEST_F(HalfWeights, TakeInABatchNorm) {
  const auto list = [&] { return stored(DType::f16, noise({16}, 0.5, 2)); };
  const Value maps =
      convolution(cast(input(noise({1, 8, 5, 5})), DType::f16), halves(DType::f16, {16, 8, 3, 3}));
  const Value y = relu(batch_norm(maps, list(), list(), list(), list()));
  EXPECT_EQ(weights_of(y), "f16[16,8,3,3]");
  EXPECT_EQ(products_of(y, 5e-3), Fused{"bias, relu"});
}

TEST_F(HalfWeights, OfAnF32GraphAreNotRoundedAgainForAFactor) {
  const auto scaled = [&](std::int64_t width, double factor) {
    const Value y = matmul(input(noise({3, width})), widened(DType::f16, {width, width})) * factor;
    evaluate(y);
    return y;
  };
  const auto has_own_launch = [&](const Value& y) { return plan({y}).launches.back().flops == 0; };
  const Value exact = scaled(256, 0.125), large = scaled(256, 0.3), small = scaled(32, 0.3);
  EXPECT_EQ(weights_of(exact), "f16[256,256]");
  EXPECT_FALSE(has_own_launch(exact));
  EXPECT_EQ(weights_of(large), "f16[256,256]");
  EXPECT_TRUE(has_own_launch(large));
  EXPECT_EQ(weights_of(small), "f32[32,32]");
  EXPECT_FALSE(has_own_launch(small));
}

TEST_F(HalfWeights, LeaveOutAFactorThatWouldTakeThemOutOfRange) {
  const Value x = cast(input(noise({3, 256}, 1, 2)), DType::f16);
  for (const auto& [size, factor] : {std::pair(10.0, 3e4), {1e-3, 1e-4}}) {
    const Value y = log(matmul(x, stored(DType::f16, noise({256, 256}, size, 2 * size))) * factor);
    EXPECT_EQ(weights_of(y), "f16[256,256]");
    evaluate(y, 2e-3);
  }
}

TEST_F(HalfWeights, AreFoldedWithAConstantInput) {
  const Value table = matmul(tanh(weight({2, 32})), widened(DType::f16, {32, 32}));
  const Value y = input(noise({2, 32})) + table;
  EXPECT_EQ(weights_of(y), "f32[2,32]");
  evaluate(y);
}

}  // namespace
}  // namespace headrace::test
