// The tiled GEMM on tensor cores. An A of f32 passes through registers, and is rounded on its way
// into shared memory: to the type of B if that has 16 bits, and otherwise to TF32, as B then is.
// An A with a mirror is copied there as it is, like B, several slices ahead of the sums.

#include <algorithm>
#include <array>

#include "kernels/gpu/gemm.hpp"
#include "kernels/gpu/tensor_cores.hpp"

namespace headrace::kernels::gpu {
namespace {

// Their depths count words. Two stages of the largest fill 48 KiB.
constexpr std::array rounding_tiles = {
    Tile{128, 256, 16, 4, 1}, Tile{128, 128, 16, 4, 2}, Tile{64, 128, 32, 4, 2},
    Tile{128, 64, 16, 2, 2},  Tile{64, 64, 32, 2, 2},   Tile{64, 64, 16, 2, 3},
    Tile{128, 32, 16, 1, 2},  Tile{64, 32, 64, 2, 2},   Tile{32, 64, 64, 4, 2}};
constexpr std::array pipelined_tiles = {
    Tile{128, 256, 32, 4, 1},     Tile{128, 128, 32, 4, 2},     Tile{128, 128, 32, 2, 2, 128},
    Tile{128, 96, 32, 2, 2, 128}, Tile{128, 96, 32, 2, 2},      Tile{128, 96, 16, 2, 3, 128},
    Tile{128, 64, 32, 2, 3, 128}, Tile{64, 128, 32, 4, 3, 128}, Tile{64, 96, 32, 2, 3, 128},
    Tile{64, 64, 32, 2, 4, 128},  Tile{128, 32, 16, 1, 4, 128}, Tile{32, 64, 64, 2, 2, 128},
    Tile{32, 32, 64, 2, 3, 128},  Tile{16, 32, 64, 2, 4, 64}};

constexpr std::size_t most_stages = 4;
// What CUDA keeps for itself of the shared memory of each group.
constexpr std::size_t reserved_shared_bytes = 1024;

// A line of shared memory is one row of A or one column of B. Its chunks of 4 words are swizzled,
// so that the same chunk of 8 neighbouring lines lies in 8 different banks. B's lines are in the
// order that gives each thread 4 neighbouring columns of the result.
constexpr std::string_view fragment_layout = R"(
#define WORDS (DEPTH / PER_WORD)
#define SLICE_WORDS ((ROWS + COLUMNS) * WORDS)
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

#define FIND_FRAGMENTS                                                                             \
  const int warp_row = THREAD / 32 / WARPS_ACROSS * WARP_ROWS;                                     \
  const int warp_column = THREAD / 32 % WARPS_ACROSS * WARP_COLUMNS;                               \
  const int left_spot = SPOT(warp_row + THREAD % 16, THREAD % 32 / 16 * 4);                        \
  const int right_spot = SPOT(ROWS + warp_column + THREAD % 32 / 16 * 8 + THREAD % 8, THREAD / 8 % 2 * 4);

#define MULTIPLY(from, first_word, end_word)                                                       \
  UNROLL for (int word = first_word; word < end_word; word += 8) {                                 \
    u32 right[MY_COLUMNS / 4][4];                                                                  \
    UNROLL for (int j = 0; j < MY_COLUMNS / 4; ++j) {                                              \
      load_fragments(right[j], from + (right_spot ^ word) + 16 * j * WORDS);                       \
    }                                                                                              \
    UNROLL for (int i = 0; i < MY_ROWS; i += 2) {                                                  \
      u32 left[4];                                                                                 \
      load_fragments(left, from + (left_spot ^ word) + 8 * i * WORDS);                             \
      UNROLL for (int j = 0; j < MY_COLUMNS; j += 2) {                                             \
        float block[4];                                                                            \
        UNROLL for (int e = 0; e < 4; ++e) block[e] = sums[i + e / 2][j + e % 2];                  \
        multiply(block, left, right[j / 4] + j % 4);                                               \
        UNROLL for (int e = 0; e < 4; ++e) sums[i + e / 2][j + e % 2] = block[e];                  \
      }                                                                                            \
    }                                                                                              \
  }

#if MAY_OVERFLOW
#define LEAVE_AND_REPAIR                                                                           \
  int overflowed = 0;                                                                              \
  UNROLL for (int i = 0; i < MY_ROWS; ++i) overflowed |= fabs(sums[i][0]) < INF ? 0 : 1 << i;      \
  LEAVE                                                                                            \
  REPAIR(begin, end, if (splits > 1) parts[split * part_size + PLACE(row, column)] = sum;          \
                     else FINISH_ONE(sum, row, column))
#else
#define LEAVE_AND_REPAIR LEAVE
#endif
)";

constexpr std::string_view rounding_body = R"(
#define PUT_WORDS(F, word_of) {                                                           \
    struct ALIGNED(F##_RUN / PER_WORD * 4) Words { u32 word[F##_RUN / PER_WORD]; } words; \
    UNROLL for (int w = 0; w < F##_RUN / PER_WORD; ++w) words.word[w] = word_of;          \
    *(Words*)TO(F, 0) = words;                                                            \
  }
#define PUT_LANES(F, factor_of) UNROLL for (int lane = 0; lane < F##_RUN; ++lane) {       \
    ((FACTOR*)TO(F, F##_ALONG_K ? 0 : lane))[DOWN(F) % PER_WORD] = (FACTOR)(factor_of);   \
  }
  SHARED u32 ALIGNED(16) lines[2 * SLICE_WORDS];
  FIND_FRAGMENTS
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
    MULTIPLY(slice, 0, WORDS)
    stage = SLICE_WORDS - stage;
  }
  LEAVE_AND_REPAIR
)";

// The barrier that shows a slice to all also frees the one before it, for the next copies. A batch
// of copies may be empty, so that the count of those still on their way is always the same.
constexpr std::string_view pipelined_body = R"(
#define COPY(to, first) {                                                                     \
    u32* const slice = to;                                                                    \
    if ((first) < end) {                                                                      \
      EACH_TURN(A) {                                                                          \
        const idx depth = (first) + DOWN(A);                                                  \
        Depth found;                                                                          \
        FIND_DEPTH(found, depth);                                                             \
        start_copy(TO(A, 0), A_MIRROR + A_PLACE(rows[turn], found), depth < end && A_HAS(rows[turn], found)); \
      }                                                                                       \
      EACH_TURN(B) {                                                                          \
        const idx depth = (first) + DOWN(B);                                                  \
        start_copy(TO(B, 0), &B_AT(depth, LESSER(first_column + ACROSS(B), n - 1)), depth < end); \
      }                                                                                       \
    }                                                                                         \
    end_batch();                                                                              \
  }
  extern __shared__ u32 ALIGNED(16) lines[];
  FIND_FRAGMENTS
  START
  UNROLL for (int ahead = 0; ahead < STAGES - 1; ++ahead) COPY(lines + ahead * SLICE_WORDS, begin + ahead * DEPTH)
  int stage = 0, spare = (STAGES - 1) * SLICE_WORDS;
  _Pragma("unroll 1") for (idx first = begin; first < end; first += DEPTH) {
    await_batches_but<STAGES - 2>();
    BARRIER();
    MULTIPLY(lines + stage, 0, 8)
    COPY(lines + spare, first + (STAGES - 1) * DEPTH)
    MULTIPLY(lines + stage, 8, WORDS)
    spare = stage;
    stage = stage == (STAGES - 1) * SLICE_WORDS ? 0 : stage + SLICE_WORDS;
  }
  LEAVE_AND_REPAIR
)";

Index factors_per_word(const Gemm& gemm) { return is_half(gemm.weights) ? 2 : 1; }

KernelCall tensor_call(const Gemm& gemm, const Tile& tile, Index splits) {
  KernelCall call = tiled_call(gemm, tile, splits, true);
  declare_tensor_cores(call, gemm.weights);
  call.define("PER_WORD", factors_per_word(gemm))
      .define("WARPS_ACROSS", tile.across)
      .define("MAY_OVERFLOW", gemm.weights == DType::f16 ? 1 : 0)
      .declare(fragment_layout);
  return call;
}

Step rounding_step(const Gemm& gemm, const Tile& tile, Index splits) {
  return tensor_call(gemm, tile, splits)
      .define("FACTOR", is_half(gemm.weights) ? "u16" : "u32")
      .finish(rounding_body, splits * count_groups(gemm.sizes, tile));
}

std::size_t slice_bytes(const Tile& tile) { return 2 * (tile.rows + tile.columns) * tile.depth; }

// As many as leave room for the tile's resident groups, but two at least.
std::size_t count_stages(const EmitTarget& target, const Tile& tile) {
  const std::size_t share = (target.dynamic_shared_bytes + reserved_shared_bytes) / tile.resident;
  return std::clamp<std::size_t>((share - reserved_shared_bytes) / slice_bytes(tile), 2,
                                 most_stages);
}

Step pipelined_step(const Gemm& gemm, const Tile& tile, Index splits) {
  const std::size_t stages = count_stages(gemm.target, tile);
  KernelCall call = tensor_call(gemm, tile, splits);
  declare_asynchronous_copies(call);
  Step step =
      call.define("STAGES", stages).finish(pipelined_body, splits * count_groups(gemm.sizes, tile));
  step.shared_bytes = stages * slice_bytes(tile);
  return step;
}

}  // namespace

GemmFamily tensor_core_family(const Gemm& gemm) {
  const bool pipelined = is_half(gemm.mirrors.inputs);
  GemmFamily family{is_half(gemm.weights) ? to_string(gemm.weights) : "TF32",
                    false,
                    {},
                    pipelined ? pipelined_step : rounding_step};
  for (Tile tile : pipelined ? std::span<const Tile>(pipelined_tiles) : rounding_tiles) {
    tile.depth *= factors_per_word(gemm);
    if (!pipelined || 2 * slice_bytes(tile) <= gemm.target.dynamic_shared_bytes)
      family.tiles.push_back(tile);
  }
  return family;
}

}  // namespace headrace::kernels::gpu
