#include <gtest/gtest.h>

#include <array>

#include "kernels/launch.hpp"
#include "kernels/reference.hpp"

namespace headrace::kernels::test {
namespace {

using Sizes = std::array<Index, 3>;  // Outer, length, inner.

template <class Problem>
void check_axis(const Problem& problem, const Values& input, const Expected& expected,
                DType output_dtype) {
  const Array from(problem.dtype, input), to(output_dtype, std::ssize(expected.values));
  launch(problem, 4, {&from, &to});
  EXPECT_EQ(mismatch(to.values(), expected), "")
      << to_string(problem.dtype) << " " << problem.outer << " x " << problem.length << " x "
      << problem.inner;
}

void check_reduce(ReduceOp op, DType dtype, Sizes sizes, const Values& input, bool last = false) {
  SCOPED_TRACE(static_cast<int>(op));
  const ReduceProblem problem{op, dtype, sizes[0], sizes[1], sizes[2], last};
  check_axis(problem, input, reference_reduce(problem, input),
             op >= ReduceOp::arg_min ? DType::i64 : dtype);
}

Index element_count(Sizes sizes) { return sizes[0] * sizes[1] * sizes[2]; }

std::vector<Sizes> axis_sizes() {
  std::vector<Sizes> sizes{{1, 1, 1}, {37, 3, 1}, {5, 131, 1}, {3, 50, 3}, {2, 9, 67}};
  if (!interpreted()) sizes.insert(sizes.end(), {{2, 19, 300}, {1, 20'011, 1}, {2, 1201, 21}});
  return sizes;
}

TEST_ON_EACH_TARGET(Reduce, FloatsAreRightAlongAnyAxisAndNanSpreads) {
  for (const Sizes& sizes : axis_sizes()) {
    Values input = random_values(element_count(sizes));
    for (const bool poisoned : {false, true}) {
      if (poisoned) {
        input[input.size() / 3] = -infinity;
        input[input.size() / 2] = input.back() = not_a_number;
      }
      for (const ReduceOp op : {ReduceOp::sum, ReduceOp::mean, ReduceOp::min, ReduceOp::max,
                                ReduceOp::arg_min, ReduceOp::arg_max}) {
        check_reduce(op, DType::f32, sizes, input, sizes[0] == 2);
      }
    }
  }
}

TEST_ON_EACH_TARGET(Reduce, LongSumsStayAccurate) {
  const Values input = random_values(1'000'000, 1, 1.01);
  check_reduce(ReduceOp::sum, DType::f32, {1, 1'000'000, 1}, input);
  check_reduce(ReduceOp::sum, DType::f32, {1, 200'000, 5}, input);
}

TEST_ON_EACH_TARGET(Reduce, TheExtremeOfInfinitiesIsInfinite) {
  check_reduce(ReduceOp::max, DType::f32, {1, 37, 1}, Values(37, -infinity));
  check_reduce(ReduceOp::min, DType::f32, {1, 37, 1}, Values(37, infinity));
}

TEST_ON_EACH_TARGET(Reduce, AnExtremeOrANanOfDoublesIsFoundAnywhereInALine) {
  constexpr Index length = 37;
  for (const double special : {5.0, -5.0, not_a_number}) {
    Values input = random_values(length * length);
    for (Index line = 0; line < length; ++line) input[line * length + line] = special;
    for (const ReduceOp op : {ReduceOp::min, ReduceOp::max, ReduceOp::arg_max})
      check_reduce(op, DType::f64, {length, length, 1}, input);
  }
}

TEST_ON_EACH_TARGET(Reduce, ResultsOfPiecesAreMerged) {
  const Values input = random_integers(Index{1100} * 17, 0, 99);
  for (const ReduceOp op : {ReduceOp::mean, ReduceOp::arg_max})
    check_reduce(op, DType::f32, {1, 1100, 17}, input, true);
}

TEST(Reduce, OneLongAxisIsSharedAmongWorkers) {
  const ReduceProblem problem{ReduceOp::sum, DType::f32, 1, 1'000'000, 1};
  EXPECT_GE(cpu::make_kernel(problem, 8)->tile_count(0), 8U);
}

TEST(Reduce, TiesGoToTheFirstOrTheLastIndexInEveryType) {
  for (const DType dtype :
       {DType::boolean, DType::i8, DType::u16, DType::i32, DType::u64, DType::f64}) {
    for (const Sizes& sizes : axis_sizes()) {
      const Values input = random_integers(element_count(sizes), 0, 1);
      for (const ReduceOp op :
           {ReduceOp::min, ReduceOp::max, ReduceOp::arg_min, ReduceOp::arg_max}) {
        check_reduce(op, dtype, sizes, input, false);
        check_reduce(op, dtype, sizes, input, true);
      }
    }
  }
}

TEST(Reduce, SumsMeansAndProductsAreRightInOtherTypes) {
  for (const DType dtype : {DType::i32, DType::i64, DType::f32, DType::f64}) {
    for (const ReduceOp op : {ReduceOp::sum, ReduceOp::mean, ReduceOp::product}) {
      check_reduce(op, dtype, {4, 7, 5}, random_integers(140, -9, 9));
    }
  }
  check_reduce(ReduceOp::mean, DType::u8, {1, 1000, 2}, random_integers(2000, 200, 255));
}

TEST(Reduce, AnEmptyAxisGivesTheIdentity) {
  for (const ReduceOp op :
       {ReduceOp::sum, ReduceOp::mean, ReduceOp::product, ReduceOp::min, ReduceOp::max}) {
    check_reduce(op, DType::f32, {2, 0, 1}, {});
    check_reduce(op, DType::f32, {2, 0, 9}, {});
  }
}

TEST_ON_EACH_TARGET(Softmax, IsRightAlongAnyAxisForLargeAndMaskedInputs) {
  for (const Sizes& sizes : axis_sizes()) {
    Values input = random_values(element_count(sizes), 900, 1000);
    input[input.size() / 2] = -infinity;
    if (sizes[0] > 2) {
      input.front() = not_a_number;
      input.back() = infinity;
    }
    for (const DType dtype : {DType::f32, DType::f64}) {
      for (const bool log : {false, true}) {
        const SoftmaxProblem problem{dtype, sizes[0], sizes[1], sizes[2], log};
        check_axis(problem, input, reference_softmax(problem, input), dtype);
      }
    }
  }
}

// The variant decides whether it is centred, and has a scale and a bias.
void check_norm(DType dtype, Index length, double mean, int variant) {
  const LayerNormProblem problem{dtype, 9, length, 1e-12, variant % 5 != 0};
  Values input = random_values(9 * length, mean - 1, mean + 1);
  input[length] = not_a_number;
  const Values scale = random_values(variant % 2 == 0 ? length : 0);
  const Values bias = random_values(variant % 4 < 2 ? length : 0);
  const Array from(dtype, input), scales(dtype, scale), biases(dtype, bias), to(dtype, 9 * length);
  const std::string name =
      launch(problem, 3,
             {&from, scale.empty() ? nullptr : &scales, bias.empty() ? nullptr : &biases, &to});
  EXPECT_EQ(mismatch(to.values(), reference_layer_norm(problem, input, scale, bias)), "")
      << name << ", length " << length << ", mean " << mean;
}

TEST_ON_EACH_TARGET(LayerNorm, IsAccurateEvenWhenTheMeanDwarfsTheSpread) {
  int variant = 0;
  for (const Index length : {1, 7, 64, 387, 5003}) {
    if (interpreted() && length > 1000) break;
    for (const double mean : {0.0, 1e5}) {
      for (const DType dtype : {DType::f32, DType::f32, DType::f64})
        check_norm(dtype, length, mean, ++variant);
    }
  }
}

TEST(LayerNorm, EachCandidateHoldsRowsThatFillOnlyAPartOfItsThreads) {
  if (on_cpu()) GTEST_SKIP() << "only a GPU has candidates";
  const Candidates all;
  for (const Index length : {388, 5004}) {
    if (interpreted() && length > 1000) break;
    for_each_target([&](const char* /*target*/) {
      for (const int variant : {3, 4, 10})
        check_norm(DType::f32, length, variant == 3 ? 0 : 1e5, variant);
    });
  }
}

TEST(Scan, RunsInBothDirectionsWithOrWithoutItsOwnElement) {
  for (const Sizes& sizes : {Sizes{3, 5, 1}, Sizes{2, 9, 37}, Sizes{2, 301, 1}, Sizes{2, 70'001, 1},
                             Sizes{1, 5000, 19}}) {
    if (interpreted() && sizes[1] > 1000) break;
    const Values input = random_integers(element_count(sizes), -9, 9);
    int variant = static_cast<int>(sizes[2] % 4);
    for (const DType dtype : {DType::f32, DType::f64, DType::i32, DType::i64}) {
      ++variant;
      const ScanProblem problem{dtype,    sizes[0],           sizes[1],
                                sizes[2], (variant & 1) != 0, (variant & 2) != 0};
      check_axis(problem, input, reference_scan(problem, input), dtype);
    }
  }
}

// A GPU's tile is 2,048 elements of one line, or 64 of each of 32 neighbours. A line of over four
// tiles is shared among groups.
TEST_ON_EACH_TARGET(Scan, CarriesSumsAcrossTilesAndChunks) {
  std::vector<Sizes> all{{1, 8193, 1}, {1, 257, 31}};
  if (!interpreted()) {
    all.insert(all.end(), {{1, 1, 1},
                           {700, 3, 1},
                           {3, 2047, 1},
                           {1, 2048, 1},
                           {2, 2049, 1},
                           {1, 8192, 1},
                           {1, 40'961, 1},
                           {2, 2600, 3},
                           {1, 1100, 33},
                           {9, 2, 300}});
  }
  for (const Sizes& sizes : all) {
    const Values input = random_integers(element_count(sizes), 1, 9);
    for (int variant = interpreted() ? 3 : 0; variant < 4; ++variant) {
      const ScanProblem problem{DType::f32, sizes[0],           sizes[1],
                                sizes[2],   (variant & 1) != 0, (variant & 2) != 0};
      check_axis(problem, input, {reference_scan(problem, input).values}, DType::f32);
    }
  }
}

TEST(Scan, NanAndInfinityReachOnlyTheSumsAfterThem) {
  Values input = random_integers(interpreted() ? 300 : 9000, 1, 9);
  input[input.size() / 2] = infinity;
  input[input.size() - 9] = not_a_number;
  const ScanProblem problem{DType::f32, 1, std::ssize(input), 1, true};
  check_axis(problem, input, {reference_scan(problem, input).values}, DType::f32);
}

}  // namespace
}  // namespace headrace::kernels::test
