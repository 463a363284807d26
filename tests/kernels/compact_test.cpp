// Products in f32 whose weights are stored in fewer bits.

#include <gtest/gtest.h>

#include <cmath>
#include <optional>

#include "kernels/arithmetic.hpp"
#include "kernels/cpu/extensions.hpp"
#include "kernels/cpu/simd/routines.hpp"
#include "kernels/launch.hpp"
#include "kernels/reference.hpp"

namespace headrace::kernels::test {
namespace {

using Layout = WeightFormat::Layout;

class CompactWeights : public testing::Test {
  void SetUp() override {
    if (!on_cpu()) GTEST_SKIP() << "these formats are the CPU's";
  }
};

constexpr Epilogue whole_epilogue{true, true, Epilogue::Activation::leaky_relu, 0, 0, 0.25};

Values stored_as(DType dtype, const Values& values) { return Array(dtype, values).values(); }

bool can_run(const WeightFormat& format) {
  return (format.layout != Layout::pairs && format.layout != Layout::winograd_pairs) ||
         (cpu::extensions().bf16_dots && cpu::gemm_routines().pairs.prepare != nullptr);
}

// `a` and `b` are what the kernel should multiply, and `given` is what it gets for `a`.
template <class Pack>
void check_packed_product(const Pack& pack, const Operands& weights, Index m, const Values& given,
                          const Values& a, const Values& b) {
  const Index k = pack.k, n = pack.n;
  SCOPED_TRACE(testing::Message() << m << " x " << k << " x " << n);
  const MatmulProblem problem{DType::f32, {}, m, k, n, {k, 1}, {n, 1}, pack.format, whole_epilogue};
  const Values bias = random_values(n), residual = random_values(m * n);
  Expected expected = reference_matmul(problem, a, b);
  apply_epilogue(whole_epilogue, bias, residual, expected);
  const Array left(DType::f32, given), offsets(DType::f32, bias), addend(DType::f32, residual);
  for_each_instruction_set([&] {
    if (!can_run(pack.format)) return;
    const Array packed(DType::u8, static_cast<Index>(cpu::packed_bytes(pack)), 64),
        output(DType::f32, m * n);
    Operands operands = weights;
    operands.insert(operands.begin() + 1, &packed);
    launch(pack, random_index(1, 4), operands);
    launch(problem, random_index(1, 5), {&left, &packed, &offsets, &addend, &output});
    EXPECT_EQ(mismatch(output.values(), expected), "");
  });
}

void check_halves(DType dtype, const WeightFormat& format, Index m, Index k, Index n) {
  const Values a = random_values(m * k), b = stored_as(dtype, random_values(k * n));
  const Array matrix(dtype, b);
  const DType factors = format.layout == Layout::pairs ? DType::bf16 : DType::f32;
  check_packed_product(PackMatrixProblem{k, n, n, 1, 0, n, dtype, format}, {&matrix}, m, a,
                       stored_as(factors, a), stored_as(factors, b));
}

TEST_F(CompactWeights, AMatrixInSixteenBitsLosesNothing) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const Index m : {1, 2, 3, 4, 5, 6, 50}) {
      for (const Index n : {3, 32, 45, 128})
        check_halves(dtype, {dtype, Layout::panels}, m, random_index(1, 70), n);
    }
    check_halves(dtype, {dtype, Layout::panels}, 13, 9001, 67);
  }
}

TEST_F(CompactWeights, PairsRoundBothFactorsToBf16) {
  if (!can_run({DType::bf16, Layout::pairs})) GTEST_SKIP() << "the processor has no bf16 products";
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    for (const Index m : {1, 2, 3, 4, 5, 6, 50}) {
      for (const Index n : {3, 32, 45, 128})
        check_halves(dtype, {DType::bf16, Layout::pairs}, m, 2 * random_index(1, 40), n);
    }
  }
  check_halves(DType::f32, {DType::bf16, Layout::pairs}, 13, 9002, 67);
}

// With `special`, that value takes the place of one of the input's.
void check_filters(FilterProblem filter, Index height, Index width,
                   std::optional<double> special = {}) {
  const ConvolutionProblem problem{filter, image_sizes(2, height, width, filter.window),
                                   whole_epilogue};
  // Sums of a few coarse values, and halves of those, are exact in bf16.
  const auto draw = [&](Index count) {
    return filter.format.layout == Layout::winograd_pairs ? coarse_values(count)
                                                          : random_values(count);
  };
  Values input = draw(2 * height * width * filter.input_channels);
  if (special) input[(width + 4) * filter.input_channels] = *special;
  const Values filters =
      stored_as(filter.dtype, draw(filter.output_channels * filter.input_channels / filter.groups *
                                   product(filter.window.size)));
  const DType factors = filter.format.layout == Layout::pairs ? DType::bf16 : DType::f32;
  Expected expected =
      reference_convolution(problem, stored_as(factors, input), stored_as(factors, filters));
  for (double& tolerance : expected.tolerances) tolerance *= 4;  // For Winograd's transforms.
  const Values bias = random_values(filter.output_channels),
               residual = random_values(std::ssize(expected.values));
  apply_epilogue(whole_epilogue, bias, residual, expected);
  const Array image(DType::f32, input), weights(filter.dtype, filters), offsets(DType::f32, bias),
      addend(DType::f32, residual);
  for_each_instruction_set([&] {
    if (!can_run(filter.format)) return;
    const Array packed(DType::u8, static_cast<Index>(cpu::packed_bytes(filter)), 64),
        output(DType::f32, std::ssize(residual));
    launch(filter, random_index(1, 4), {&weights, &packed});
    const std::string name =
        launch(problem, random_index(1, 5), {&image, &packed, &offsets, &addend, &output});
    EXPECT_EQ(mismatch(output.values(), expected), "") << name;
  });
}

TEST_F(CompactWeights, FiltersInSixteenBitsServeEveryAlgorithm) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    check_filters({dtype, 5, 37, 1, random_window(), {dtype, Layout::panels}}, 9, 11);
    check_filters({dtype, 12, 40, 2, random_window(), {dtype, Layout::panels}}, 9, 11);
    check_filters({dtype, 21, 21, 21, random_window(), {DType::f32, Layout::depthwise}}, 9, 11);
    const Window three = square_window(3, 1, 1);
    check_filters({dtype, 17, 70, 1, three, {dtype, Layout::winograd_2}}, 7, 6, not_a_number);
    check_filters({dtype, 200, 70, 1, three, {dtype, Layout::winograd_2}}, 3, 6);
    check_filters({dtype, 90, 70, 1, three, {dtype, Layout::winograd_4}}, 7, 6, 1e6);
    check_filters({dtype, 74, 70, 1, three, {DType::bf16, Layout::winograd_pairs}}, 7, 6,
                  not_a_number);
    check_filters({dtype, 6, 37, 1, random_window(), {DType::bf16, Layout::pairs}}, 9, 11);
  }
  for (const Index groups : {1, 3})
    check_filters(
        {DType::f32, 3 * groups, 21, groups, square_window(3, 2, 1), {DType::bf16, Layout::pairs}},
        8, 9, not_a_number);
  check_filters({DType::f32, 34, 20, 1, square_window(3), {DType::bf16, Layout::winograd_pairs}}, 8,
                5);
  check_filters({DType::f32, 260, 20, 2, square_window(3, 1, 1), {DType::bf16, Layout::pairs}}, 4,
                5);
}

// What rounding each block to signed bytes leaves of the rows.
Values rounded_blocks(Values rows, Index k, Index length) {
  for (Index row = 0; row < std::ssize(rows); row += k) {
    for (Index first = 0; first < k; first += length) {
      const std::span block(&rows[row + first], std::min(length, k - first));
      float largest = 0;
      for (const double value : block)
        largest = std::max(largest, std::abs(static_cast<float>(value)));
      for (double& value : block)
        value = largest == 0 ? 0 : std::nearbyint(value * (127 / largest)) * (largest / 127);
    }
  }
  return rows;
}

// With `extreme`, every byte of the codes is that, and each row's inputs are all 1 or all -1.
void check_blocks(const WeightFormat& format, Index m, Index k, Index n,
                  std::optional<int> extreme = {}) {
  const auto [bits, length, zero_points, rounds_input] = format.blocks;
  SCOPED_TRACE(testing::Message() << bits << " bits in " << length
                                  << (rounds_input ? ", rounded" : ""));
  const Index blocks = divide_up(k, length);
  const Values bytes =
      random_integers(n * blocks * length * bits / 8, extreme.value_or(0), extreme.value_or(255));
  const Values scales = stored_as(format.storage, random_values(n * blocks));
  const Values zeros = zero_points ? random_integers(n * blocks, 0, (1 << bits) - 1)
                                   : Values(n * blocks, 1 << (bits - 1));
  Values b(k * n);
  for (Index place = 0; place < k * n; ++place) {
    const Index code = place % n * blocks * length + place / n;
    const int value =
        static_cast<int>(bytes[code * bits / 8]) >> code * bits % 8 & ((1 << bits) - 1);
    b[place] = (value - zeros[code / length]) * scales[code / length];
  }
  // Near whole steps of each block's range, so that no tie decides a rounding.
  Values a = rounded_blocks(random_values(m * k), k, length);
  for (double& value : a) value = static_cast<float>(value * (1 + random_values(1)[0] / 1000));
  std::fill_n(a.begin(), std::min<Index>(k - 1, length), 0);
  for (Index place = 0; extreme && place < m * k; ++place) a[place] = place / k % 2 == 0 ? 1 : -1;
  const Array codes(DType::u8, bytes), factors(format.storage, scales), offsets(DType::u8, zeros);
  check_packed_product(PackBlocksProblem{k, n, format},
                       {&codes, &factors, zero_points ? &offsets : nullptr}, m, a,
                       rounds_input ? rounded_blocks(a, k, length) : a, b);
}

TEST_F(CompactWeights, BlocksOfEveryKindAreRightForFewRowsAndForMany) {
  int round = 0;
  for (const int bits : {2, 4, 8}) {
    for (const bool rounds_input : {false, true}) {
      for (const Index m : {1, 2, 3, 4, 5, 6, 29}) {
        const int length = 16 << round % 5;
        const WeightFormat format{round % 3 == 0 ? DType::f16 : DType::f32,
                                  Layout::blocks,
                                  {bits, length, round % 2 == 0, rounds_input}};
        check_blocks(format, m,
                     round++ % 4 == 0 ? random_index(2, 600) : length * random_index(1, 3),
                     random_index(1, 140));
      }
    }
  }
}

TEST_F(CompactWeights, TheLargestCodesAndRoundedInputsDoNotSaturate) {
  for (const int bits : {2, 4, 8}) {
    for (const int byte : {0, 255})
      check_blocks({DType::f32, Layout::blocks, {bits, 256, true, true}}, 4, 512, 9, byte);
  }
}

TEST_F(CompactWeights, ADeepProductOfBlocksAppliesItsEpilogueOnce) {
  for (const bool rounds_input : {false, true}) {
    for (const Index m : {1, 7})
      check_blocks({DType::f32, Layout::blocks, {4, 32, true, rounds_input}}, m, 21'000, 9);
  }
}

TEST_F(CompactWeights, ARoundedBlockWithANanOrAnInfinitySpoilsOnlyItsRow) {
  const PackBlocksProblem pack{32, 1, {DType::f32, Layout::blocks, {4, 32, false, true}}};
  Values a(96, 1);
  a[5] = not_a_number;
  a[70] = infinity;
  const Array codes(DType::u8, Values(16, 0x99)), scale(DType::f32, Values{2}), left(DType::f32, a);
  for_each_instruction_set([&] {
    const Array packed(DType::u8, static_cast<Index>(cpu::packed_bytes(pack)), 64),
        output(DType::f32, 3);
    launch(pack, 1, {&codes, &packed, &scale, nullptr});
    launch(MatmulProblem{DType::f32, {}, 3, 32, 1, {32, 1}, {1, 1}, pack.format}, 1,
           {&left, &packed, nullptr, nullptr, &output});
    EXPECT_EQ(mismatch(output.values(), {{not_a_number, 64, not_a_number}, Values(3, 1e-5)}), "");
  });
}

}  // namespace
}  // namespace headrace::kernels::test
