// The tiled GEMM in plain multiplications and additions.

#include "kernels/gpu/gemm.hpp"

#include <algorithm>
#include <array>
#include <limits>

namespace headrace::kernels::gpu {
namespace {

constexpr std::array portable_tiles = {Tile{128, 128, 8, 16}, Tile{64, 64, 16, 16},
                                       Tile{16, 32, 32, 16}};
constexpr std::array scalar_tiles = {Tile{128, 128, 16, 16, 2},   Tile{256, 64, 8, 8, 2},
                                     Tile{128, 64, 16, 16, 2},    Tile{64, 64, 16, 16, 3},
                                     Tile{64, 64, 32, 16, 2},     Tile{128, 32, 16, 8, 3},
                                     Tile{64, 64, 16, 8, 4, 128}, Tile{32, 32, 16, 8, 8, 64},
                                     Tile{32, 64, 32, 16, 2},     Tile{16, 32, 64, 16, 2}};

// The threads form a rectangle, in which each 32 are a block of 4 by 8, and each keeps its part of
// the tile in registers. That part is made of runs of up to 4 neighbours, which shared memory gives
// in one access. While the group multiplies one slice, the next is on its way from memory.
constexpr std::string_view scalar_gemm_body = R"(
#define THREADS_DOWN (GROUP_SIZE / THREADS_ACROSS)
#define MY_ROWS (ROWS / THREADS_DOWN)
#define MY_COLUMNS (COLUMNS / THREADS_ACROSS)
#define INTERLEAVED(i, thread, threads, mine) \
  (((i) / LESSER(mine, 4) * (threads) + (thread)) * LESSER(mine, 4) + (i) % LESSER(mine, 4))
#define MY_ROW(i) INTERLEAVED(i, down, THREADS_DOWN, MY_ROWS)
#define MY_COLUMN(j) INTERLEAVED(j, across, THREADS_ACROSS, MY_COLUMNS)
#define ROW_OF(i) (first_row + MY_ROW(i))
#define COLUMN_OF(j) (first_column + MY_COLUMN(j))
#define KEEP(F, tile, value)                                                                 \
  EACH_TURN(F) UNROLL for (int lane = 0; lane < F##_RUN; ++lane) {                           \
    tile[stage][DOWN(F) + (F##_ALONG_K ? lane : 0)][ACROSS(F) + (F##_ALONG_K ? 0 : lane)] = value; \
  }
  SHARED T ALIGNED(16) a_tile[STAGES][DEPTH][ROWS + 4];
  SHARED T ALIGNED(16) b_tile[STAGES][DEPTH][COLUMNS + 4];
  const int across = THREAD / 32 % (THREADS_ACROSS / 8) * 8 + THREAD % 8;
  const int down = THREAD / 32 / (THREADS_ACROSS / 8) * 4 + THREAD / 8 % 4;
  START
  FETCH(begin)
  int stage = 0;
  for (idx first = begin; first < end; first += DEPTH) {
    KEEP(A, a_tile, next_a[turn].lane[lane])
    KEEP(B, b_tile, WIDEN(B_LANE(next_b[turn], lane)))
    FETCH(first + DEPTH)
    BARRIER();
    UNROLL for (int depth = 0; depth < DEPTH; ++depth) {
      T left[MY_ROWS], right[MY_COLUMNS];
      UNROLL for (int i = 0; i < MY_ROWS; ++i) left[i] = a_tile[stage][depth][MY_ROW(i)];
      UNROLL for (int j = 0; j < MY_COLUMNS; ++j) right[j] = b_tile[stage][depth][MY_COLUMN(j)];
      UNROLL for (int i = 0; i < MY_ROWS; ++i) {
        UNROLL for (int j = 0; j < MY_COLUMNS; ++j) sums[i][j] += left[i] * right[j];
      }
    }
#if STAGES == 1
    BARRIER();
#else
    stage ^= 1;
#endif
  }
  LEAVE
)";

Step scalar_step(const Gemm& gemm, const Tile& tile, KernelCall call, Index groups) {
  const std::size_t stage_bytes = tile.depth * (tile.rows + tile.columns + 8) * size_of(gemm.dtype);
  return call.define("THREADS_ACROSS", tile.across)
      .define("STAGES", 2 * stage_bytes <= gemm.target.shared_bytes ? 2 : 1)
      .finish(scalar_gemm_body, groups);
}

const Tile& choose_portable_tile(const EmitTarget& target, const GemmSizes& sizes) {
  const auto suits = [&](const Tile& tile) {
    return 2 * sizes.m > tile.rows && 2 * sizes.n > tile.columns &&
           count_groups(sizes, tile) >= target.compute_units;
  };
  return *std::find_if(portable_tiles.begin(), portable_tiles.end() - 1, suits);
}

}  // namespace

GemmFamily scalar_family() {
  const auto emit = [](const Gemm& gemm, const Tile& tile, Index splits) {
    KernelCall call = tiled_call(gemm, tile, splits, true);
    return scalar_step(gemm, tile, std::move(call), splits * count_groups(gemm.sizes, tile));
  };
  return {"tiled", true, {scalar_tiles.begin(), scalar_tiles.end()}, emit};
}

EmittedKernel portable_gemm(const Gemm& gemm) {
  const GemmSizes& sizes = gemm.sizes;
  EmittedKernel kernel{.name = gemm.name == "matmul" ? "tiled matmul" : "tiled convolution"};
  const Tile& chosen = choose_portable_tile(gemm.target, sizes);
  for (const Tile& tile : portable_tiles) {
    // The tile that a few columns leave mostly empty is never chosen, however many rows come.
    if (&tile != &portable_tiles.back() && 2 * sizes.n <= tile.columns) continue;
    Step step =
        scalar_step(gemm, tile, tiled_call(gemm, tile, 1, false), count_groups(sizes, chosen));
    if (&tile == &chosen) {
      kernel.steps.push_back(std::move(step));
      continue;
    }
    kernel.siblings.push_back(step.source);
    const Index groups = count_groups(sizes, tile);
    if (&tile > &chosen && groups <= std::numeric_limits<std::int32_t>::max()) {
      step.groups = static_cast<std::uint32_t>(groups);
      kernel.lighter.push_back(std::move(step));
    }
  }
  return kernel;
}

}  // namespace headrace::kernels::gpu
