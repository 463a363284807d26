// cuBLASLt's products against a plain reference, on a GPU or the stand-in.

#ifdef HEADRACE_WITH_CUDA

#include "cuda/library_fixture.hpp"

namespace headrace::test {
namespace {

using driver::GemmShape;

std::string why_no_cublas() {
  return why_unavailable([] {
    driver::open_device("cuda:0")->prepare_gemm(
        {.m = 1, .n = 1, .k = 1, .a = {false, 1}, .b = {false, 1}});
  });
}

/// A shape with values for all its operands.
struct ProductCase {
  explicit ProductCase(const GemmShape& given) : shape(given) {}

  static std::size_t extent(const GemmShape& shape, const GemmShape::Matrix& matrix,
                            std::int64_t rows, std::int64_t columns) {
    return (shape.batch - 1) * matrix.batch_stride +
           (matrix.transposed ? columns : rows) * matrix.leading;
  }

  Floats expected() const {
    const auto at = [](const GemmShape::Matrix& matrix, std::int64_t row, std::int64_t column) {
      return matrix.transposed ? column * matrix.leading + row : row * matrix.leading + column;
    };
    Floats result(addend.size());
    for (std::int64_t place = 0; place < std::ssize(result); ++place) {
      const std::int64_t matrix = place / (shape.m * shape.n);
      const std::int64_t row = place / shape.n % shape.m, column = place % shape.n;
      float sum = (shape.bias ? bias[column] : 0) + (shape.addend ? addend[place] : 0);
      for (std::int64_t inner = 0; inner < shape.k; ++inner) {
        sum += a[matrix * shape.a.batch_stride + at(shape.a, row, inner)] *
               b[matrix * shape.b.batch_stride + at(shape.b, inner, column)];
      }
      result[place] = sum;
    }
    return result;
  }

  Floats run(LibraryBench& bench, const driver::LibraryKernel& product) const {
    const driver::Region result = bench.place_nans(addend.size());
    bench.queue->multiply(
        product, {bench.place(a, shape.factors), bench.place(b, shape.factors), bench.place(bias),
                  bench.place(addend), result, bench.workspace()});
    return bench.read(result);
  }

  GemmShape shape;
  Floats a = small_integers(extent(shape, shape.a, shape.m, shape.k), 1);
  Floats b = small_integers(extent(shape, shape.b, shape.k, shape.n), 2);
  Floats bias = small_integers(shape.n, 3);
  Floats addend = small_integers(shape.batch * shape.m * shape.n, 4);
};

TEST_F(Cuda, ProductsOf16BitFactorsKeepEverythingElseInF32) {
  if (const std::string why = why_no_cublas(); !why.empty()) GTEST_SKIP() << why;
  const GemmShape shapes[] = {
      {.m = 40, .n = 48, .k = 64, .a = {false, 64}, .b = {false, 48}},
      {.m = 40, .n = 48, .k = 64, .a = {false, 72}, .b = {true, 64}, .bias = true, .addend = true},
      // Rows that are aligned to 8 bytes, and then to 2. The precision is for f32 factors only.
      {.m = 12, .n = 20, .k = 36, .a = {true, 12}, .b = {false, 20}, .addend = true},
      {.m = 5, .n = 7, .k = 33, .a = {false, 33}, .b = {false, 7}, .precision = Precision::tf32},
      {.batch = 3, .m = 8, .n = 16, .k = 24, .a = {false, 24, 194}, .b = {false, 16, 0}}};
  LibraryBench bench;
  for (const DType factors : narrow_types(*context)) {
    for (const GemmShape& shape : shapes) {
      SCOPED_TRACE(std::string(to_string(factors)) + " shape " + std::to_string(&shape - shapes));
      ProductCase test(shape);
      test.shape.factors = factors;
      // Neither 16-bit type could hold these, nor the sums that they give.
      for (float& value : test.bias) value += 0x1p-12F;
      for (float& value : test.addend) value += 0x1p-13F;
      const auto product = bench.device->prepare_gemm(test.shape);
      EXPECT_NE(product, nullptr);
      if (product) {
        EXPECT_TRUE(same_floats(test.run(bench, *product), test.expected()));
      }
    }
  }
}

TEST_F(Cuda, ProductsOfEachSuggestionAreRightAndRepeatTheirBits) {
  if (const std::string why = why_no_cublas(); !why.empty()) GTEST_SKIP() << why;
  LibraryBench bench;
  for (const DType factors : {DType::f32, DType::f16}) {
    // So long a sum for so few results invites the library to split it.
    ProductCase exact({.m = 8,
                       .n = 16,
                       .k = 4096,
                       .a = {false, 4096},
                       .b = {false, 16},
                       .bias = true,
                       .factors = factors});
    const Floats expected = exact.expected();
    ProductCase inexact = exact;
    for (float& value : inexact.a) value /= 3;
    for (float& value : inexact.b) value /= 7;
    int& suggestion = exact.shape.suggestion;
    for (; suggestion < 8; ++suggestion) {
      SCOPED_TRACE(std::string(to_string(factors)) + " suggestion " + std::to_string(suggestion));
      const auto product = bench.device->prepare_gemm(exact.shape);
      if (!product) break;
      EXPECT_TRUE(same_floats(exact.run(bench, *product), expected));
      EXPECT_TRUE(same_floats(inexact.run(bench, *product), inexact.run(bench, *product)));
    }
    // One of the stand-in's three reduces in place.
    EXPECT_TRUE(stand_in::present() ? suggestion == 2 : suggestion > 0) << suggestion;
    suggestion = 10'000;
    EXPECT_EQ(bench.device->prepare_gemm(exact.shape), nullptr);
  }
}

}  // namespace
}  // namespace headrace::test

#endif
