// Block-quantised weights that are read as a file has them, as a GPU does.

#include <gtest/gtest.h>

#include <cmath>
#include <optional>

#include "kernels/arithmetic.hpp"
#include "kernels/launch.hpp"
#include "kernels/reference.hpp"

namespace headrace::kernels::test {
namespace {

WeightFormat unpacked(int bits, int length, bool zero_points = false, DType scales = DType::f32) {
  return {scales, WeightFormat::Layout::plain, {bits, length, zero_points}};
}

/// A random matrix [k, n].
class RandomBlocks {
 public:
  RandomBlocks(const WeightFormat& format, Index k, Index n)
      : format_(format),
        k_(k),
        n_(n),
        blocks_(divide_up(k, Index{format.blocks.length})),
        codes_(DType::u8, n * blocks_ * format.blocks.length * format.blocks.bits / 8, 16),
        scales_(format.storage, random_values(n * blocks_, -0.125, 0.125)),
        zeros_(DType::u8, random_integers(n * blocks_, 0, (1 << format.blocks.bits) - 1)) {
    for (std::uint8_t& byte : codes_.as<std::uint8_t>())
      byte = static_cast<std::uint8_t>(random_index(0, 255));
  }

  const Array* codes() const { return &codes_; }
  const Array* scales() const { return &scales_; }
  const Array* zero_points() const { return format_.blocks.zero_points ? &zeros_ : nullptr; }

  /// As [n, k rounded up to whole blocks].
  Values widened() const {
    const auto [bits, length, has_zeros, rounds_input] = format_.blocks;
    const Values scales = scales_.values(), zeros = zeros_.values();
    Values weights(n_ * blocks_ * length);
    for (Index place = 0; place < std::ssize(weights); ++place) {
      const int code =
          codes_.as<std::uint8_t>()[place * bits / 8] >> place * bits % 8 & ((1 << bits) - 1);
      const double zero = has_zeros ? zeros[place / length] : 1 << (bits - 1);
      weights[place] = (code - zero) * scales[place / length];
    }
    return weights;
  }

  Expected times(const Values& rows) const {
    const Index depth = blocks_ * format_.blocks.length;
    Expected product = reference_matmul(
        {DType::f32, {}, std::ssize(rows) / k_, k_, n_, {k_, 1}, {1, depth}}, rows, widened());
    for (double& tolerance : product.tolerances) tolerance *= 4;  // For the norm's roundings.
    return product;
  }

 private:
  WeightFormat format_;
  Index k_, n_, blocks_;
  Array codes_, scales_, zeros_;
};

// The dense rows that the weights are to meet.
Values normalized_rows(const BlockRowsProblem& problem, const Values& given, const Values& gains) {
  Values rows;
  for (Index row = 0; row < problem.m; ++row) {
    const std::span own(&given[row * problem.row_stride], problem.k);
    double squares = 0;
    for (const double term : own) squares += term * term / static_cast<double>(problem.k);
    const double factor = problem.epsilon ? 1 / std::sqrt(squares + *problem.epsilon) : 1;
    for (Index depth = 0; depth < problem.k; ++depth)
      rows.push_back(own[depth] * factor * (gains.empty() ? 1 : gains[depth]));
  }
  return rows;
}

void check_block_rows(BlockRowsProblem problem, bool has_gains = false, bool spoils_a_row = false) {
  const Index m = problem.m, k = problem.k, n = problem.n;
  SCOPED_TRACE(testing::Message() << m << " x " << k << " x " << n << ", "
                                  << problem.format.blocks.bits << " bits in "
                                  << problem.format.blocks.length);
  problem.row_stride = k + 4;
  Values given = random_values((m - 1) * problem.row_stride + k);
  for (Index row = 1; row < m; ++row) given[row * problem.row_stride - 4] = not_a_number;
  if (spoils_a_row) given.back() = not_a_number;
  const Values gains = has_gains ? random_values(k, 0.5, 2) : Values();
  const Values bias = random_values(n), residual = random_values(m * n);
  const RandomBlocks first(problem.format, k, n), second(problem.format, k, n);

  const Values rows = normalized_rows(problem, given, gains);
  Expected expected = first.times(rows);
  apply_epilogue(problem.epilogue, bias, residual, expected);
  if (problem.gated) {
    const Expected other = second.times(rows);
    for (std::size_t index = 0; index < other.values.size(); ++index) {
      expected.tolerances[index] = expected.tolerances[index] * std::abs(other.values[index]) +
                                   other.tolerances[index] * std::abs(expected.values[index]);
      expected.values[index] *= other.values[index];
    }
  }

  const Array a(DType::f32, given), scale(DType::f32, gains), offsets(DType::f32, bias);
  const Array addend(DType::f32, residual), y(DType::f32, m * n);
  const auto given_if = [](bool present, const Array* array) { return present ? array : nullptr; };
  const std::string name =
      launch(problem, 2,
             {&a, first.codes(), given_if(problem.epilogue.bias, &offsets),
              given_if(problem.epilogue.residual, &addend), &y, first.scales(), first.zero_points(),
              given_if(problem.gated, second.codes()), given_if(problem.gated, second.scales()),
              given_if(problem.gated, second.zero_points()), given_if(has_gains, &scale)});
  EXPECT_EQ(mismatch(y.values(), expected), "") << name;
}

constexpr Epilogue adds_and_leaks{true, true, Epilogue::Activation::leaky_relu, 0, 0, 0.25};
constexpr Epilogue only_silu{.activation = Epilogue::Activation::silu};

TEST(BlockWeights, RowsMeetBlocksOfEveryKind) {
  for (const auto& [m, format] : {std::pair{1, unpacked(4, 32)},
                                  {1, unpacked(4, 16, true)},
                                  {1, unpacked(8, 64, true, DType::f16)},
                                  {1, unpacked(2, 16)},
                                  {3, unpacked(2, 128, true)},
                                  {5, unpacked(4, 256, false, DType::f16)}}) {
    for (const Index k : {1, 70, interpreted() ? 256 : 2304})
      check_block_rows({.m = m, .k = k, .n = 37, .format = format, .epilogue = adds_and_leaks});
  }
}

TEST(BlockWeights, RowsTakeANormAndAGate) {
  for (const Index m : {1, 6}) {
    BlockRowsProblem problem{
        .m = m, .k = 1101, .n = 19, .format = unpacked(4, 32, true), .epsilon = 0.25};
    problem.epilogue = only_silu;
    problem.gated = true;
    for (const bool has_gains : {false, true}) check_block_rows(problem, has_gains);
    problem.epsilon.reset();
    check_block_rows(problem);
  }
}

TEST(BlockWeights, ANanSpoilsOnlyItsRow) {
  check_block_rows({.m = 3, .k = 40, .n = 5, .format = unpacked(4, 32), .epsilon = 0}, true, true);
}

TEST(BlockWeights, EachCandidateIsRight) {
  const Candidates candidates;
  const auto check = [](const BlockRowsProblem& problem) {
    for_each_target([&](const char* /*target*/) { check_block_rows(problem, true); });
  };
  BlockRowsProblem problem{
      .k = interpreted() ? 1060 : 4356, .n = interpreted() ? 9 : 131, .epsilon = 1e-5};
  problem.format = unpacked(4, 32, false, DType::f16);
  problem.epilogue = only_silu;
  problem.gated = true;
  check(problem);
  problem.m = 5;
  problem.format = unpacked(8, 32, true);
  problem.epilogue = adds_and_leaks;
  problem.gated = false;
  check(problem);
}

TEST(BlockWeights, WideningRoundsOnce) {
  for (const WeightFormat& format :
       {unpacked(2, 16, true), unpacked(4, 32, false, DType::f16), unpacked(8, 128, true)}) {
    const RandomBlocks weights(format, 150, 11);
    const Values expected = Array(DType::f32, weights.widened()).values();
    const Array widened(DType::f32, std::ssize(expected), 16);
    launch(WidenBlocksProblem{150, 11, format}, 2,
           {weights.codes(), &widened, weights.scales(), weights.zero_points()});
    EXPECT_EQ(mismatch(widened.values(), {expected}), "");
  }
}

}  // namespace
}  // namespace headrace::kernels::test
