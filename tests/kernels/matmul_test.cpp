#include <gtest/gtest.h>

#include <string>

#include "kernels/launch.hpp"
#include "kernels/reference.hpp"

namespace headrace::kernels::test {
namespace {

enum class Order { by_rows, by_columns, spread };

struct Product {
  Index m = 1, k = 1, n = 1;
  bool packed = true;
  Order a = Order::by_rows, b = Order::by_rows;
  Index batch = 1;
  Epilogue epilogue;
  DType dtype = DType::f32;
  bool poisoned = false;  // Puts NaN and infinity in A.
  Factors factors = {};
  Index gap = 3;    // Between matrices, so that batches do not merge.
  double last = 0;  // If not 0, the last element of A.
};

// Strides for [batch, rows, columns].
Extents matrix_strides(Order order, Index rows, Index columns, Index gap) {
  if (order == Order::by_rows) return {rows * columns + gap, columns, 1};
  if (order == Order::by_columns) return {rows * columns + gap, 1, rows};
  return {rows * (2 * columns + 1), 2 * columns + 1, 2};
}

void check_product(const Product& c) {
  SCOPED_TRACE(testing::Message() << c.batch << " x " << c.m << " x " << c.k << " x " << c.n
                                  << (c.packed ? " packed" : " strided"));
  const bool packs = c.packed && on_cpu();
  MatmulProblem problem{.dtype = c.dtype,
                        .batch = {c.batch},
                        .m = c.m,
                        .k = c.k,
                        .n = c.n,
                        .a_strides = matrix_strides(c.a, c.m, c.k, c.gap),
                        .b_strides = matrix_strides(c.b, c.k, c.n, c.gap),
                        .format = matrix_format(packs, c.factors.weights),
                        .epilogue = c.epilogue,
                        .rounded = c.factors.rounded};
  if (c.packed) problem.b_strides[0] = 0;
  const auto draw = [&](Index count) {
    if (c.factors.rounded) return coarse_values(count);
    return is_floating(c.dtype) ? random_values(count) : random_integers(count, -9, 9);
  };
  Values a = draw(span_of({c.batch, c.m, c.k}, problem.a_strides));
  if (c.poisoned) {
    a.front() = not_a_number;
    a.back() = infinity;
  }
  if (c.last != 0) a.back() = c.last;
  const Values b = draw(span_of({c.batch, c.k, c.n}, problem.b_strides));
  const Values bias = draw(c.n), residual = draw(c.batch * c.m * c.n);
  Expected expected = reference_matmul(problem, a, b);
  apply_epilogue(c.epilogue, bias, residual, expected);

  const Array left(c.dtype, a), right(is_half(c.factors.weights) ? c.factors.weights : c.dtype, b),
      offsets(c.dtype, bias), addend(c.dtype, residual);
  for_each_target([&](const char* target) {
    const std::size_t workers = random_index(1, 5);
    const PackMatrixProblem pack{c.k, c.n, problem.b_strides[1], problem.b_strides[2]};
    const Array packed(DType::u8, static_cast<Index>(cpu::packed_bytes(pack)), 64);
    if (packs) launch(*cpu::make_kernel(pack, workers), {&right, &packed}, 0);
    const Array output(c.dtype, std::ssize(residual));
    const std::string name =
        launch(problem, workers,
               {&left, packs ? &packed : &right, c.epilogue.bias ? &offsets : nullptr,
                c.epilogue.residual ? &addend : nullptr, &output});
    EXPECT_EQ(mismatch(output.values(), expected), "")
        << target << ", " << name << ", workers " << workers;
  });
}

constexpr Epilogue full_epilogue{true, true, Epilogue::Activation::clip, -1.5F, 2};

TEST(Matmul, EveryShapeOfRegisterTileIsRight) {
  for (Index m = 1; m <= 8; ++m) {
    for (const Index n : {1, 2, 4, 7, 8, 16, 17, 32, 47, 48, 64, 67}) {
      check_product({.m = m, .k = 13, .n = n, .epilogue = full_epilogue});
    }
  }
}

TEST(Matmul, EveryActivationFollowsBiasAndResidual) {
  for (int activation = 0; activation <= static_cast<int>(Epilogue::Activation::leaky_relu);
       ++activation) {
    for (const int parts : {0, 1, 2, 3}) {
      const Epilogue epilogue{(parts & 1) != 0,
                              (parts & 2) != 0,
                              static_cast<Epilogue::Activation>(activation),
                              0,
                              1,
                              0.25};
      check_product({.m = 9, .k = 20, .n = 101, .packed = parts != 1, .epilogue = epilogue});
    }
  }
}

TEST(Matmul, OperandsMayHaveAnyStrides) {
  for (const Order a : {Order::by_rows, Order::by_columns, Order::spread}) {
    for (const Order b : {Order::by_rows, Order::by_columns, Order::spread}) {
      for (const bool packed : {false, true}) {
        check_product({29, 37, 83, packed, a, b, 3, full_epilogue});
        check_product({2, 301, 70, packed, a, b, 1, full_epilogue});
        check_product({45, 19, 1, packed, a, b, 2, full_epilogue});
      }
    }
  }
}

TEST(Matmul, ADeepProductAppliesItsEpilogueOnce) {
  const Epilogue epilogue{true, true, Epilogue::Activation::gelu};
  for (const bool packed : {false, true}) {
    check_product({.m = 13, .k = 9001, .n = 67, .packed = packed, .epilogue = epilogue});
    check_product({.m = 1, .k = 11'003, .n = 65, .packed = packed, .epilogue = epilogue});
  }
}

TEST(Matmul, TheDepthOfTwoFeedsIsCutIntoShortTiles) {
  if (!on_cpu()) GTEST_SKIP() << "only the CPU has tiles";
  for (const Product& product :
       {Product{.m = 1, .k = 70'001, .n = 1, .b = Order::by_columns, .epilogue = full_epilogue},
        {.m = 2, .k = 50'001, .n = 5, .epilogue = full_epilogue},
        {.m = 2, .k = 40'001, .n = 3, .dtype = DType::f64},
        {.m = 2, .k = 40'001, .n = 3, .dtype = DType::i32}}) {
    Product unpacked = product;
    unpacked.packed = false;
    check_product(unpacked);
    EXPECT_GE(tiles_launched, 3U);
  }
}

TEST(Matmul, TilesCoverTallWideAndLargeProducts) {
  for (const bool packed : {false, true}) {
    check_product({.m = 3001, .k = 17, .n = 99, .packed = packed, .epilogue = full_epilogue});
    check_product({.m = 16, .k = 130, .n = 1501, .packed = packed, .epilogue = full_epilogue});
    check_product({.m = 211, .k = 701, .n = 231, .packed = packed, .epilogue = full_epilogue});
  }
}

TEST(Matmul, EachTileOfAGpuIsRightAtItsRaggedEdges) {
  for (const Order order : {Order::by_rows, Order::by_columns}) {
    check_product({131, 11, 67, false, order, order, 1, full_epilogue});
    check_product({35, 19, 66, false, order, order, 2, full_epilogue});
  }
}

TEST(Matmul, ALibraryMayTakeEitherFactorTransposedAndAnyEpilogue) {
  const Candidates libraries("library");
  int variant = 0;
  for (const Order a : {Order::by_rows, Order::by_columns}) {
    for (const Order b : {Order::by_rows, Order::by_columns}) {
      check_product({20, 128, 132, false, a, b, 1, {.bias = true, .residual = ++variant % 2 == 0}});
      check_product({7, 131, 129, false, a, b, 3, variant % 2 == 0 ? full_epilogue : Epilogue{}});
    }
  }
}

// Its rows are whole runs, and its edges ragged in every tile.
Product aligned_product(Order b, Factors factors = {}) {
  return {.m = 135,
          .k = 264,
          .n = 132,
          .packed = false,
          .b = b,
          .epilogue = full_epilogue,
          .factors = factors,
          .gap = 8};
}

TEST(Matmul, EachCandidateIsRightAtItsRaggedEdges) {
  if (on_cpu()) GTEST_SKIP() << "only a GPU has candidates";
  const Candidates all;
  Product product = aligned_product(Order::by_rows);
  product.poisoned = true;
  if (interpreted()) {
    product.m = 67;
    product.k = 8;
    product.n = 68;
  }
  check_product(product);
}

TEST(Matmul, CandidatesTakeBatchesSplitsAndFactorsThatAreNotInRuns) {
  if (on_cpu()) GTEST_SKIP() << "only a GPU has candidates";
  const Candidates all;
  check_product({.m = 9,
                 .k = 136,
                 .n = 12,
                 .packed = false,
                 .b = Order::by_columns,
                 .batch = 2,
                 .epilogue = full_epilogue,
                 .gap = 8});
  check_product({9, 131, 13, false, Order::by_columns, Order::spread, 2, full_epilogue});
}

TEST(Matmul, TheCandidatesOfAProcessorEndWithTheirRows) {
  if (on_cpu() || gpu_target()->dialect != &gpu::opencl_dialect) GTEST_SKIP() << "it needs OpenCL";
  const Candidates vectors("vector");
  check_product({.m = 13,
                 .k = 21,
                 .n = 76,
                 .packed = false,
                 .batch = 2,
                 .epilogue = full_epilogue,
                 .poisoned = true,
                 .gap = 8});
}

TEST(Matmul, AFewRowsReadEachColumnOnce) {
  if (on_cpu()) GTEST_SKIP() << "only a GPU has candidates";
  const Candidates rows("row");
  check_product({.m = 3,
                 .k = 516,
                 .n = 11,
                 .packed = false,
                 .b = Order::by_columns,
                 .batch = 2,
                 .epilogue = full_epilogue,
                 .poisoned = true,
                 .gap = 8});
  check_product({.m = 1,
                 .k = 1032,
                 .n = 9,
                 .packed = false,
                 .b = Order::by_columns,
                 .factors = {DType::f16, true},
                 .gap = 8});
}

TEST(Matmul, WeightsIn16BitsAreRightOnAnyGpu) {
  if (on_cpu()) GTEST_SKIP() << "the CPU takes only f32 weights";
  for (const DType weights : {DType::f16, DType::bf16}) {
    check_product({.m = 9,
                   .k = 40,
                   .n = 20,
                   .packed = false,
                   .b = Order::by_columns,
                   .factors = {weights, true}});
  }
}

class TensorCores : public testing::Test {
 protected:
  void SetUp() override {
    if (on_cpu() || !gpu_target()->tensor_cores) GTEST_SKIP() << "the device has none";
    all_.emplace();
  }

 private:
  std::optional<Candidates> all_;
};

TEST_F(TensorCores, EachTileOfAProductIsRightAtItsRaggedEdges) {
  for (const DType weights : {DType::f16, DType::f32})
    check_product(aligned_product(Order::by_columns, {weights, true}));
}

TEST_F(TensorCores, TakeEveryTypeAndLayoutOfAFactor) {
  for (const DType weights : {DType::f16, DType::bf16, DType::f32}) {
    Product product{9, 136, 24, false, Order::by_rows, Order::by_rows, 2, full_epilogue};
    product.factors = {weights, true};
    product.poisoned = true;
    product.gap = 8;
    check_product(product);
    product.k = 131;
    product.n = 13;
    product.a = product.b = Order::by_columns;
    check_product(product);
  }
}

TEST_F(TensorCores, AFactorTooLargeForF16KeepsItsValue) {
  Product product = aligned_product(Order::by_columns, {DType::f16, true});
  product.m = 9;
  product.epilogue = {.bias = true};
  product.last = 0x1p20;
  check_product(product);
}

TEST(Matmul, AnEmptySumIsZero) {
  for (const bool packed : {false, true}) {
    check_product({.m = 7, .k = 0, .n = 19, .packed = packed});
    check_product({.m = 7, .k = 0, .n = 19, .packed = packed, .epilogue = full_epilogue});
  }
  check_product({.m = 3, .k = 0, .n = 5, .packed = false, .dtype = DType::f64});
}

TEST(Matmul, NanAndInfinityStayInTheirRowsAndPassThroughClip) {
  for (const bool packed : {false, true}) {
    check_product({.m = 8, .k = 9, .n = 70, .packed = packed, .poisoned = true});
    check_product(
        {.m = 8, .k = 9, .n = 70, .packed = packed, .epilogue = full_epilogue, .poisoned = true});
  }
}

TEST(Matmul, DoublesAndIntegersKeepTheirPrecision) {
  for (const DType dtype : {DType::f64, DType::i32, DType::i64}) {
    check_product({37, 41, 53, false, Order::by_columns, Order::spread, 3, {}, dtype});
  }
}

TEST(Matmul, ATinyProductIsOneTileAndALargeOneFeedsEveryWorker) {
  const auto tiles = [](Index size) {
    const MatmulProblem problem{.dtype = DType::f32,
                                .m = size,
                                .k = size,
                                .n = size,
                                .a_strides = {size, 1},
                                .format = matrix_format(true)};
    return cpu::make_kernel(problem, 16)->tile_count(0);
  };
  EXPECT_EQ(tiles(8), 1U);
  EXPECT_GE(tiles(512), 64U);
}

}  // namespace
}  // namespace headrace::kernels::test
