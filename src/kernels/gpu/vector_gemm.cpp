// The GEMM for a processor under OpenCL, which has caches for shared memory and pays dearly for
// each barrier. A thread keeps a block of the result in vector registers, and reads its factors
// straight from memory.

#include "kernels/gpu/gemm_tuning.hpp"

namespace headrace::kernels::gpu {
namespace {

// Neighbouring threads take the same columns, which so stay in the cache. The last block is moved
// left to end with the row, and stores only its own part.
constexpr std::string_view vector_gemm_body = R"(
#define LANES 1
#define VECTORS (MY_COLUMNS / 16)
#define ROW_OF(i) (first_row + (i))
#define COLUMN_OF(j) (first_column + (j) < own_column ? n : first_column + (j))
#define EACH_VECTOR(i, j) UNROLL for (int i = 0; i < MY_ROWS; ++i) UNROLL for (int j = 0; j < VECTORS; ++j)
  EACH(block);
  const idx strip = DIVIDE(block, row_blocks), matrix = DIVIDE(strip, column_blocks);
  const idx first_row = (block - strip * row_blocks) * MY_ROWS;
  const idx own_column = (strip - matrix * column_blocks) * MY_COLUMNS;
  const idx first_column = LESSER(own_column, n - MY_COLUMNS);
  FIND_MATRICES(matrix);
  Row rows[MY_ROWS];
  UNROLL for (int i = 0; i < MY_ROWS; ++i) FIND_ROW(rows[i], LESSER(first_row + i, m - 1));
  float16 vectors[MY_ROWS][VECTORS];
  EACH_VECTOR(i, j) vectors[i][j] = 0;
  for (idx depth = 0; depth < k; ++depth) {
    Depth found;
    FIND_DEPTH(found, depth);
    EACH_VECTOR(i, j) vectors[i][j] += A_AT(rows[i], found) * vload16(j, &B_AT(depth, first_column));
  }
  float sums[MY_ROWS][MY_COLUMNS];
  EACH_VECTOR(i, j) vstore16(vectors[i][j], j, sums[i]);
#undef UNROLL
#define UNROLL
  FINISH
)";

Step vector_step(const Gemm& gemm, Index rows, Index columns) {
  const GemmSizes& sizes = gemm.sizes;
  const Index row_blocks = divide_up(sizes.m, rows), column_blocks = divide_up(sizes.n, columns);
  return KernelCall(gemm.call)
      .define("MY_ROWS", rows)
      .define("MY_COLUMNS", columns)
      .index("m", sizes.m)
      .index("n", sizes.n)
      .index("k", sizes.k)
      .divisor("row_blocks", row_blocks)
      .divisor("column_blocks", column_blocks)
      .finish_each(vector_gemm_body, sizes.batch * row_blocks * column_blocks);
}

}  // namespace

// The blocks fill 32 registers of 512 bits, and 16 of 256.
void offer_vectors(EmittedKernel& kernel, const std::shared_ptr<const Gemm>& gemm) {
  if (gemm->b.along_k || !gemm->b.in_runs || is_half(gemm->weights)) return;
  for (const auto& [rows, columns] : {std::pair<Index, Index>{6, 64}, {6, 16}}) {
    if (gemm->sizes.n < columns) continue;
    kernel.tuning.candidates.push_back({fmt::format("vector {} {}x{}", gemm->name, rows, columns),
                                        [gemm, rows = rows, columns = columns] {
                                          return Method{{vector_step(*gemm, rows, columns)}};
                                        }});
  }
}

}  // namespace headrace::kernels::gpu
