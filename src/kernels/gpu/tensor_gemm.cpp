// The tiled GEMM on tensor cores. A is f32 in memory, and is rounded on its way into shared
// memory: to the type of B if that has 16 bits, and otherwise to TF32, as B then is.

#include <array>

#include "kernels/gpu/gemm.hpp"
#include "kernels/gpu/tensor_cores.hpp"

namespace headrace::kernels::gpu {
namespace {

// Their depths count words. Two stages of the largest fill 48 KiB.
constexpr std::array tensor_tiles = {
    Tile{128, 256, 16, 4, 1}, Tile{128, 128, 16, 4, 2}, Tile{64, 128, 32, 4, 2},
    Tile{128, 64, 16, 2, 2},  Tile{64, 64, 32, 2, 2},   Tile{64, 64, 16, 2, 3},
    Tile{128, 32, 16, 1, 2},  Tile{64, 32, 64, 2, 2},   Tile{32, 64, 64, 4, 2}};

// A line of shared memory is one row of A or one column of B. Its chunks of 4 words are swizzled,
// so that the same chunk of 8 neighbouring lines lies in 8 different banks. B's lines are in the
// order that gives each thread 4 neighbouring columns of the result.
constexpr std::string_view tensor_gemm_body = R"(
#define WORDS (DEPTH / PER_WORD)
#define WARP_ROWS (ROWS / (GROUP_SIZE / 32 / WARPS_ACROSS))
#define WARP_COLUMNS (COLUMNS / WARPS_ACROSS)
#define MY_ROWS (WARP_ROWS / 8)
#define MY_COLUMNS (WARP_COLUMNS / 4)
#define ROW_OF(i) (first_row + warp_row + (i) * 8 + THREAD % 32 / 4)
#define COLUMN_OF(j) (first_column + warp_column + (j) / 4 * 16 + THREAD % 4 * 4 + (j) % 4)
#define SWIZZLE(line) (WORDS == 16 ? (line) / 2 % 4 : (line) % 8)
#define SPOT(line, word) ((line) * WORDS + ((word) ^ SWIZZLE(line) * 4))
#define A_LINE(row) (row)
#define B_LINE(column) (ROWS + (column) / 16 * 16 + (column) / 2 % 2 * 8 + (column) / 4 % 4 * 2 + (column) % 2)
// Both orders repeat after 16 lines. Spelled so, the turns share one address and not a register each.
#define SHIFT(F) (F##_ALONG_K ? turn * (GROUP_SIZE / LINE(F)) / 16 * 16 : 0)
#define FIRST_LINE(F) (F##_ALONG_K ? THREAD / LINE(F) + turn * (GROUP_SIZE / LINE(F)) % 16 : ALONG(F))
#define TO(F, across) (slice + SPOT(F##_LINE(FIRST_LINE(F) + (across)), DOWN(F) / PER_WORD) + SHIFT(F) * WORDS)
#define PUT_WORDS(F, word_of) {                                                           \
    struct ALIGNED(F##_RUN / PER_WORD * 4) Words { u32 word[F##_RUN / PER_WORD]; } words; \
    UNROLL for (int w = 0; w < F##_RUN / PER_WORD; ++w) words.word[w] = word_of;          \
    *(Words*)TO(F, 0) = words;                                                            \
  }
#define PUT_LANES(F, factor_of) UNROLL for (int lane = 0; lane < F##_RUN; ++lane) {       \
    ((FACTOR*)TO(F, F##_ALONG_K ? 0 : lane))[DOWN(F) % PER_WORD] = (FACTOR)(factor_of);   \
  }
  SHARED u32 ALIGNED(16) lines[2 * (ROWS + COLUMNS) * WORDS];
  const int warp_row = THREAD / 32 / WARPS_ACROSS * WARP_ROWS;
  const int warp_column = THREAD / 32 % WARPS_ACROSS * WARP_COLUMNS;
  const int left_spot = SPOT(warp_row + THREAD % 16, THREAD % 32 / 16 * 4);
  const int right_spot = SPOT(ROWS + warp_column + THREAD % 32 / 16 * 8 + THREAD % 8, THREAD / 8 % 2 * 4);
  START
  FETCH(begin)
  int stage = 0;
  for (idx first = begin; first < end; first += DEPTH) {
    u32* const slice = lines + stage;
#if PER_WORD == 2 && A_RUN > 1
    EACH_TURN(A) PUT_WORDS(A, round_to_word(next_a[turn].lane[2 * w], next_a[turn].lane[2 * w + 1]))
#elif PER_WORD == 2
    EACH_TURN(A) PUT_LANES(A, round_to_word(next_a[turn].lane[lane], 0))
#else
    EACH_TURN(A) PUT_WORDS(A, round_to_word(next_a[turn].lane[w]))
#endif
#if PER_WORD == 2 && B_RUN > 1 && B_ALONG_K
    EACH_TURN(B) *(BRun*)TO(B, 0) = next_b[turn];
#elif PER_WORD == 2
    EACH_TURN(B) PUT_LANES(B, B_LANE(next_b[turn], lane))
#elif B_ALONG_K
    EACH_TURN(B) PUT_WORDS(B, round_to_word(next_b[turn].lane[w]))
#else
    EACH_TURN(B) PUT_LANES(B, round_to_word(B_LANE(next_b[turn], lane)))
#endif
    FETCH(first + DEPTH)
    BARRIER();
    UNROLL for (int word = 0; word < WORDS; word += 8) {
      u32 right[MY_COLUMNS / 4][4];
      UNROLL for (int j = 0; j < MY_COLUMNS / 4; ++j) {
        load_fragments(right[j], slice + (right_spot ^ word) + 16 * j * WORDS);
      }
      UNROLL for (int i = 0; i < MY_ROWS; i += 2) {
        u32 left[4];
        load_fragments(left, slice + (left_spot ^ word) + 8 * i * WORDS);
        UNROLL for (int j = 0; j < MY_COLUMNS; j += 2) {
          float block[4];
          UNROLL for (int e = 0; e < 4; ++e) block[e] = sums[i + e / 2][j + e % 2];
          multiply(block, left, right[j / 4] + j % 4);
          UNROLL for (int e = 0; e < 4; ++e) sums[i + e / 2][j + e % 2] = block[e];
        }
      }
    }
    stage = (ROWS + COLUMNS) * WORDS - stage;
  }
#if MAY_OVERFLOW
  int overflowed = 0;
  UNROLL for (int i = 0; i < MY_ROWS; ++i) overflowed |= fabs(sums[i][0]) < INF ? 0 : 1 << i;
  LEAVE
  REPAIR(begin, end, if (splits > 1) parts[split * part_size + PLACE(row, column)] = sum;
                     else FINISH_ONE(sum, row, column))
#else
  LEAVE
#endif
)";

Index factors_per_word(const Gemm& gemm) { return is_half(gemm.weights) ? 2 : 1; }

Step tensor_step(const Gemm& gemm, const Tile& tile, Index splits) {
  const DType factors = gemm.weights;
  KernelCall call = tiled_call(gemm, tile, splits, true);
  declare_tensor_cores(call, factors);
  return call.define("PER_WORD", factors_per_word(gemm))
      .define("FACTOR", is_half(factors) ? "u16" : "u32")
      .define("WARPS_ACROSS", tile.across)
      .define("MAY_OVERFLOW", factors == DType::f16 ? 1 : 0)
      .finish(tensor_gemm_body, splits * count_groups(gemm.sizes, tile));
}

}  // namespace

GemmFamily tensor_core_family(const Gemm& gemm) {
  const DType factors = gemm.weights;
  GemmFamily family{is_half(factors) ? to_string(factors) : "TF32", false, {}, tensor_step};
  for (Tile tile : tensor_tiles) {
    tile.depth *= factors_per_word(gemm);
    family.tiles.push_back(tile);
  }
  return family;
}

}  // namespace headrace::kernels::gpu
