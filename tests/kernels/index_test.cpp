#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "headrace/error.hpp"
#include "kernels/launch.hpp"
#include "kernels/reference.hpp"

namespace headrace::kernels::test {
namespace {

Extents selected_offsets(const GatherProblem& problem, const Values& indices) {
  Extents bases = offsets(problem.shape, problem.data_strides);
  const Extents positions = offsets(problem.shape, problem.index_strides);
  for (std::size_t point = 0; point < bases.size(); ++point) {
    Index& offset = bases[point];
    Index position = positions[point];
    for (const GatherProblem::Axis& axis : problem.axes) {
      offset += (static_cast<Index>(indices[position]) + axis.length) % axis.length * axis.stride;
      position += problem.component_stride;
    }
  }
  return bases;
}

void check_gather(const GatherProblem& problem, Index data_count, const Values& indices) {
  const Values data = random_integers(data_count, 0, 100);
  Expected expected;
  for (const Index offset : selected_offsets(problem, indices))
    expected.values.push_back(data[offset]);
  const Array from(problem.dtype, data), chosen(problem.index_dtype, indices);
  const Array to(problem.dtype, std::ssize(expected.values));
  launch(problem, 3, {&from, &chosen, &to});
  EXPECT_EQ(mismatch(to.values(), expected), "") << to_string(problem.dtype);
}

TEST(Gather, TakesRowsElementsAndPointsWithNegativeIndices) {
  for (const DType dtype : {DType::u8, DType::f16, DType::f32, DType::i64}) {
    for (const Index row : {1, 3, 132, 9001}) {
      check_gather({dtype, DType::i64, {13, row}, {0, 1}, {1, 0}, {{7, row}}}, 7 * row,
                   random_integers(13, -7, 6));
    }
    check_gather({dtype, DType::i32, {5, 4999}, {11, 0}, {4999, 1}, {{11, 1}}}, 55,
                 random_integers(5 * 4999, -11, 10));
    check_gather({dtype, DType::i64, {6, 9}, {0, 2}, {2, 0}, {{4, 72}, {4, 18}}, 1}, 288,
                 random_integers(12, -4, 3));
    check_gather({dtype, DType::i64, {}, {}, {}, {{4, 1}}}, 4, {-1});
  }
}

TEST(Gather, AnIndexOutOfRangeIsNamedWithTheLength) {
  for (const int index : {7, -8}) {
    try {
      const Array data(DType::f32, 7), chosen(DType::i64, Values(1, index)), output(DType::f32, 1);
      const GatherProblem problem{DType::f32, DType::i64, {1}, {0}, {1}, {{7, 1}}};
      launch(problem, 1, {&data, &chosen, &output});
      ADD_FAILURE() << "no error for " << index;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::invalid_argument);
      EXPECT_NE(
          std::string(error.what())
              .find("index " + std::to_string(index) + " is out of range for an axis of length 7"),
          std::string::npos);
    }
  }
}

void check_scatter(const GatherProblem& places, Index data_count, const Values& indices,
                   std::optional<ScalarOp> combine) {
  Expected expected{random_integers(data_count, -9, 9)};
  const Array output(places.dtype, expected.values);
  const Extents targets = selected_offsets(places, indices);
  const Values updates = random_integers(std::ssize(targets), -9, 9);
  for (std::size_t point = 0; point < targets.size(); ++point) {
    double& element = expected.values[targets[point]];
    const double update = updates[point];
    element = !combine                   ? update
              : combine == ScalarOp::add ? element + update
                                         : std::max(element, update);
  }
  const Array from(places.dtype, updates), chosen(places.index_dtype, indices);
  launch(ScatterProblem{places, combine}, 3, {&from, &chosen, &output});
  EXPECT_EQ(mismatch(output.values(), expected), "") << to_string(places.dtype);
}

TEST(Scatter, ReplacesRowsAndPointsAndLeavesTheRest) {
  for (const DType dtype : {DType::f16, DType::f32, DType::i64}) {
    check_scatter({dtype, DType::i64, {3, 301}, {0, 1}, {1, 0}, {{7, 301}}}, 7 * 301, {5, -7, 2},
                  {});
    check_scatter({dtype, DType::i32, {2}, {0}, {2}, {{4, 5}, {5, 1}}, 1}, 20, {3, 0, -3, 4}, {});
  }
}

TEST(Scatter, CombinesEveryUpdateOfOnePlace) {
  for (const DType dtype : {DType::i16, DType::f32}) {
    for (const ScalarOp op : {ScalarOp::add, ScalarOp::max}) {
      check_scatter({dtype, DType::i64, {150, 70}, {0, 1}, {1, 0}, {{7, 70}}}, 490,
                    random_integers(150, -7, 6), op);
      check_scatter({dtype, DType::i64, {3, 40}, {11, 0}, {40, 1}, {{11, 1}}}, 33,
                    random_integers(120, -11, 10), op);
    }
  }
}

// The terms differ so much in size that another order would round to other sums.
void check_order_of_sums(const GatherProblem& places, Index data_count, const Values& indices) {
  Values expected = random_values(data_count);
  const Array output(DType::f32, expected);
  const Extents targets = selected_offsets(places, indices);
  Values updates = random_values(std::ssize(targets));
  for (std::size_t point = 0; point < targets.size(); ++point) {
    updates[point] = std::ldexp(updates[point], static_cast<int>(random_index(0, 12)));
    double& element = expected[targets[point]];
    element = static_cast<float>(element) + static_cast<float>(updates[point]);
  }
  const Array from(DType::f32, updates), chosen(places.index_dtype, indices);
  launch(ScatterProblem{places, ScalarOp::add}, 3, {&from, &chosen, &output});
  EXPECT_EQ(mismatch(output.values(), {expected}), "") << testing::PrintToString(places.shape);
}

// A GPU sorts over 32 updates that might meet, in tiles of 2,048, and loads them 16 at a time.
TEST(Scatter, ManyUpdatesCombineInRowMajorOrder) {
  constexpr DType f32 = DType::f32, i64 = DType::i64;
  for (const Index count : {32, 33, 2049, 9001}) {
    for (const int length : {1, 130, 5000}) {
      if (interpreted() && (count > 2049 || length != 130)) continue;
      check_order_of_sums({f32, i64, {count}, {0}, {1}, {{length, 1}}}, length,
                          random_integers(count, -length, length - 1));
    }
  }
  // Rows that share an index, then lines with indices of their own, along each axis.
  check_order_of_sums({f32, i64, {90, 3}, {0, 1}, {1, 0}, {{5, 3}}}, 15,
                      random_integers(90, -5, 4));
  check_order_of_sums({f32, i64, {70, 3}, {0, 1}, {3, 1}, {{4, 3}}}, 12,
                      random_integers(210, 0, 3));
  check_order_of_sums({f32, i64, {3, 48}, {2, 0}, {48, 1}, {{2, 1}}}, 6, Values(144, 0));
  // Both kinds at once, with two components, and indices that are not in row-major order.
  check_order_of_sums({f32, i64, {2, 7, 9, 3}, {36, 0, 0, 1}, {126, 2, 14, 0}, {{4, 9}, {3, 3}}, 1},
                      72, random_integers(252, -3, 2));
  // Updates that might meet along two axes, with a third between them.
  check_order_of_sums({f32, i64, {7, 2, 9}, {0, 1, 0}, {9, 0, 1}, {{4, 2}}}, 8,
                      random_integers(63, -4, 3));
}

TEST(Scatter, ABadIndexAmongManyThatCombineIsNamed) {
  for (const int index : {7, -8}) {
    Values indices = random_integers(100, -7, 6);
    indices[61] = index;
    const Array updates(DType::f32, Values(100, 1)), chosen(DType::i64, indices),
        output(DType::f32, Values(7, 0));
    const ScatterProblem problem{{DType::f32, DType::i64, {100}, {0}, {1}, {{7, 1}}},
                                 ScalarOp::add};
    try {
      launch(problem, 1, {&updates, &chosen, &output});
      ADD_FAILURE() << "no error for " << index;
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find("index " + std::to_string(index) + " is out"),
                std::string::npos);
    }
  }
}

// An axis of length 1 may have any stride, which makes a GPU's offsets and keys 64 bits wide.
TEST(Scatter, CombinesWhereOffsetsMayPassFourBillion) {
  Values indices = random_integers(80, -5, 4);
  for (std::size_t point = 0; point < 40; ++point) indices[2 * point] = 0;
  check_order_of_sums({DType::f32, DType::i64, {40}, {0}, {2}, {{1, Index{1} << 33}, {5, 1}}, 1}, 5,
                      indices);
}

TEST(Scatter, AnIndexOutOfRangeIsAnErrorAndWritesNothing) {
  const Array updates(DType::f32, Values{5}), chosen(DType::i64, Values{2}),
      output(DType::f32, Values{1, 1});
  const ScatterProblem problem{{DType::f32, DType::i64, {1}, {0}, {1}, {{2, 1}}}};
  EXPECT_THROW(launch(problem, 1, {&updates, &chosen, &output}), Error);
  EXPECT_EQ(output.values(), (Values{1, 1}));
}

TEST(Iota, CountsAcrossTiles) {
  Values expected(100'003);
  std::iota(expected.begin(), expected.end(), 0);
  const Array output(DType::i64, std::ssize(expected));
  launch(IotaProblem{std::ssize(expected)}, 4, {&output});
  EXPECT_EQ(mismatch(output.values(), {expected}), "");
}

TEST(NonZero, ListsCoordinatesInRowMajorOrder) {
  for (const Extents& shape :
       {Extents{40}, Extents{3, 1, 5}, Extents{2049}, Extents{3, 2731}, Extents{7, 101, 97}}) {
    if (interpreted() && shape[0] == 7) break;
    const Extents strides = dense_strides(shape);
    const Values input = random_integers(span_of(shape, strides), 0, 1);
    Values expected;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      for (Index i = 0; i < std::ssize(input); ++i) {
        const Index coordinate = i / strides[axis] % shape[axis];
        if (input[i] != 0) expected.push_back(static_cast<double>(coordinate));
      }
    }
    const Array from(DType::boolean, input), to(DType::i64, std::ssize(expected));
    launch(NonZeroProblem{shape, std::ssize(expected) / std::ssize(shape)}, 4, {&from, &to});
    EXPECT_EQ(mismatch(to.values(), {expected}), "");
  }
}

}  // namespace
}  // namespace headrace::kernels::test
