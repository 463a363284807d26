#include <algorithm>
#include <cstdlib>

#include "kernels/gpu/epilogue.hpp"
#include "kernels/gpu/gemm.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr std::size_t usual_batch_rank = 2;

constexpr std::string_view access = R"(
typedef idx Row;
#define FIND_MATRICES(matrix) LOCATE(matrix)
#define FIND_ROW(found, row) found = at_0 + (row) * a_row
#define A_AT(found, depth) a[(found) + (depth) * a_column]
#define B_AT(depth, column) b[at_1 + (depth) * b_row + (column) * b_column]
#define STORE(sum, row, column) FINISH(sum, column, (matrix * m + (row)) * n + (column))
)";

struct Strides {
  Index row = 0, column = 0;
};

// Nothing unless its rows or its columns are contiguous, and do not overlap.
std::optional<driver::ProductShape::Matrix> library_matrix(Strides strides, Index rows,
                                                           Index columns, Index batch_stride) {
  if (batch_stride < 0) return std::nullopt;
  if ((strides.column == 1 || columns == 1) && (strides.row >= columns || rows == 1)) {
    return {{false, rows == 1 ? columns : strides.row, batch_stride}};
  }
  if (strides.row == 1 && strides.column >= rows) return {{true, strides.column, batch_stride}};
  return std::nullopt;
}

}  // namespace

KernelPointer make_kernel(const MatmulProblem& problem, const Target& target) {
  if (!supports(target, problem.dtype)) return nullptr;
  const std::size_t rank = problem.batch.size();
  const Strides a{problem.a_strides[rank], problem.a_strides[rank + 1]};
  const Strides b{problem.b_strides[rank], problem.b_strides[rank + 1]};
  LoopNest batch{problem.batch, {problem.a_strides, problem.b_strides}};
  for (Extents& strides : batch.strides) strides.resize(rank);
  batch.merge_axes();
  const bool evenly_spaced = batch.shape.size() <= 1;
  batch.pad_to(usual_batch_rank);
  const ProductSizes sizes{product(batch.shape), problem.m, problem.n, problem.k};

  const Index matrix_reach = std::max(reach_of({{sizes.m, sizes.k}, {{a.row, a.column}}}),
                                      reach_of({{sizes.k, sizes.n}, {{b.row, b.column}}}));
  Call call(target, "matmul",
            std::max(reach_of(batch) + matrix_reach, sizes.batch * sizes.m * sizes.n));
  // Integers are multiplied as unsigned ones, which wrap.
  call.define("T", is_floating(problem.dtype) ? stored_type(problem.dtype)
                                              : bits_type(size_of(problem.dtype)))
      .define("A_ALONG_K", std::abs(a.row) == 1 && std::abs(a.column) > 1 ? 0 : 1)
      .define("B_ALONG_K", std::abs(b.row) == 1 && std::abs(b.column) > 1 ? 1 : 0)
      .declare(access)
      .input("a", "T", {0})
      .input("b", "T", {1})
      .index("a_row", a.row)
      .index("a_column", a.column)
      .index("b_row", b.row)
      .index("b_column", b.column)
      .locate(batch, batch.shape.size());
  add_epilogue(call, problem.dtype, problem.epilogue);
  auto kernel = std::make_unique<Kernel>(tiled_product(target, "tiled matmul", call, sizes));

  const auto left = library_matrix(a, sizes.m, sizes.k, batch.strides[0].back());
  const auto right = library_matrix(b, sizes.k, sizes.n, batch.strides[1].back());
  if (evenly_spaced && left && right && suits_library(target, problem.dtype, sizes)) {
    add_library_path(*kernel,
                     {.name = "library matmul",
                      .shape = {sizes.batch, sizes.m, sizes.n, sizes.k, *left, *right},
                      .a = {0},
                      .b = {1}},
                     target, problem.epilogue);
  }
  return kernel;
}

}  // namespace headrace::kernels::gpu
