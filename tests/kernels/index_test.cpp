#include <gtest/gtest.h>

#include <numeric>

#include "headrace/error.hpp"
#include "kernels/reference.hpp"

namespace headrace::kernels::test {
namespace {

void check_gather(const GatherProblem& problem, Index data_count, const Values& indices) {
  const Values data = random_integers(data_count, 0, 100);
  const Extents bases = offsets(problem.shape, problem.data_strides);
  const Extents positions = offsets(problem.shape, problem.index_strides);
  Expected expected;
  for (std::size_t point = 0; point < bases.size(); ++point) {
    Index offset = bases[point], position = positions[point];
    for (const GatherProblem::Axis& axis : problem.axes) {
      offset += (static_cast<Index>(indices[position]) + axis.length) % axis.length * axis.stride;
      position += problem.component_stride;
    }
    expected.values.push_back(data[offset]);
  }
  const Array from(problem.dtype, data), chosen(problem.index_dtype, indices);
  const Array to(problem.dtype, std::ssize(bases));
  launch(*cpu::make_kernel(problem, 3), {&from, &chosen, &to});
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
      launch(*cpu::make_kernel(problem, 1), {&data, &chosen, &output});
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

TEST(Iota, CountsAcrossTiles) {
  Values expected(100'003);
  std::iota(expected.begin(), expected.end(), 0);
  const Array output(DType::i64, std::ssize(expected));
  launch(*cpu::make_kernel(IotaProblem{std::ssize(expected)}, 4), {&output});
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
    launch(*cpu::make_kernel(NonZeroProblem{shape, std::ssize(expected) / std::ssize(shape)}, 4),
           {&from, &to});
    EXPECT_EQ(mismatch(to.values(), {expected}), "");
  }
}

}  // namespace
}  // namespace headrace::kernels::test
