// Products with block-quantised weights, and what a GPU fuses into those of few rows.

#include "graph/graph_fixture.hpp"
#include "headrace/onnx.hpp"

namespace headrace::test {
namespace {

class BlockWeights : public GraphTest {
 protected:
  static constexpr std::int64_t width = 96;

  /// Multiplies by a new matrix of `width` columns.
  Value project(const Value& x, std::int64_t bits = 4, std::int64_t block = 32) {
    const Shape blocks{width, (width + block - 1) / block};
    const Value codes =
        graph.constant(noise<std::uint8_t>({width, blocks[1], block * bits / 8}, 0, 255));
    const double scale = 0.25 / static_cast<double>(1 << bits);
    return onnx_node(graph, "com.microsoft.MatMulNBits", {x, codes, weight(blocks, -scale, scale)},
                     {{"K", width}, {"N", width}, {"bits", bits}, {"block_size", block}})
        .front();
  }

  Value feed_forward(const Value& x) {
    const Value normal = rms_norm(x, weight({width}, 0.5, 2));
    return x + project(silu(project(normal)) * project(normal));
  }

  using Fused = std::vector<std::string>;

  /// What each launch took in, after checking that the targets come out right.
  Fused fused(const std::vector<Value>& targets) {
    evaluate(targets);
    Fused all;
    for (const PlanSummary::Launch& launch : plan(targets).launches) all.push_back(launch.fused);
    return all;
  }
};

TEST_F(BlockWeights, AGpuRunsAFeedForwardLayerOfFewRowsInTwoLaunches) {
  const Fused one = fused({feed_forward(input(noise({1, width})))});
  const Fused few = fused({feed_forward(input(noise({2, 3, width})))});
  if (on_cpu()) return;
  EXPECT_EQ(one, (Fused{"rms norm, silu, gate", "bias"}));
  EXPECT_EQ(few, (Fused{"rms norm, silu, gate", "residual"}));
}

TEST_F(BlockWeights, AGpuWidensThemForManyRowsInEachRun) {
  const Value y = feed_forward(input(noise({33, width})));
  EXPECT_EQ(launches_of("widen blocks", {y}), on_cpu() ? 0 : 3);
  EXPECT_LT(plan({y}).constant_bytes, 3 * width * width);
}

TEST_F(BlockWeights, NothingJoinsTheEpilogueBeforeAGate) {
  const Value x = input(noise({2, width}));
  const Value clipped = relu(relu(project(x)) * project(x));
  const Value shifted = project(x) * project(x) + x;
  EXPECT_EQ(launches({clipped}), on_cpu() ? 3 : 2);
  EXPECT_EQ(launches({shifted}), on_cpu() ? 3 : 2);
}

TEST_F(BlockWeights, OnlyTwinsThatNothingElseReadsMakeAGate) {
  const Value x = input(noise({2, width})), other = input(noise({2, width}));
  const Value shared = project(x);
  EXPECT_EQ(launches({gelu(project(x)) * project(other)}), 3);
  EXPECT_EQ(launches({gelu(project(x)) * project(x, 8)}), 3);
  EXPECT_EQ(launches({gelu(project(x)) * project(x, 4, 64)}), 3);
  EXPECT_EQ(launches({gelu(project(x)) * (project(x) + weight({width}))}), 3);
  EXPECT_EQ(launches({gelu(project(x)) * shared, shared}), 3);
  EXPECT_EQ(launches({gelu(project(x)) * project(rms_norm(x))}), on_cpu() ? 4 : 3);
}

TEST_F(BlockWeights, ANormStaysIfItIsCentredOrHasOtherUsers) {
  const Value x = input(noise({2, width}, 0, 1)), normal = rms_norm(x);
  EXPECT_EQ(launches({project(layer_norm(x))}), 2);
  EXPECT_EQ(launches({project(normal), normal}), 2);
}

TEST_F(BlockWeights, TakeRowsThatAreSlicedOrTransposed) {
  const Value wide = input(noise({3, width + 5}));
  evaluate(project(rms_norm(slice(wide, 1, 1, width + 1))));
  evaluate(project(transpose(input(noise({width, 3})))));
}

}  // namespace
}  // namespace headrace::test
