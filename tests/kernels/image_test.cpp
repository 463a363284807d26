#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <optional>
#include <string_view>

#include "kernels/filter_packing.hpp"
#include "kernels/launch.hpp"
#include "kernels/reference.hpp"

namespace headrace::kernels::test {
namespace {

struct Layer {
  Index batch = 1, height = 1, width = 1, inputs = 1, outputs = 1;
  Window window;
  Index groups = 1;
  Epilogue epilogue{true, true, Epilogue::Activation::clip, -2, 3};
  DType dtype = DType::f32;
  Index expected_pixels = 0;
  Values special = {};                 // Each replaces one element of the input.
  std::optional<double> dimming = {};  // A factor for some rectangles of the input.
  Factors factors = {};
};

Values alternating_signs(std::size_t count) {
  Values signs(count, 1);
  for (std::size_t index = 1; index < count; index += 2) signs[index] = -1;
  return signs;
}

FilterProblem filters_of(const Layer& layer) {
  FilterProblem filters{layer.dtype, layer.inputs, layer.outputs, layer.groups, layer.window};
  const DType storage = is_half(layer.factors.weights) ? layer.factors.weights : layer.dtype;
  filters.format = on_cpu() ? cpu::choose_format(filters, {layer.expected_pixels})
                            : WeightFormat{storage, gpu_filter_layout(filters)};
  return filters;
}

// `algorithm` is what the CPU is to choose, or empty if that depends on its vectors.
void check_layer(const Layer& c, std::string_view algorithm) {
  SCOPED_TRACE(testing::Message() << c.height << " x " << c.width << ", " << c.inputs << " to "
                                  << c.outputs << ", window " << c.window.size[1] << " stride "
                                  << c.window.stride[1]);
  ConvolutionProblem problem{filters_of(c), image_sizes(c.batch, c.height, c.width, c.window),
                             c.epilogue, c.factors.rounded};
  const auto draw = [&](Index count) {
    return c.factors.rounded ? coarse_values(count) : random_values(count);
  };
  Values input = draw(c.batch * c.height * c.width * c.inputs);
  const Values filters =
      draw(c.outputs * c.inputs / c.groups * c.window.size[0] * c.window.size[1]);
  for (Index pixel = 0; c.dimming && pixel < c.batch * c.height * c.width; ++pixel) {
    if (pixel % c.width % 13 > 6 || pixel / c.width % 11 < 3) continue;
    for (double& value : std::span(input).subspan(pixel * c.inputs, c.inputs)) value *= *c.dimming;
  }
  for (const double value : c.special) input[random_index(0, std::ssize(input) - 1)] = value;
  Expected expected = reference_convolution(problem, input, filters);
  if (on_cpu() && algorithm == "winograd convolution") {
    // Its error follows the size of the values in a window, whichever taps they meet.
    const Expected sizes = reference_convolution(problem, input, alternating_signs(filters.size()));
    std::ranges::transform(sizes.tolerances, expected.tolerances.begin(),
                           [](double tolerance) { return 2 * tolerance; });
  }
  const Values bias = random_values(c.outputs),
               residual = random_values(std::ssize(expected.values));
  // cuDNN's sums are stored in the type of its factors.
  for (std::size_t place = 0; is_half(c.factors.weights) && place < residual.size(); ++place)
    expected.tolerances[place] += std::abs(expected.values[place]) * roundoff(c.factors.weights);
  apply_epilogue(c.epilogue, bias, residual, expected);

  const Array image(c.dtype, input), weights(c.dtype, filters);
  const Array offsets(c.dtype, bias), addend(c.dtype, residual);
  for_each_target([&](const char* target) {
    const std::size_t workers = random_index(1, 5);
    problem.filter = filters_of(c);  // The format depends on the width of the vectors.
    FilterProblem unpadded = problem.filter;
    unpadded.window.pad_begin = unpadded.window.pad_end = {};
    const std::size_t bytes =
        on_cpu() ? cpu::packed_bytes(unpadded) : filters.size() * size_of(c.dtype);
    const Array packed(DType::u8, static_cast<Index>(bytes), 64);
    launch(unpadded, workers, {&weights, &packed});
    const Array output(c.dtype, std::ssize(residual));
    const std::string name = launch(problem, workers,
                                    {&image, &packed, c.epilogue.bias ? &offsets : nullptr,
                                     c.epilogue.residual ? &addend : nullptr, &output});
    EXPECT_TRUE(!on_cpu() || algorithm.empty() || name == algorithm) << target << " chose " << name;
    EXPECT_EQ(mismatch(output.values(), expected), "")
        << target << ", " << name << ", workers " << workers;
  });
}

// Any convolution, a depthwise one and a pointwise one, against the same one after the other.
void check_chain(Index height, std::size_t workers) {
  const Index batch = random_index(1, 2), inputs = random_index(1, 9), wide = random_index(2, 40);
  const Layer layers[] = {
      {.inputs = inputs, .outputs = wide, .window = random_window(), .epilogue = {.bias = true}},
      {.inputs = wide,
       .outputs = wide,
       .window = random_window(),
       .groups = wide,
       .epilogue = {.activation = Epilogue::Activation::silu}},
      {.inputs = wide, .outputs = 19, .window = square_window(1)}};
  ConvolutionChainProblem chain;
  std::deque<Array> arrays;
  std::array<Index, 2> size{height, 35};
  const Array* const image =
      &arrays.emplace_back(DType::f32, random_values(batch * height * 35 * inputs));
  const Array *result = image, *residual = nullptr;
  std::vector<const Array*> filters, biases;
  for (const Layer& layer : layers) {
    const FilterProblem filter = filters_of(layer);
    const ConvolutionProblem& stage = chain.stages.emplace_back(ConvolutionProblem{
        filter, image_sizes(batch, size[0], size[1], layer.window), layer.epilogue});
    size = stage.sizes.output;
    const Index count = batch * size[0] * size[1] * layer.outputs;
    const Array weights(DType::f32, random_values(layer.outputs * layer.inputs / layer.groups *
                                                  layer.window.size[0] * layer.window.size[1]));
    filters.push_back(&arrays.emplace_back(DType::u8, cpu::packed_bytes(filter), 64));
    launch(filter, 1, {&weights, filters.back()});
    biases.push_back(&arrays.emplace_back(DType::f32, random_values(layer.outputs)));
    residual = &arrays.emplace_back(DType::f32, random_values(count));
    const Array* const output = &arrays.emplace_back(DType::f32, count);
    launch(stage, 1, {result, filters.back(), biases.back(), residual, output});
    result = output;
  }
  const Values expected = result->values();
  const Array output(DType::f32, std::ssize(expected));
  using Chain = ConvolutionChainProblem;
  Operands operands(chain.stages.size() * Chain::stage_slots);
  for (std::size_t stage = 0; stage < chain.stages.size(); ++stage) {
    operands[Chain::slot(stage, GemmSlots::weights)] = filters[stage];
    operands[Chain::slot(stage, GemmSlots::bias)] = biases[stage];
  }
  operands[GemmSlots::input] = image;
  operands[Chain::slot(2, GemmSlots::residual)] = residual;
  operands[Chain::slot(2, GemmSlots::output)] = &output;
  launch(chain, workers, operands);
  EXPECT_EQ(mismatch(output.values(), {expected, Values(expected.size(), 1e-4)}), "")
      << height << " rows, " << workers << " workers";
}

TEST(Convolution, AChainGivesWhatItsStagesDoHoweverItIsCutIntoBands) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU launches each convolution alone";
  for_each_target([](const char* target) {
    SCOPED_TRACE(target);
    for (const std::size_t workers : {1, 2, 3, 5, 7, 61})
      check_chain(random_index(35, 50), workers);
  });
}

TEST(Convolution, PointwiseFiltersMayStrideAndPad) {
  check_layer({2, 23, 19, 24, 70, square_window(1)}, "pointwise convolution");
  check_layer({1, 15, 14, 67, 33, square_window(1, 2)}, "pointwise convolution");
  check_layer({1, 5, 4, 8, 16, square_window(1, 1, 2)}, "pointwise convolution");
}

TEST(Convolution, StemsWithThreeChannelsAreRightAtTheBorders) {
  check_layer({2, 37, 41, 3, 64, square_window(7, 2, 3)}, "direct convolution");
  check_layer({1, 64, 64, 3, 32, square_window(3, 2, 1)}, "direct convolution");
  check_layer({1, 2, 3, 3, 5, square_window(7, 1, 3)}, "direct convolution");
}

TEST(Convolution, AnyWindowAndGroupingIsRight) {
  for (int round = 0; round < 40; ++round) {
    const Index groups = round % 3 + 1;
    const Index inputs = groups * random_index(1, 9), outputs = groups * random_index(2, 37);
    check_layer({random_index(1, 2), random_index(9, 14), random_index(9, 14), inputs, outputs,
                 random_window(), groups},
                inputs == outputs ? "" : "direct convolution");
  }
}

TEST(Convolution, GroupsThatFitAVectorAreRightAndKeepNaNToThemselves) {
  for (const Index size : {2, 4, 8, 16}) {
    for (const Window& window : {square_window(3, 1, 1), square_window(3, 2, 1), random_window()}) {
      Layer layer{2, 9, 14, 5 * size, 5 * size, window, 5};
      layer.special = {not_a_number, infinity};
      check_layer(layer, "");
    }
  }
}

TEST(Convolution, ALibraryMayTakeAnyWindowAndEpilogue) {
  const Candidates libraries("library");
  check_layer({1, 5, 4, 128, 132, square_window(1)}, "pointwise convolution");
  check_layer({2, 7, 6, 16, 129, square_window(3, 2, 1)}, "direct convolution");
  check_layer({1, 7, 6, 15, 128, square_window(3, 2, 2, 2), 1, {.bias = true}},
              "direct convolution");
  const Epilogue relu{true, true, Epilogue::Activation::clip, 0, static_cast<float>(infinity)};
  Layer poisoned{1, 7, 6, 16, 128, square_window(3, 2, 1), 1, relu};
  poisoned.special = {not_a_number};
  check_layer(poisoned, "direct convolution");
}

TEST(Convolution, CandidatesTakeGroupsPaddingAndStems) {
  if (on_cpu()) GTEST_SKIP() << "only a GPU has candidates";
  const Candidates all;
  check_layer({2, 5, 4, 32, 24, square_window(3, 2, 2, 2), 2}, "");
  check_layer({1, 9, 7, 3, 12, square_window(5, 2, 2)}, "");
  check_layer({1, 3, 2, 16, 24, square_window(3, 2, 1), 2}, "");
}

TEST(Convolution, CandidatesForDepthwiseLayersAreRightAtTheEndsOfTheirStrips) {
  if (on_cpu()) GTEST_SKIP() << "only a GPU has candidates";
  const Candidates all;
  check_layer({2, 5, 7, 8, 8, square_window(3, 1, 1), 8}, "");
  check_layer({2, 6, 9, 8, 8, {{2, 5}, {1, 2}, {2, 1}, {1, 2}, {0, 2}}, 8}, "");
}

TEST(Convolution, TensorCoresAndLibrariesTakeFiltersOfEveryType) {
  if (on_cpu() || !gpu_target()->tensor_cores) GTEST_SKIP() << "the device has no tensor cores";
  const Candidates all;
  for (const DType weights : {DType::f16, DType::bf16, DType::f32}) {
    Layer wide{2, 5, 4, 64, 32, square_window(3, 2, 1)},
        stem{1, 9, 7, 3, 12, square_window(5, 2, 2)};
    wide.factors = stem.factors = {weights, true};
    wide.special = {0x1p20};
    check_layer(wide, "");
    check_layer(stem, "");
  }
}

TEST(Convolution, SmallGroupedAndDepthwiseLayersAreRight) {
  check_layer({1, 5, 4, 6, 18, square_window(3, 2, 1), 2}, "direct convolution");
  check_layer({1, 5, 4, 6, 4, square_window(3, 2, 1), 2}, "direct convolution");
  check_layer({1, 5, 4, 6, 6, square_window(3, 1, 1), 6}, "depthwise convolution");
}

TEST(Convolution, OneDimensionIsAnImageOfHeightOne) {
  check_layer({2, 1, 301, 70, 21, {{1, 5}, {1, 2}, {1, 1}, {0, 2}, {0, 1}}}, "direct convolution");
}

TEST(Convolution, DeepFiltersAddUpOverPhases) {
  check_layer({1, 7, 7, 1030, 67, square_window(3, 2, 1)}, "direct convolution");
  check_layer({1, 3, 3, 4500, 64, square_window(2, 1, 1)}, "direct convolution");
  check_layer({1, 1, 90, 60, 64, {{1, 81}, {1, 1}, {1, 1}, {0, 4}, {0, 4}}}, "direct convolution");
}

TEST(Convolution, WinogradIsRightForRaggedPatchesAndAnyPadding) {
  for (int round = 0; round < 28; ++round) {
    Layer layer{random_index(1, 2),   random_index(3, 15),  random_index(3, 15),
                random_index(16, 40), random_index(16, 70), square_window(3)};
    layer.window.pad_begin = {random_index(0, 2), random_index(0, 2)};
    layer.window.pad_end = {random_index(0, 2), random_index(0, 2)};
    layer.epilogue = {
        round % 3 != 0, round % 5 != 0, static_cast<Epilogue::Activation>(round % 9), 0, 1, 0.25};
    layer.expected_pixels = round % 2 == 0 ? 100 : 10'000;
    check_layer(layer, "winograd convolution");
  }
}

TEST(Convolution, WinogradKeepsNaNAndInfinityToTheWindowsThatReadThem) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  for (int round = 0; round < 12; ++round) {
    const Index channels = round < 10 ? 20 : 130;
    Layer layer{1, 11, 10, channels, channels + 3, square_window(3, 1, 1)};
    if (round % 3 == 0) layer.epilogue = {};
    layer.expected_pixels = round % 2 == 0 ? 100 : 10'000;
    layer.special = {std::numeric_limits<double>::quiet_NaN(), infinity, -infinity};
    check_layer(layer, "winograd convolution");
  }
}

TEST(Convolution, WinogradGivesZeroForAWindowOfZerosAndKeepsLargeValuesToTheirWindows) {
  for (const Index channels : {21, 130}) {
    for (const double dimming : {0.0, 0x1p-20, 0x1p-100, 0x1p70}) {
      Layer layer{2, 14, 17, channels, channels + 3, square_window(3, 1, 1), 1, {}};
      layer.dimming = dimming;
      layer.special = {1e9};
      layer.expected_pixels = channels == 21 && dimming == 0x1p-20 ? 100 : 10'000;
      check_layer(layer, "winograd convolution");
    }
  }
}

TEST(Convolution, WinogradAppliesTheWholeEpilogueToTheOutputsThatItMakesAgain) {
  for (const auto activation : {Epilogue::Activation::clip, Epilogue::Activation::silu}) {
    Layer layer{1, 14, 17, 16, 70, square_window(3, 1, 1), 1, {true, true, activation, 0, 1}};
    layer.dimming = 0;
    check_layer(layer, "winograd convolution");
  }
}

TEST(Convolution, WinogradWithLargeFiltersRunsInPhasesOverLargeImages) {
  for (const Index expected_pixels : {100, 100'000}) {
    Layer wide{1, 9, 7, 259, 131, square_window(3, 1, 1)};
    Layer large{1, 29, 27, 1100, 17, square_window(3, 1, 1)};
    wide.expected_pixels = large.expected_pixels = expected_pixels;
    check_layer(wide, "winograd convolution");
    if (expected_pixels == 100) check_layer(large, "winograd convolution");
  }
}

TEST(Convolution, DepthwiseIsRightForCommonAndOddWindows) {
  for (const Index size : {3, 5, 7}) {
    for (const Index stride : {1, 2}) {
      check_layer({2, 13, 15, 35, 35, square_window(size, stride, size / 2), 35},
                  "depthwise convolution");
    }
  }
  for (int round = 0; round < 20; ++round) {
    const Index channels = random_index(2, 40);
    const Epilogue epilogue{
        round % 2 == 0, round % 3 == 0, static_cast<Epilogue::Activation>(round % 9), 0, 1, 0.25};
    check_layer(
        {1, 11, random_index(9, 20), channels, channels, random_window(), channels, epilogue},
        "depthwise convolution");
  }
  check_layer({1, 57, 55, 48, 48, square_window(3, 1, 1), 48}, "depthwise convolution");
}

TEST(Convolution, VeryLongFiltersAreCutIntoShortTiles) {
  if (!on_cpu()) GTEST_SKIP() << "only the CPU has tiles";
  const auto long_window = [](Index rows, Index taps) {
    return Window{{rows, taps}, {1, 1}, {1, 1}, {rows / 2, 1}, {0, 1}};
  };
  check_layer({1, 2, 40'000, 2, 2, long_window(3, 40'001), 2}, "depthwise convolution");
  EXPECT_GE(tiles_launched, 2U);
  check_layer({1, 1, 20'000, 3, 2, long_window(1, 20'000)}, "direct convolution");
  EXPECT_GE(tiles_launched, 3U);
  check_layer({1, 1, 2999, 7, 1, long_window(1, 3000), 1, {}, DType::f64}, "scalar convolution");
  EXPECT_GE(tiles_launched, 4U);
}

TEST(Convolution, DoublesKeepTheirPrecision) {
  if (!has_doubles()) GTEST_SKIP() << "the device has no f64";
  check_layer({2, 11, 10, 6, 9, random_window(), 3, {}, DType::f64}, "scalar convolution");
}

void check_pool(const PoolProblem& problem) {
  const ImageSizes& sizes = problem.sizes;
  Values input = random_values(sizes.batch * sizes.input[0] * sizes.input[1] * problem.channels);
  input[input.size() / 2] = not_a_number;
  input[input.size() / 3] = -infinity;
  const Expected expected = reference_pool(problem, input);
  const Array image(problem.dtype, input), output(problem.dtype, std::ssize(expected.values));
  launch(problem, 3, {&image, &output});
  EXPECT_EQ(mismatch(output.values(), expected), "") << "kind " << static_cast<int>(problem.kind);
}

TEST_ON_EACH_TARGET(Pool, CountsPaddingOnlyWhenAskedAndNeverPastItsEnd) {
  for (int round = 0; round < 36; ++round) {
    const Window window = random_window();
    check_pool({static_cast<PoolProblem::Kind>(round % 3), round % 4 == 0 ? DType::f64 : DType::f32,
                random_index(1, 40), window,
                image_sizes(2, random_index(9, 15), random_index(9, 15), window, round % 2 == 1)});
  }
}

TEST(Pool, ACandidateTakesRunsOfChannels) {
  if (on_cpu()) GTEST_SKIP() << "only a GPU has candidates";
  const Candidates all;
  for_each_target([](const char* /*target*/) {
    for (const int kind : {0, 1, 2}) {
      for (const Window& window : {square_window(3, 2, 1), square_window(6, 2, 2)}) {
        check_pool({static_cast<PoolProblem::Kind>(kind), DType::f32, 8, window,
                    image_sizes(2, 8, 7, window, true)});
      }
    }
  });
}

TEST_ON_EACH_TARGET(Pool, AWindowMayBeTheWholeImage) {
  for (const int kind : {0, 1, 2}) {
    check_pool({static_cast<PoolProblem::Kind>(kind), DType::f32, 301, square_window(7),
                image_sizes(2, 7, 7, square_window(7))});
  }
}

}  // namespace
}  // namespace headrace::kernels::test
