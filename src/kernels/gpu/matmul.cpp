#include <algorithm>
#include <cstdlib>

#include "kernels/gpu/epilogue.hpp"
#include "kernels/gpu/gemm_tuning.hpp"
#include "kernels/gpu/mirror.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr std::size_t usual_batch_rank = 2;

constexpr std::string_view access = R"(
typedef idx Row;
typedef idx Depth;
#define FIND_MATRICES(matrix) LOCATE(matrix)
#define FIND_ROW(found, row) found = at_0 + (row) * a_row
#define FIND_DEPTH(found, depth) found = (depth) * a_column
#define A_HAS(row, depth) true
#define A_PLACE(row, depth) ((row) + (depth))
#define A_AT(row, depth) a[A_PLACE(row, depth)]
#define A_VALUE(row, depth) VALUE(a, A_PLACE(row, depth))
#define A_MIRROR a_mirror
#define B_AT(depth, column) b[at_1 + (depth) * b_row + (column) * b_column]
#define PLACE(row, column) ((matrix * m + (row)) * n + (column))
#define CHANNEL(column) (column)
)";

struct Strides {
  Index row = 0, column = 0;
};

// Nothing unless its rows or its columns are contiguous, and do not overlap.
std::optional<driver::GemmShape::Matrix> library_matrix(Strides strides, Index rows, Index columns,
                                                        Index batch_stride) {
  if (batch_stride < 0) return std::nullopt;
  if ((strides.column == 1 || columns == 1) && (strides.row >= columns || rows == 1)) {
    return {{false, rows == 1 ? columns : strides.row, batch_stride}};
  }
  if (strides.row == 1 && strides.column >= rows) return {{true, strides.column, batch_stride}};
  return std::nullopt;
}

// `depth` and `width` are the strides along k and along the matrix's other axis.
FactorLayout layout_of(Index depth, Index width, const std::array<Index, 2>& sizes,
                       const Extents& batch_strides, bool along_k, DType dtype) {
  const auto run = static_cast<Index>(16 / size_of(dtype));
  const auto whole = [&](Index count) { return count % run == 0; };
  const auto [near, far] = along_k ? std::pair(depth, width) : std::pair(width, depth);
  return {along_k, near == 1 && whole(far) && whole(sizes[along_k ? 0 : 1]) &&
                       std::ranges::all_of(batch_strides, whole)};
}

}  // namespace

KernelPointer make_kernel(const MatmulProblem& problem, const EmitTarget& target) {
  if (!supports(target, problem.dtype)) return nullptr;
  const std::size_t rank = problem.batch.size();
  const Strides a{problem.a_strides[rank], problem.a_strides[rank + 1]};
  const Strides b{problem.b_strides[rank], problem.b_strides[rank + 1]};
  LoopNest batch{problem.batch, {problem.a_strides, problem.b_strides}};
  for (Extents& strides : batch.strides) strides.resize(rank);
  batch.merge_axes();
  const bool evenly_spaced = batch.shape.size() <= 1;
  batch.pad_to(usual_batch_rank);
  const GemmSizes sizes{product(batch.shape), problem.m, problem.n, problem.k};

  const Index matrix_reach = std::max(reach_of({{sizes.m, sizes.k}, {{a.row, a.column}}}),
                                      reach_of({{sizes.k, sizes.n}, {{b.row, b.column}}}));
  KernelCall call(target, "matmul",
                  std::max(reach_of(batch) + matrix_reach, sizes.batch * sizes.m * sizes.n));
  declare_factors(call, problem.dtype, problem.format.storage);
  call.declare(access)
      .input("a", "T", {GemmSlots::input})
      .input("b", "W", {GemmSlots::weights})
      .index("a_row", a.row)
      .index("a_column", a.column)
      .index("b_row", b.row)
      .index("b_column", b.column)
      .locate(batch, batch.shape.size());
  declare_values(call, problem.mirrors);
  add_mirror(call, "a", GemmSlots::input, problem.mirrors);
  add_epilogue(call, problem.dtype, problem.epilogue, problem.mirrors);

  std::optional<LibraryForm> library;
  const auto left = library_matrix(a, sizes.m, sizes.k, batch.strides[0].back());
  const auto right = library_matrix(b, sizes.k, sizes.n, batch.strides[1].back());
  if (evenly_spaced && left && right) {
    const bool dense = left->leading == (left->transposed ? sizes.m : sizes.k) &&
                       (sizes.batch == 1 || left->batch_stride == sizes.m * sizes.k);
    library = {driver::GemmShape{sizes.batch, sizes.m, sizes.n, sizes.k, *left, *right},
               dense ? sizes.batch * sizes.m * sizes.k : 0};
  }
  const bool a_along_k = std::abs(a.row) != 1 || std::abs(a.column) <= 1;
  const bool b_along_k = std::abs(b.row) == 1 && std::abs(b.column) > 1;
  const auto a_has_runs = [&](DType dtype) {
    return a_along_k &&
           layout_of(a.column, a.row, {sizes.k, sizes.m}, batch.strides[0], true, dtype).in_runs;
  };
  return make_gemm({"matmul",
                    target,
                    call,
                    sizes,
                    problem.dtype,
                    problem.format.storage,
                    problem.rounded,
                    problem.epilogue,
                    {a_along_k, a_has_runs(DType::f32)},
                    layout_of(b.row, b.column, {sizes.k, sizes.n}, batch.strides[1], b_along_k,
                              problem.format.storage),
                    problem.mirrors,
                    a_has_runs(DType::f16),
                    sizes.batch * sizes.m * sizes.k},
                   {}, library);
}

}  // namespace headrace::kernels::gpu
