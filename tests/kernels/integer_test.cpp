// The kernels for bytes. Their sums are compared with exact ones: a float64 holds every one.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <deque>

#include "kernels/arithmetic.hpp"
#include "kernels/launch.hpp"
#include "kernels/reference.hpp"

namespace headrace::kernels::test {
namespace {

class Bytes : public testing::Test {
  void SetUp() override {
    if (!on_cpu()) GTEST_SKIP() << "a GPU computes on bytes as floats";
  }
};

struct ByteLayer {
  Index batch = 1, height = 1, width = 1, inputs = 1, outputs = 1;
  Window window = {};
  Index groups = 1;
  DType weights = DType::i8;
  bool centred = true;  // Whether the weights' zero points are the middle of their type.
  DType result = DType::i32;
  bool residual = false, table = false, is_matrix = false;
  int least = -128, greatest = 127;  // Of the weights, from the middle.
  Index outliers = 0;                // So many weights have any value instead.
  bool extreme = false;              // Every input is 255.
  double input_scale = 0.5;
};

double rounded(double value, const Requantization::Rounding& rule) {
  if (std::isnan(value)) return rule.low;
  return std::clamp<double>(std::nearbyint(value) + rule.zero, rule.low, rule.high);
}

// A layer's operands. Its scales are powers of two, so that f32 rounds nothing but a large sum.
class ByteCase {
 public:
  explicit ByteCase(const ByteLayer& c)
      : problem{.filter = {c.weights, c.inputs, c.outputs, c.groups, c.window, {}, c.is_matrix},
                .sizes = image_sizes(c.batch, c.height, c.width, c.window),
                .epilogue = {c.result != DType::i32, c.residual},
                .requantization = {c.result, {117, 3, 250}, {31, 31, 255}, 0.75F, 0.5F, 99}},
        layer_(c) {
    if (c.result == DType::f32) problem.epilogue.activation = Epilogue::Activation::hard_swish;
    const Index terms = c.inputs / c.groups * product(c.window.size);
    const int middle = c.weights == DType::u8 ? 128 : 0;
    Values filters = random_integers(terms * c.outputs, c.least, c.greatest);
    for (const double outlier : random_integers(c.outliers, -128, 127))
      filters[random_index(0, std::ssize(filters) - 1)] = outlier;
    shifts_ = c.centred ? Values(c.outputs) : random_integers(c.outputs, -127, 128);
    Values stored(filters.size());
    for (Index place = 0; place < std::ssize(filters); ++place) {
      stored[c.is_matrix ? place % terms * c.outputs + place / terms : place] =
          filters[place] + middle;
      centred_.push_back(filters[place] + shifts_[place / terms]);
    }
    weights_ = keep(c.weights, stored);
    for (const double power : random_integers(c.outputs, -9, -7))
      scales_.push_back(std::exp2(power - std::floor(std::log2(terms) / 2)));
  }

  Index output_count() const { return output_pixels(problem.sizes) * layer_.outputs; }

  // Packs the filters for the current target. The input and the output are left to the caller.
  Operands operands() {
    problem.filter.format = cpu::choose_format(problem.filter, {});
    const Array& packed = arrays_.emplace_back(DType::u8, cpu::packed_bytes(problem.filter), 64);
    launch(problem.filter, random_index(1, 4), {weights_, &packed});
    const auto only_if = [&](bool wanted, DType dtype, const Values& values) {
      return wanted ? keep(dtype, values) : nullptr;
    };
    return {nullptr,
            &packed,
            only_if(problem.epilogue.bias, DType::f32, bias_),
            only_if(layer_.residual, layer_.result, residual_),
            nullptr,
            keep(DType::f32, {zero_}),
            keep(DType::f32, {layer_.input_scale}),
            only_if(!layer_.centred, DType::i32, shifts_),
            keep(DType::f32, scales_),
            keep(DType::i32, offsets_),
            only_if(layer_.table, DType::u8, table_)};
  }

  Expected expected(Values input) const {
    for (double& value : input) value -= zero_;
    Expected all{reference_convolution(problem, input, centred_).values};
    const Requantization& rule = problem.requantization;
    for (Index place = 0; place < std::ssize(all.values); ++place) {
      const Index column = place % layer_.outputs;
      double& value = all.values[place];
      value = static_cast<std::int32_t>(static_cast<std::int64_t>(value + offsets_[column]));
      if (rule.result == DType::i32) continue;
      value = static_cast<float>(value) * layer_.input_scale * scales_[column];
      if (rule.result == DType::f32) continue;
      value = rounded(static_cast<float>(value + bias_[column]), rule.first);
      if (layer_.residual) {
        value = rounded((value - rule.first.zero) * rule.own_scale +
                            (residual_[place] - rule.residual_zero) * rule.residual_scale,
                        rule.second);
      }
      if (layer_.table) value = table_[static_cast<std::size_t>(value)];
    }
    if (rule.result != DType::f32) return all;
    all.tolerances.assign(all.values.size(), 1e-4);
    apply_epilogue(problem.epilogue, bias_, residual_, all);
    return all;
  }

  ConvolutionProblem problem;

 private:
  const Array* keep(DType dtype, const Values& values) {
    return &arrays_.emplace_back(dtype, values);
  }

  ByteLayer layer_;
  std::deque<Array> arrays_;
  const Array* weights_ = nullptr;
  double zero_ = layer_.extreme ? 0 : static_cast<double>(random_index(0, 255));
  Values centred_, shifts_, scales_;
  Values offsets_ = random_integers(layer_.outputs, -9000, 9000),
         bias_ = coarse_values(layer_.outputs);
  Values residual_ = random_integers(output_count(), 0, 255), table_ = random_integers(256, 0, 255);
};

void check_bytes(const ByteLayer& c, std::string_view algorithm = {}) {
  SCOPED_TRACE(testing::Message() << c.height << " x " << c.width << ", " << c.inputs << " to "
                                  << c.outputs << " in " << c.groups << ", window "
                                  << c.window.size[1] << ", to " << to_string(c.result));
  ByteCase layer(c);
  const Values input =
      random_integers(c.batch * c.height * c.width * c.inputs, c.extreme ? 255 : 0, 255);
  const Expected expected = layer.expected(input);
  const Array image(DType::u8, input);
  for_each_instruction_set([&] {
    const Array output(c.result, layer.output_count());
    Operands operands = layer.operands();
    operands[GemmSlots::input] = &image;
    operands[GemmSlots::output] = &output;
    const std::string name = launch(layer.problem, random_index(1, 5), operands);
    EXPECT_TRUE(algorithm.empty() || name == algorithm) << name;
    EXPECT_EQ(mismatch(output.values(), expected), "");
  });
}

// Each in turn of the kinds of weights and of results.
ByteLayer varied(ByteLayer layer, int round) {
  layer.weights = round % 2 == 0 ? DType::i8 : DType::u8;
  layer.centred = round % 3 == 0;
  if (round % 7 < 2) {
    layer.greatest = round % 7 == 0 ? 70 : 45;
    layer.least = -layer.greatest;
  }
  layer.result = std::array{DType::i32, DType::f32, DType::u8, DType::u8, DType::u8}[round % 5];
  layer.residual = layer.result != DType::i32 && round % 4 < 2;
  layer.table = layer.result == DType::u8 && round % 3 == 1;
  return layer;
}

TEST_F(Bytes, AMatmulIsExactForEveryShapeOfRegisterTile) {
  int round = 0;
  for (const Index m : {1, 2, 3, 4, 5, 6, 7, 61}) {
    for (const Index n : {1, 7, 16, 17, 47, 64, 131}) {
      check_bytes(
          varied({.width = m, .inputs = random_index(1, 70), .outputs = n, .is_matrix = true},
                 round++),
          m == 1 ? "int8 gemv" : "int8 gemm");
    }
  }
}

TEST_F(Bytes, ExtremeValuesDoNotSaturateAndASumTooLargeWraps) {
  for (const int weight : {-128, -65, -64, -33, -32, 32, 33, 64, 65, 127}) {
    for (const Index k : {1000, 140'001})
      check_bytes({.width = 2,
                   .inputs = k,
                   .outputs = 2,
                   .is_matrix = true,
                   .least = weight,
                   .greatest = weight,
                   .extreme = true});
  }
}

// Weights of 32 and of 64 just fit the sums of 16 bits that x86 uses without VNNI.
TEST_F(Bytes, AFewLargeWeightsAmongSmallOnesDoNotSaturate) {
  for (const int weight : {-64, -32, 32, 64}) {
    for (ByteLayer layer :
         {ByteLayer{.width = 1, .inputs = 1001, .outputs = 70, .is_matrix = true},
          ByteLayer{.width = 11, .inputs = 20'003, .outputs = 33, .is_matrix = true},
          ByteLayer{1, 4, 5, 104, 80, square_window(3, 1, 1), 2},
          ByteLayer{1, 3, 4, 268, 19, square_window(3, 1, 1)}}) {
      layer.least = layer.greatest = weight;
      layer.outliers = layer.inputs * product(layer.window.size) / 4;
      layer.extreme = true;
      check_bytes(layer);
    }
  }
}

TEST_F(Bytes, AResultBeyondAnyIntegerIsClampedAndNanGivesTheLowerBound) {
  for (const double scale : {0x1p12, 0x1p40, infinity, not_a_number}) {
    for (const bool residual : {false, true}) {
      check_bytes({.width = 11,
                   .inputs = 9,
                   .outputs = 43,
                   .result = DType::u8,
                   .residual = residual,
                   .is_matrix = true,
                   .input_scale = scale});
    }
  }
}

TEST_F(Bytes, ADeepProductAddsUpOverPhasesAndRoundsOnce) {
  for (int round = 0; round < 5; ++round) {
    check_bytes(varied({.width = 13, .inputs = 20'003, .outputs = 65, .is_matrix = true}, round));
    EXPECT_GE(tiles_launched, 2U);
  }
  check_bytes(varied({1, 3, 4, 1030, 66, square_window(3, 1, 1)}, 4));
}

TEST_F(Bytes, AConvolutionPadsWithTheZeroPoint) {
  for (int round = 0; round < 30; ++round) {
    const Index groups = round % 4 == 3 ? random_index(2, 4) : 1;
    check_bytes(varied({random_index(1, 2), random_index(9, 12), random_index(9, 14),
                        groups * random_index(2, 21), groups * random_index(1, 40), random_window(),
                        groups},
                       round),
                "int8 direct convolution");
  }
  check_bytes(varied({1, 21, 23, 3, 32, square_window(7, 2, 3)}, 2));
  check_bytes(varied({1, 5, 6, 259, 20, square_window(3, 1, 1)}, 5));
  check_bytes(varied({2, 9, 7, 58, 58, square_window(1, 2, 1)}, 13), "int8 pointwise convolution");
  check_bytes(varied({1, 9, 9, 5, 10, square_window(3), 5}, 1), "int8 direct convolution");
}

TEST_F(Bytes, ADepthwiseConvolutionIsExactForEveryWindow) {
  int round = 0;
  for (const Window& window :
       {square_window(1), square_window(3, 1, 1), square_window(3, 2, 1), square_window(5, 1, 2),
        square_window(5, 2, 2), square_window(7, 1, 3), square_window(3, 1, 4, 2),
        random_window()}) {
    for (const Index channels : {2, 16, 41, 300}) {
      check_bytes(
          varied({channels < 300 ? 2 : 1, 9, 37, channels, channels, window, channels}, round++),
          "int8 depthwise convolution");
    }
  }
}

TEST_F(Bytes, ADepthwiseConvolutionMayTakeLongStrides) {
  const Window window{{3, 3}, {1, 700}, {1, 1}, {1, 0}, {1, 0}};
  for (int round = 2; round < 4; ++round) check_bytes(varied({1, 2, 9000, 5, 5, window, 5}, round));
}

TEST_F(Bytes, AChainGivesWhatItsStagesDo) {
  using Chain = ConvolutionChainProblem;
  const Window window = square_window(3, 2, 1);
  ByteCase stages[] = {ByteCase({.batch = 2,
                                 .height = 21,
                                 .width = 9,
                                 .inputs = 6,
                                 .outputs = 35,
                                 .result = DType::u8,
                                 .table = true}),
                       ByteCase({2, 21, 9, 35, 35, window, 35, DType::u8, false, DType::u8}),
                       ByteCase({.batch = 2,
                                 .height = 11,
                                 .width = 5,
                                 .inputs = 35,
                                 .outputs = 18,
                                 .result = DType::u8,
                                 .residual = true})};
  Values values = random_integers(Index{2} * 21 * 9 * 6, 0, 255);
  const Array image(DType::u8, values);
  for (const ByteCase& stage : stages) values = stage.expected(values).values;
  for_each_instruction_set([&] {
    Chain chain;
    Operands operands;
    for (ByteCase& stage : stages) {
      std::ranges::copy(stage.operands(), std::back_inserter(operands));
      chain.stages.push_back(stage.problem);
    }
    const Array output(DType::u8, std::ssize(values));
    operands[GemmSlots::input] = &image;
    operands[Chain::slot(2, GemmSlots::output)] = &output;
    launch(chain, random_index(1, 7), operands);
    EXPECT_EQ(mismatch(output.values(), {values}), "");
  });
}

TEST_F(Bytes, PoolsLeaveOutThePadding) {
  using enum PoolProblem::Kind;
  for (const PoolProblem::Kind kind : {max, average, average_with_padding}) {
    for (const auto& [channels, window] :
         {std::pair{3, random_window()}, {83, random_window()}, {1500, square_window(11)}}) {
      const PoolProblem problem{kind, DType::u8, channels, window, image_sizes(2, 11, 12, window),
                                77};
      const Values input = random_integers(Index{2} * 11 * 12 * channels, 0, 255);
      Values centred = input;
      for (double& value : centred) value -= kind == max ? 0 : problem.zero_point;
      const Values expected = reference_pool(problem, centred).values;
      const Array image(DType::u8, input);
      for_each_instruction_set([&] {
        const Array output(kind == max ? DType::u8 : DType::f32, std::ssize(expected));
        launch(problem, random_index(1, 5), {&image, &output});
        EXPECT_EQ(mismatch(output.values(), {expected, Values(expected.size(), 2e-5)}), "");
      });
    }
  }
}

TEST_F(Bytes, ATableGivesEachByteItsEntry) {
  const Values table = random_integers(256, 0, 255);
  for (const Index count : {1, 63, 64, 50'001}) {
    const Values input = random_integers(count, 0, 255);
    Values expected;
    for (const double byte : input) expected.push_back(table[static_cast<std::size_t>(byte)]);
    const Array bytes(DType::u8, input), entries(DType::u8, table);
    for_each_instruction_set([&] {
      const Array output(DType::u8, count);
      launch(LookupProblem{count}, 3, {&bytes, &entries, &output});
      EXPECT_EQ(mismatch(output.values(), {expected}), "");
    });
  }
}

TEST_F(Bytes, ARangeCoversItsValuesAndZero) {
  const auto check = [](Values values, double special, const Values& expected) {
    values[random_index(0, std::ssize(values) - 1)] = special;
    const Array input(DType::f32, values);
    for_each_instruction_set([&] {
      const Array output(DType::f32, 2);
      launch(FitRangeProblem{std::ssize(values)}, 4, {&input, &output});
      EXPECT_EQ(mismatch(output.values(), {expected}), "") << special;
    });
  };
  for (const std::size_t count : {19, 300'007}) {
    check(Values(count, 3), 510, {2, 0});
    check(Values(count, -3), -510, {2, 255});
    check(Values(count, 200), -55, {1, 55});
    check(Values(count, 0), -0.0, {1, 0});
    check(Values(count, 1), not_a_number, {not_a_number, 0});
    check(Values(count, 1), -not_a_number, {not_a_number, 0});
  }
}

TEST_F(Bytes, QuantizingRoundsTiesToEvenAndSaturates) {
  const Values input{0.25, 0.75, -0.25, -0.75,    1.3,       126,
                     1e9,  -1e9, 3e38,  infinity, -infinity, not_a_number};
  const Values bytes{3, 5, 3, 1, 6, 255, 255, 0, 255, 255, 0, 0};
  Values restored;
  for (const double byte : bytes) restored.push_back((byte - 3) / 2);
  const auto check = [](ScalarOp op, DType from, const Values& given, DType to,
                        const Values& expected) {
    const Index count = std::ssize(given);
    const ElementwiseProblem problem{
        {count}, {{from, {1}}, {DType::f32, {0}}, {DType::f32, {0}}}, {{op, to, {0, 1, 2}}}, {1}};
    const Array x(from, given), scale(DType::f32, Values{0.5}), zero(DType::f32, Values{3}),
        output(to, count);
    launch(problem, 1, {&x, &scale, &zero, &output});
    EXPECT_EQ(mismatch(output.values(), {expected}), "");
  };
  for_each_instruction_set([&] {
    check(ScalarOp::quantize, DType::f32, input, DType::u8, bytes);
    check(ScalarOp::dequantize, DType::u8, bytes, DType::f32, restored);
  });
}

}  // namespace
}  // namespace headrace::kernels::test
