#include <gtest/gtest.h>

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
    for (const Index row : {1, 3, 9001}) {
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
  for (const Extents& shape : {Extents{40}, Extents{3, 1, 5}, Extents{7, 101, 97}}) {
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
