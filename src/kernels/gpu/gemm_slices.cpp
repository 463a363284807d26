// What every tiled GEMM has in common: which tile a group takes, how slices of the factors come
// from memory, and how the sums leave.

#include "kernels/gpu/epilogue.hpp"
#include "kernels/gpu/gemm.hpp"
#include "kernels/gpu/mirror.hpp"
#include "kernels/gpu/scalar_code.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr std::string_view weight_run_code = R"(
#if B_RUN == 8
// As words, or the compiler would take each apart as it arrives, and so wait for it.
typedef struct ALIGNED(16) { u32 word[4]; } BRun;
#define B_LANE(run, i) ((u16)(run.word[(i) / 2] >> (i) % 2 * 16))
#else
typedef struct ALIGNED(B_RUN * sizeof(W)) { W lane[B_RUN]; } BRun;
#define B_LANE(run, i) run.lane[i]
#endif
)";

// A slice is `DEPTH` deep and as wide as the tile. Its runs go to the threads round-robin, and
// `ACROSS` and `DOWN` say where the run of one turn starts.
constexpr std::string_view slice_code = R"(
typedef struct ALIGNED(A_RUN * sizeof(T)) { T lane[A_RUN]; } ARun;
#define A_WIDTH ROWS
#define B_WIDTH COLUMNS
#define RUNS(F) (F##_WIDTH * DEPTH / F##_RUN)
#define TURNS(F) ((RUNS(F) + GROUP_SIZE - 1) / GROUP_SIZE)
#define LINE(F) ((F##_ALONG_K ? DEPTH : F##_WIDTH) / F##_RUN)
#define ALONG(F) (THREAD % LINE(F) * F##_RUN)
#define BESIDE(F) (THREAD / LINE(F) + turn * (GROUP_SIZE / LINE(F)))
#define ACROSS(F) (F##_ALONG_K ? BESIDE(F) : ALONG(F))
#define DOWN(F) (F##_ALONG_K ? ALONG(F) : BESIDE(F))
#define EACH_TURN(F)                                 \
  UNROLL for (int turn = 0; turn < TURNS(F); ++turn) \
    if (RUNS(F) % GROUP_SIZE == 0 || THREAD + turn * GROUP_SIZE < RUNS(F))

#define START                                                                                    \
  const idx tile_row = DIVIDE(GROUP, column_tiles), share = DIVIDE(tile_row, row_tiles);         \
  const idx first_column = (GROUP - tile_row * column_tiles) * COLUMNS;                          \
  const idx first_row = (tile_row - share * row_tiles) * ROWS;                                   \
  const idx matrix = DIVIDE(share, splits), split = share - matrix * splits;                     \
  const idx begin = split * split_depth, end = LESSER(k, begin + split_depth);                   \
  FIND_MATRICES(matrix);                                                                         \
  Row rows[TURNS(A)];                                                                            \
  EACH_TURN(A) {                                                                                 \
    const idx row = LESSER(first_row + ACROSS(A), m - 1);                                        \
    FIND_ROW(rows[turn], row);                                                                   \
  }                                                                                              \
  ARun next_a[TURNS(A)];                                                                         \
  BRun next_b[TURNS(B)];                                                                         \
  T sums[MY_ROWS][MY_COLUMNS];                                                                   \
  UNROLL for (int i = 0; i < MY_ROWS; ++i) {                                                     \
    UNROLL for (int j = 0; j < MY_COLUMNS; ++j) sums[i][j] = 0;                                  \
  }

#if MIRRORED
#define LOAD_A(run, row, depth) run.lane[0] = A_VALUE(row, depth)
#else
#define LOAD_A(run, row, depth) run = *(GLOBAL const ARun*)&A_AT(row, depth)
#endif
#define FETCH(first)                                                                             \
  EACH_TURN(A) {                                                                                 \
    const idx depth = (first) + DOWN(A);                                                         \
    Depth found;                                                                                 \
    FIND_DEPTH(found, depth);                                                                    \
    ARun run = {{0}};                                                                            \
    if (depth < end && A_HAS(rows[turn], found)) LOAD_A(run, rows[turn], found);            \
    next_a[turn] = run;                                                                          \
  }                                                                                              \
  EACH_TURN(B) {                                                                                 \
    const idx depth = (first) + DOWN(B);                                                         \
    const idx column = LESSER(first_column + ACROSS(B), n - (B_ALONG_K ? 1 : B_RUN));            \
    BRun run = {{0}};                                                                            \
    if (depth < end) run = *(GLOBAL const BRun*)&B_AT(depth, column);                            \
    next_b[turn] = run;                                                                          \
  }

#if MAY_SPLIT
#define LEAVE if (splits > 1) { PUT_PARTS(parts + split * part_size) } else FINISH
#else
#define LEAVE FINISH
#endif
)";

// An element of A that is too large for f16 makes every sum of its row infinite or NaN. Once the
// sums have left their registers, such a row is made again in f32, slowly. A true NaN ends that at
// once. `overflowed` has a bit for each of the thread's rows.
constexpr std::string_view repair_code = R"(
#define REPAIR(begin, end, keep)                                                                 \
  _Pragma("unroll 1") for (int each = 0; overflowed != 0 && each < MY_ROWS * MY_COLUMNS; ++each) {   \
    const idx row = ROW_OF(each / MY_COLUMNS), column = COLUMN_OF(each % MY_COLUMNS);            \
    if ((overflowed >> each / MY_COLUMNS & 1) == 0 || row >= m || column >= n) continue;             \
    Row found_row;                                                                               \
    FIND_ROW(found_row, row);                                                                    \
    float sum = 0;                                                                               \
    _Pragma("unroll 1") for (idx depth = begin; depth < end && sum == sum; ++depth) {            \
      Depth found;                                                                               \
      FIND_DEPTH(found, depth);                                                                  \
      if (A_HAS(found_row, found)) sum += A_VALUE(found_row, found) * WIDEN(B_AT(depth, column));\
    }                                                                                            \
    keep;                                                                                        \
  }
)";

// The parts are added in their order, so a run gives the same bits each time.
constexpr std::string_view epilogue_body = R"(
#define MY_ROWS 1
#define MY_COLUMNS LANES
#define ROW_OF(i) own_row
#define COLUMN_OF(j) (own_column + (j))
  EACH(position);
  const idx line = DIVIDE(position, row_runs), matrix = DIVIDE(line, m);
  const idx own_row = line - matrix * m, own_column = (position - line * row_runs) * LANES;
  FIND_MATRICES(matrix);
  typedef RUN_OF(P) Part;
  float sums[1][LANES] = {{0}};
  _Pragma("unroll 4") for (idx split = 0; split < splits; ++split) {
    const Part part = *(GLOBAL const Part*)(PARTS + split * part_size + PLACE(own_row, own_column));
    EACH_LANE sums[0][lane] += READ_PART(part.lane[lane]);
  }
#if MAY_OVERFLOW
  // cuDNN stores its sums in f16, and so any one of them may overflow alone.
  int overflowed = 0;
  EACH_LANE overflowed |= !(fabs(sums[0][lane]) < INF);
  FINISH
  REPAIR(0, k, FINISH_ONE(sum, row, column))
#else
  FINISH
#endif
)";

KernelCall sized_call(const Gemm& gemm, Index splits) {
  const GemmSizes& sizes = gemm.sizes;
  KernelCall call = gemm.call;
  if (gemm.weights == DType::f16) call.declare(repair_code);
  call.divisor("m", sizes.m)
      .index("n", sizes.n)
      .index("k", sizes.k)
      .divisor("splits", splits)
      .index("part_size", sizes.batch * sizes.m * sizes.n);
  return call;
}

}  // namespace

void declare_factors(KernelCall& call, DType dtype, DType weights) {
  // Integers are multiplied as unsigned ones, which wrap.
  call.define("T", is_floating(dtype) ? stored_type(dtype) : bits_type(size_of(dtype)));
  const std::string widen = load_expression(weights, "(w)");
  declare_scalar_functions(call, widen);
  call.define("W", is_half(weights) ? "u16" : "T").define("WIDEN(w)", widen);
}

void declare_weight_runs(KernelCall& call, const Gemm& gemm, bool in_runs) {
  call.define("B_RUN", in_runs ? 16 / size_of(gemm.weights) : 1).declare(weight_run_code);
}

Index count_groups(const GemmSizes& sizes, const Tile& tile) {
  return sizes.batch * divide_up(sizes.m, tile.rows) * divide_up(sizes.n, tile.columns);
}

Index count_single_loads(const Gemm& gemm, const Tile& tile) {
  return ((gemm.a.in_runs ? 0 : tile.rows) + (gemm.b.in_runs ? 0 : tile.columns)) * tile.depth /
         tile.threads;
}

KernelCall tiled_call(const Gemm& gemm, const Tile& tile, Index splits, bool in_runs) {
  KernelCall call = sized_call(gemm, splits);
  declare_weight_runs(call, gemm, in_runs && gemm.b.in_runs);
  // The code is the same for any number of splits, but the portable kernel has no workspace.
  if (in_runs) call.output("parts", "T", {splits > 1 ? Operand::workspace : GemmSlots::output});
  // Each element that moves singly takes registers to find.
  const Index singles = count_single_loads(gemm, tile);
  if (in_runs)
    call.resident(singles == 0                                        ? tile.resident
                  : singles <= 16 && tile.rows * tile.columns <= 8192 ? 2
                                                                      : 1);
  const Index a_run = is_half(gemm.mirrors.inputs) ? mirror_run : 4;
  call.prefetches()
      .threads(tile.threads)
      .define("MAY_SPLIT", in_runs ? 1 : 0)
      .define("ROWS", tile.rows)
      .define("COLUMNS", tile.columns)
      .define("DEPTH", tile.depth)
      .define("A_ALONG_K", gemm.a.along_k ? 1 : 0)
      .define("B_ALONG_K", gemm.b.along_k ? 1 : 0)
      .define("A_RUN", in_runs && gemm.a.in_runs ? a_run : 1)
      .define("LANES", in_runs && gemm.sizes.n % 4 == 0 ? "LESSER(MY_COLUMNS, 4)" : "1")
      .declare(slice_code)
      .divisor("row_tiles", divide_up(gemm.sizes.m, tile.rows))
      .divisor("column_tiles", divide_up(gemm.sizes.n, tile.columns))
      .index("split_depth", round_up(divide_up(gemm.sizes.k, splits), tile.depth));
  return call;
}

Step epilogue_step(const Gemm& gemm, const Sums& sums) {
  const GemmSizes& sizes = gemm.sizes;
  const Index lanes = sizes.n % 4 == 0 ? 4 : 1;
  KernelCall call = sized_call(gemm, sums.splits);
  if (sums.parts) call.input("parts", stored_type(sums.dtype), *sums.parts);
  return call.rename("epilogue")
      .define("PARTS", sums.parts ? "parts" : "y")
      .define("P", stored_type(sums.dtype))
      .define("READ_PART(part)", is_half(sums.dtype) ? "WIDEN(part)" : "(part)")
      .define("MAY_OVERFLOW", sums.may_overflow ? 1 : 0)
      .define("LANES", lanes)
      .divisor("row_runs", sizes.n / lanes)
      .finish_each(epilogue_body, sizes.batch * sizes.m * sizes.n / lanes);
}

}  // namespace headrace::kernels::gpu
