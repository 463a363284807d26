#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "kernels/launch.hpp"
#include "kernels/reference.hpp"

namespace headrace::kernels::test {
namespace {

// Strides that store `shape` with its axes in a random order, and sometimes with gaps or repeats.
Extents random_strides(const Extents& shape, bool may_broadcast) {
  std::vector<std::size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (!shape.empty() && random_index(0, 1) == 0) {
    std::swap(order[0], order[random_index(0, std::ssize(shape) - 1)]);
  }
  Extents strides(shape.size());
  Index stride = random_index(0, 7) == 0 ? 2 : 1;
  for (const std::size_t axis : order) {
    if (may_broadcast && random_index(0, 2) == 0) continue;
    strides[axis] = stride;
    stride *= shape[axis] + (random_index(0, 5) == 0 ? 1 : 0);
  }
  return strides;
}

Extents random_shape() {
  constexpr Index lengths[] = {1, 2, 3, 3, 5, 16, 24, 37, 70, 1031};
  Extents shape(random_index(0, 4));
  Index room = interpreted() ? 300 : 30'000;
  for (Index& length : shape) {
    length = std::min(room, lengths[random_index(0, std::ssize(lengths) - 1)]);
    room /= length;
  }
  return shape;
}

constexpr double untouched = 111;

void check_copy(DType dtype, const Extents& shape, const Extents& from, const Extents& to) {
  const Extents sources = offsets(shape, from), targets = offsets(shape, to);
  const auto [lowest, highest] = std::ranges::minmax(sources);
  const Values input = random_integers(highest - lowest + 1, 0, 100);
  Values expected(span_of(shape, to), untouched);
  const Array source(dtype, input), target(dtype, expected);
  for (std::size_t i = 0; i < sources.size(); ++i)
    expected[targets[i]] = input[sources[i] - lowest];
  launch(ElementwiseProblem{shape, {{dtype, from}}, {}, to}, 3, {&source, &target},
         -lowest * static_cast<Index>(size_of(dtype)));
  EXPECT_EQ(mismatch(target.values(), {expected}), "")
      << to_string(dtype) << testing::PrintToString(std::vector{shape, from, to});
}

TEST_ON_EACH_TARGET(Copy, FollowsAnyStridesAndLeavesGapsAlone) {
  constexpr DType dtypes[] = {DType::f32, DType::u8, DType::i32, DType::bf16, DType::i64};
  for (int round = 0; round < 150; ++round) {
    const Extents shape = random_shape();
    Extents from = random_strides(shape, round % 4 == 0);
    if (round % 7 == 0 && !shape.empty()) from[random_index(0, std::ssize(shape) - 1)] *= -1;
    check_copy(dtypes[round % 5], shape, from, random_strides(shape, false));
  }
}

TEST_ON_EACH_TARGET(Copy, MovesChannelsLastAndBack) {
  for (const Index channels : {3, 4, 19, 64}) {
    const Extents shape{2, channels, 31, 33}, planar = dense_strides(shape);
    const Extents interleaved{planar[0], 1, 33 * channels, channels};
    check_copy(DType::f32, shape, planar, interleaved);
    check_copy(DType::f32, shape, interleaved, planar);
  }
}

// A GPU's tile is 64 by 32, or as flat as 2 by 1,024.
TEST(Copy, TransposesMatricesAroundTheSizesOfTiles) {
  constexpr DType dtypes[] = {DType::f32, DType::u8, DType::f16, DType::i64};
  int round = 0;
  for (const auto& [one, other] : std::vector<std::pair<Index, Index>>{{65, 33},
                                                                       {3, 513},
                                                                       {64, 32},
                                                                       {63, 31},
                                                                       {2, 1025},
                                                                       {4, 512},
                                                                       {5, 700},
                                                                       {17, 129},
                                                                       {130, 97}}) {
    if (interpreted() && round >= 4) break;
    for (const auto& [rows, columns] : {std::pair(one, other), std::pair(other, one)}) {
      const Extents shape{2, rows, columns};
      check_copy(dtypes[round++ % 4], shape, {rows * columns, 1, rows}, dense_strides(shape));
    }
  }
  // With gaps on both sides, a reversed axis, and other axes between the two.
  check_copy(DType::f32, {35, 2, 2, 37}, {1, 36, 3000, -75}, {170, 80, 39, 1});
}

TEST(Copy, OnAGpuOnlyTransposesThatFillTheirTilesAreTiled) {
  const auto kernel_of = [](const Extents& shape, const Extents& from) {
    const ElementwiseProblem problem{shape, {{DType::f32, from}}, {}, dense_strides(shape)};
    return gpu::make_kernel(problem, gpu::EmitTarget())->steps[0].source->name;
  };
  EXPECT_EQ(kernel_of({8, 5000, 3}, {15'000, 1, 5000}), "transpose");
  EXPECT_EQ(kernel_of({8, 3, 5000}, {15'000, 1, 3}), "transpose");
  EXPECT_EQ(kernel_of({5000, 3, 3}, {9, 1, 3}), "strided_copy");
  EXPECT_EQ(kernel_of({500, 500}, {1, 0}), "strided_copy");
}

// (a < b ? a * b : a - b) * c + a * b, with c an integer. A value is used long after it is made.
void check_program(const Extents& shape, const std::vector<Extents>& strides) {
  const ElementwiseProblem problem{
      shape,
      {{DType::f32, strides[0]}, {DType::f32, strides[1]}, {DType::i16, strides[2]}},
      {{ScalarOp::multiply, DType::f32, {0, 1}},
       {ScalarOp::less, DType::boolean, {0, 1}},
       {ScalarOp::subtract, DType::f32, {0, 1}},
       {ScalarOp::select, DType::f32, {4, 3, 5}},
       {ScalarOp::cast, DType::f32, {2}},
       {ScalarOp::multiply, DType::f32, {6, 7}},
       {ScalarOp::add, DType::f32, {8, 3}}},
      strides[3]};
  std::vector<Values> inputs;
  std::vector<Extents> places;
  for (const Extents& steps : strides) {
    inputs.push_back(random_integers(span_of(shape, steps), -50, 50));
    places.push_back(offsets(shape, steps));
  }
  Values expected = inputs[3];
  for (std::size_t i = 0; i < places[0].size(); ++i) {
    const double a = inputs[0][places[0][i]], b = inputs[1][places[1][i]];
    expected[places[3][i]] = (a < b ? a * b : a - b) * inputs[2][places[2][i]] + a * b;
  }
  const Array a(DType::f32, inputs[0]), b(DType::f32, inputs[1]), c(DType::i16, inputs[2]);
  const Array output(DType::f32, inputs[3]);
  launch(problem, 3, {&a, &b, &c, &output});
  EXPECT_EQ(mismatch(output.values(), {expected}), "")
      << testing::PrintToString(shape) << testing::PrintToString(strides);
}

TEST_ON_EACH_TARGET(Elementwise, AProgramReadsStridedAndBroadcastInputs) {
  for (int round = 0; round < 120; ++round) {
    const Extents shape = random_shape();
    check_program(shape, {random_strides(shape, round % 2 == 0), random_strides(shape, true),
                          random_strides(shape, true), random_strides(shape, false)});
  }
}

// Each instruction alone has a loop of its own, and together they run in registers.
TEST_ON_EACH_TARGET(Elementwise, AChainGivesTheResultsOfItsStepsOneByOne) {
  using enum ScalarOp;
  constexpr ScalarOp ops[] = {negate, abs,      relu,     exp,    tanh, sigmoid, ScalarOp::round,
                              add,    subtract, multiply, divide, min,  max};
  if (!on_cpu()) GTEST_SKIP() << "a GPU's compiler may contract neighbouring steps";
  for (int round = 0; round < 60; ++round) {
    const Index count = random_index(1, 300);
    Values values = random_values(count, -3, 3);
    values[random_index(0, count - 1)] = round % 2 == 0 ? not_a_number : -infinity;
    const Array start(DType::f32, values), other(DType::f32, random_values(count, -3, 3));
    ElementwiseProblem chain{
        {count}, {{DType::f32, {1}}, {DType::f32, {round % 3 == 0 ? 0 : 1}}}, {}, {1}};
    ElementwiseProblem single = chain;
    for (int step = 0; step < 5; ++step) {
      const ScalarOp op = ops[random_index(0, std::ssize(ops) - 1)];
      const bool reversed = operand_count(op) == 2 && random_index(0, 1) == 0;
      const auto on = [&](int value) {
        return ElementwiseProblem::Instruction{
            op, DType::f32, {reversed ? 1 : value, reversed ? value : 1}};
      };
      chain.instructions.push_back(on(step == 0 ? 0 : step + 1));
      single.instructions = {on(0)};
      const Array before(DType::f32, values), after(DType::f32, count);
      launch(single, 1, {&before, &other, &after});
      values = after.values();
    }
    const Array output(DType::f32, count);
    launch(chain, 2, {&start, &other, &output});
    EXPECT_EQ(mismatch(output.values(), {values}), "") << "round " << round;
  }
}

// A GPU's group takes 2,048 elements, in a shorter way if they are all there, dense and aligned.
// An array ends at a page, so its length decides its alignment.
TEST(Elementwise, DenseOperandsMayEndOrStartAnywhere) {
  for (const Index length : {2044, 2048, 2052, 2049, 4104})
    check_program({length}, {{1}, {1}, {1}, {1}});
  check_program({2052}, {{1}, {2}, {1}, {1}});
  check_program({2, 2052}, {{2052, 1}, {0, 1}, {2052, 1}, {2052, 1}});
  for (const auto& [input_spare, output_spare] : {std::pair(1, 0), std::pair(0, 1)}) {
    Values input = random_integers(2048 + input_spare, 1, 100);
    const Array from(DType::f32, input), to(DType::f32, 2048 + output_spare);
    launch(ElementwiseProblem{{2048}, {{DType::f32, {1}}}, {}, {1}}, 1, {&from, &to});
    input.resize(2048);
    input.resize(2048 + output_spare, not_a_number);
    EXPECT_EQ(mismatch(to.values(), {input}), "");
  }
}

TEST(Elementwise, OperandsMayBeLargerThanTheCache) {
  check_program({600'011}, {{1}, {1}, {0}, {1}});
}

TEST_ON_EACH_TARGET(Elementwise, ShortRowsTakeOneOperandForEachChannelAndOneForEachImage) {
  for (const Index channels : {3, 16, 24, 96}) {
    const Extents shape{3, 203, channels}, dense = dense_strides(shape);
    check_program(shape, {dense, {0, 0, 1}, {channels, 0, 1}, dense});
    check_program(shape, {{203, 1, 0}, {0, 0, 0}, dense, dense});
  }
}

}  // namespace
}  // namespace headrace::kernels::test
