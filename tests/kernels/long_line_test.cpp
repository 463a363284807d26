// A line that takes a long time is cut into many short tiles or turns, and comes out the same.
// The sorts of every device are here too.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>

#include "kernels/cpu/tiling.hpp"
#include "kernels/launch.hpp"
#include "kernels/reference.hpp"

namespace headrace::kernels::test {
namespace {

class LongLines : public testing::Test {
 protected:
  void SetUp() override {
    if (!on_cpu()) GTEST_SKIP() << "only the CPU has tiles";
  }
};

void check_sort(const SortProblem& problem, const Values& input) {
  const auto is_less = [](double a, double b) {
    return !std::isnan(a) && (std::isnan(b) || a < b);
  };
  Values expected;
  for (Index row = 0; row < problem.rows; ++row) {
    const double* const values = input.data() + row * problem.length;
    Extents order(problem.length);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](Index a, Index b) {
      return problem.descending ? is_less(values[b], values[a]) : is_less(values[a], values[b]);
    });
    expected.insert(expected.end(), order.begin(), order.begin() + problem.count);
  }
  const Array from(problem.dtype, input), to(DType::i64, std::ssize(expected));
  launch(problem, 3, {&from, &to});
  EXPECT_EQ(mismatch(to.values(), {expected}), "")
      << problem.count << " of " << problem.length << " " << to_string(problem.dtype);
}

// With many ties, and a few NaNs.
void check_random_sort(Index rows, Index length, Index count) {
  const int spread = static_cast<int>(length / 4);
  Values input = random_integers(rows * length, -spread, spread);
  for (Index i = 0; i < rows; ++i) input[random_index(0, rows * length - 1)] = not_a_number;
  check_sort({DType::f32, rows, length, count, (length + count) % 3 == 0}, input);
}

TEST(Sort, OrdersTheExtremesOfEveryTypeAndBothZerosAreEqual) {
  for (int number = 0; number <= static_cast<int>(DType::f64); ++number) {
    const auto dtype = static_cast<DType>(number);
    Values input{1, 0, 1, 0, 0};
    if (is_floating(dtype)) {
      input = {not_a_number, 0, -0.0, infinity, -not_a_number, -1, 0x1p-24, -infinity, 0, -2, 1};
    } else if (dtype != DType::boolean) {
      const double top = std::ldexp(1.0, 8 * static_cast<int>(size_of(dtype)) - 1);
      const double lowest = dtype <= DType::i64 ? -top : 0;
      const double highest = lowest + 2 * top - std::max(1.0, top * 0x1p-52);
      input = {highest, lowest + top, 1, lowest, lowest + top / 2, highest, 0, lowest};
    }
    // Each type is a kernel to compile, and these differ from others only in their width.
    if (!on_cpu() && (dtype == DType::u8 || dtype == DType::i16 || dtype == DType::u16)) continue;
    for (const bool descending : {false, true})
      check_sort({dtype, 1, std::ssize(input), std::ssize(input), descending}, input);
  }
}

// A GPU's tile has 2,048 elements, and a thread takes 8.
TEST(Sort, ShortRowsThatShareATileStayApart) {
  for (const Index length : {1, 2, 3, 8, 9, 100, 1024, 1025}) {
    if (interpreted() && length != 3 && length != 100) continue;
    for (const Index count : {length, (length + 4) / 5})
      check_random_sort(2100 / length + 1, length, count);
  }
}

TEST(Sort, LongRowsAreMergedWhateverIsLeftOver) {
  for (const Index length : {2047, 2048, 2049, 4096, 4097, 6145, 8191, 34'821}) {
    if (!interpreted() || length == 4097) check_random_sort(interpreted() ? 1 : 2, length, length);
  }
  if (interpreted()) return;
  // One run gives a whole tile of the merge: all keys are equal, or they only rise, or only fall.
  constexpr Index length = 9000;
  Values input(length, not_a_number);
  check_sort({DType::f32, 1, length, length}, input);
  std::iota(input.begin(), input.end(), -4000);
  for (const bool descending : {false, true})
    check_sort({DType::i64, 1, length, length, descending}, input);
}

TEST(Sort, TopKDropsOnlyWhatCannotBeAmongTheFirst) {
  if (interpreted()) {
    for (const Index count : {9, 513}) check_random_sort(1, 2100, count);
    return;
  }
  for (const Index count : {1, 8, 9, 512, 513, 2048, 2049, 4097, 10'242})
    check_random_sort(2, 10'243, count);
  check_random_sort(1, 40'000, 500);
  // The best all lie in the last tile, which is shorter than the count.
  Values input(4100);
  std::iota(input.begin(), input.end(), 0);
  for (const Index count : {7, 600}) check_sort({DType::f32, 1, 4100, count, true}, input);
}

TEST_F(LongLines, ASortOrTopKKeepsEqualElementsInOrderAcrossItsPieces) {
  Values input = random_integers(280'002, -500, 500);
  input[5] = input[160'000] = not_a_number;
  for (const Index count : {1, 256, 2700, 2800, 140'001}) {
    check_sort({DType::f32, 2, 140'001, count, count % 8 == 0}, input);
    EXPECT_GE(tiles_launched, 8U);
  }
  // Each element displaces the best so far.
  std::iota(input.begin(), input.end(), 0);
  check_sort({DType::i32, 1, 280'002, 3, true}, input);
  for (const Index length : {1, 33, 4096, 4097})
    check_sort({DType::i8, 3, length, (length + 1) / 2}, random_integers(3 * length, -9, 9));
}

TEST_F(LongLines, ManyLongRowsShareASmallWorkspace) {
  constexpr Index rows = 150, length = 4200;
  const SortProblem problem{DType::i32, rows, length, length};
  EXPECT_EQ(
      cpu::make_kernel(problem, 2)->workspace_bytes(),
      cpu::make_kernel(SortProblem{DType::i32, 100 * rows, length, length}, 2)->workspace_bytes());
  const Array from(DType::i32, rows * length), to(DType::i64, rows * length);
  std::vector<Index> expected(rows * length);
  for (Index place = 0; place < rows * length; ++place) {
    const Index rank = (place + place / length) % length;
    from.as<std::int32_t>()[place] = static_cast<std::int32_t>(rank);
    expected[place / length * length + rank] = place % length;
  }
  launch(problem, 2, {&from, &to});
  EXPECT_TRUE(std::ranges::equal(to.as<Index>(), expected));
}

TEST_F(LongLines, ASoftmaxTakesTurns) {
  for (SoftmaxProblem problem : {SoftmaxProblem{DType::f32, 2, 140'003, 1},
                                 {DType::f32, 1, 9001, 19},
                                 {DType::f64, 1, 13'001, 2}}) {
    Values input = random_values(problem.outer * problem.length * problem.inner, 900, 910);
    // One line starts with pieces that are masked whole, and then has one term that dwarfs the
    // rest.
    for (Index i = 0; i < problem.length * 3 / 4; ++i) input[i * problem.inner] = -infinity;
    input[(problem.length - 2) * problem.inner] = 935;
    for (const bool log : {false, true}) {
      problem.log = log;
      if (log) input.back() = not_a_number;
      const Array from(problem.dtype, input), to(problem.dtype, std::ssize(input));
      launch(problem, 2, {&from, &to});
      EXPECT_EQ(mismatch(to.values(), reference_softmax(problem, input)), "") << problem.length;
      EXPECT_GE(tiles_launched, 12U);
    }
  }
}

TEST_F(LongLines, ALayerNormTakesTurns) {
  for (const LayerNormProblem& problem : {LayerNormProblem{DType::f32, 1, 200'003, 1e-12},
                                          {DType::f32, 1, 200'003, 1e-12, false},
                                          {DType::f64, 2, 30'001, 1e-12}}) {
    const Values input = random_values(problem.rows * problem.length, 1e5 - 1, 1e5 + 1);
    const Values scale = random_values(problem.length), bias = random_values(problem.length);
    const Array from(problem.dtype, input), scales(problem.dtype, scale),
        biases(problem.dtype, bias), to(problem.dtype, std::ssize(input));
    launch(problem, 2, {&from, &scales, &biases, &to});
    EXPECT_EQ(mismatch(to.values(), reference_layer_norm(problem, input, scale, bias)), "");
    EXPECT_GE(tiles_launched, 6U);
  }
}

TEST_F(LongLines, APoolsLargeWindowTakesTurns) {
  const Window window{{9, 300}, {1, 7}, {1, 1}, {2, 20}, {0, 0}};
  for (const int kind : {0, 1, 2}) {
    const PoolProblem problem{static_cast<PoolProblem::Kind>(kind),
                              kind == 1 ? DType::f64 : DType::f32, kind == 1 ? 40 : 290, window,
                              image_sizes(1, 7, 290, window)};
    Values input = random_values(Index{7} * 290 * problem.channels);
    input[input.size() / 2] = not_a_number;
    const Expected expected = reference_pool(problem, input);
    const Array image(problem.dtype, input), output(problem.dtype, std::ssize(expected.values));
    launch(problem, 2, {&image, &output});
    EXPECT_EQ(mismatch(output.values(), expected), "") << "kind " << kind;
    EXPECT_GE(tiles_launched, 4U);
  }
}

Resumable count_in_turns(std::atomic<int>& under_way, std::atomic<int>& most, int& count) {
  const int now = ++under_way;
  for (int seen = most; seen < now && !most.compare_exchange_weak(seen, now);) {
  }
  for (; count < 5; ++count) co_yield Resumable::turn;
  --under_way;
}

TEST_F(LongLines, NoMoreResumableTilesAreUnderWayThanThereAreWorkers) {
  std::atomic<int> under_way = 0, most = 0;
  std::vector<int> counts(50);
  const auto kernel = cpu::make_resumable("count", 50, [&](Index item, void* const* /*operands*/) {
    return count_in_turns(under_way, most, counts[item]);
  });
  cpu::KernelRun run(*kernel, nullptr);
  while (const std::size_t tiles = run.next_phase()) {
    std::atomic<std::size_t> next = 0;
    const auto work = [&] {
      for (std::size_t tile = next++; tile < tiles; tile = next++) run.run_tile(tile);
    };
    const std::jthread other(work);
    work();
  }
  EXPECT_EQ(counts, std::vector<int>(50, 5));
  EXPECT_LE(most, 2);
}

}  // namespace
}  // namespace headrace::kernels::test
