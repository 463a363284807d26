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
};

// Strides for [batch, rows, columns], with a gap between matrices so that batches do not merge.
Extents matrix_strides(Order order, Index rows, Index columns) {
  if (order == Order::by_rows) return {rows * columns + 3, columns, 1};
  if (order == Order::by_columns) return {rows * columns + 3, 1, rows};
  return {rows * (2 * columns + 1), 2 * columns + 1, 2};
}

void check_product(const Product& c) {
  SCOPED_TRACE(testing::Message() << c.batch << " x " << c.m << " x " << c.k << " x " << c.n
                                  << (c.packed ? " packed" : " strided"));
  MatmulProblem problem{.dtype = c.dtype,
                        .batch = {c.batch},
                        .m = c.m,
                        .k = c.k,
                        .n = c.n,
                        .a_strides = matrix_strides(c.a, c.m, c.k),
                        .b_strides = matrix_strides(c.b, c.k, c.n),
                        .packed = c.packed && on_cpu(),
                        .epilogue = c.epilogue};
  if (c.packed) problem.b_strides[0] = 0;
  const auto draw = [&](Index count) {
    return is_floating(c.dtype) ? random_values(count) : random_integers(count, -9, 9);
  };
  Values a = draw(span_of({c.batch, c.m, c.k}, problem.a_strides));
  if (c.poisoned) {
    a.front() = not_a_number;
    a.back() = infinity;
  }
  const Values b = draw(span_of({c.batch, c.k, c.n}, problem.b_strides));
  const Values bias = draw(c.n), residual = draw(c.batch * c.m * c.n);
  Expected expected = reference_matmul(problem, a, b);
  apply_epilogue(c.epilogue, bias, residual, expected);

  const Array left(c.dtype, a), right(c.dtype, b), offsets(c.dtype, bias),
      addend(c.dtype, residual);
  for_each_target([&](const char* target) {
    const std::size_t workers = random_index(1, 5);
    const PackMatrixProblem pack{c.k, c.n, problem.b_strides[1], problem.b_strides[2]};
    const Array packed(DType::u8, static_cast<Index>(cpu::packed_bytes(pack)), 64);
    if (problem.packed) launch(*cpu::make_kernel(pack, workers), {&right, &packed}, 0);
    const Array output(c.dtype, std::ssize(residual));
    launch(problem, workers,
           {&left, problem.packed ? &packed : &right, c.epilogue.bias ? &offsets : nullptr,
            c.epilogue.residual ? &addend : nullptr, &output});
    EXPECT_EQ(mismatch(output.values(), expected), "") << target << ", workers " << workers;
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
        {.m = 2, .k = 20'001, .n = 3, .dtype = DType::f64},
        {.m = 2, .k = 20'001, .n = 3, .dtype = DType::i32}}) {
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
  int variant = 0;
  for (const Order a : {Order::by_rows, Order::by_columns}) {
    for (const Order b : {Order::by_rows, Order::by_columns}) {
      check_product({20, 128, 132, false, a, b, 1, {.bias = true, .residual = ++variant % 2 == 0}});
      check_product({7, 131, 129, false, a, b, 3, variant % 2 == 0 ? full_epilogue : Epilogue{}});
    }
  }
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
                                .packed = true};
    return cpu::make_kernel(problem, 16)->tile_count(0);
  };
  EXPECT_EQ(tiles(8), 1U);
  EXPECT_GE(tiles(512), 64U);
}

}  // namespace
}  // namespace headrace::kernels::test
