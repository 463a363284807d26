// The GEMM of a few rows, as in decoding a token, where the time is that of reading B once. 32
// threads share a column, and read its terms in runs straight from memory.

#include "kernels/gpu/gemm_tuning.hpp"
#include "kernels/gpu/lines.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr Index most_row_gemm_rows = 4, row_gemm_columns = group_size / 32;

// A thread has several runs of B in flight before it uses the first.
constexpr std::string_view row_gemm_body = R"(
#define IN_FLIGHT 4
#define LANES 1
#define MY_COLUMNS 1
#define ROW_OF(i) (THREAD % 32 == 0 ? (i) : m)
#define COLUMN_OF(j) own_column
#define EACH_FLIGHT UNROLL for (int turn = 0; turn < IN_FLIGHT; ++turn)
  typedef struct ALIGNED(16) { float lane[4]; } ARun;
  SHARED float slots[GROUP_SIZE];
  const idx matrix = DIVIDE(GROUP, column_tiles);
  const idx own_column = (GROUP - matrix * column_tiles) * (GROUP_SIZE / 32) + THREAD / 32;
  FIND_MATRICES(matrix);
  Row rows[MY_ROWS];
  float sums[MY_ROWS][1];
  UNROLL for (int i = 0; i < MY_ROWS; ++i) {
    FIND_ROW(rows[i], LESSER(i, m - 1));
    sums[i][0] = 0;
  }
  for (idx first = THREAD % 32 * B_RUN; first < k; first += IN_FLIGHT * 32 * B_RUN) {
    BRun weights[IN_FLIGHT];
    EACH_FLIGHT {
      const idx depth = LESSER(first + turn * 32 * B_RUN, k - B_RUN);
      weights[turn] = *(GLOBAL const BRun*)&B_AT(depth, LESSER(own_column, n - 1));
    }
    EACH_FLIGHT UNROLL for (int part = 0; part < B_RUN; part += 4) {
      const idx depth = first + turn * 32 * B_RUN;
      Depth found;
      FIND_DEPTH(found, LESSER(depth, k - B_RUN) + part);
      UNROLL for (int i = 0; i < MY_ROWS; ++i) {
        ARun run = {{0}};
        if (A_HAS(rows[i], found)) run = *(GLOBAL const ARun*)&A_AT(rows[i], found);
        float sum = 0;
        UNROLL for (int j = 0; j < 4; ++j) sum += run.lane[j] * WIDEN(B_LANE(weights[turn], part + j));
        sums[i][0] += depth < k ? sum : 0.0f;
      }
    }
  }
  UNROLL for (int i = 0; i < MY_ROWS; ++i) {
    for (int mask = 1; mask < 32; mask *= 2) sums[i][0] += exchange(sums[i][0], mask, slots);
  }
  FINISH
)";

bool suits_rows(const Gemm& gemm) { return gemm.a.in_runs && gemm.b.in_runs && gemm.b.along_k; }

Step row_step(const Gemm& gemm, Index rows) {
  const GemmSizes& sizes = gemm.sizes;
  const Index column_tiles = divide_up(sizes.n, row_gemm_columns);
  KernelCall call = gemm.call;
  declare_exchange(call, "exchange", "float");
  declare_weight_runs(call, gemm, true);
  return call.define("MY_ROWS", rows)
      .index("m", sizes.m)
      .index("n", sizes.n)
      .index("k", sizes.k)
      .divisor("column_tiles", column_tiles)
      .finish(row_gemm_body, sizes.batch * column_tiles);
}

}  // namespace

void offer_rows(EmittedKernel& kernel, const std::shared_ptr<const Gemm>& gemm) {
  if (!suits_rows(*gemm)) return;
  TuningSpace& tuning = kernel.tuning;
  tuning.siblings.emplace_back(
      [gemm] { return Method{{row_step(*gemm, 1), row_step(*gemm, most_row_gemm_rows)}}; });
  if (gemm->sizes.m > most_row_gemm_rows) return;
  const Index rows = gemm->sizes.m == 1 ? 1 : most_row_gemm_rows;
  tuning.candidates.insert(tuning.candidates.begin(),
                           {fmt::format("row {} {}x{}", gemm->name, rows, row_gemm_columns),
                            [gemm, rows] { return Method{{row_step(*gemm, rows)}}; }});
}

}  // namespace headrace::kernels::gpu
