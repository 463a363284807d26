// Flash attention on tensor cores. Its factors are TF32 also in an f16 graph, since that has the
// fraction of f16 and the range of f32.
//
// A warp takes 16 queries, and keeps them, their scores and their sums in registers. The group
// shares each tile of keys and values, and fetches the next while it works on one.

#include <algorithm>

#include "kernels/gpu/attention.hpp"
#include "kernels/gpu/tensor_cores.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr Index flash_queries = 16 * group_size / 32, deepest_flash_head = 128;

// A thread's scores are of the keys 2t and 2t + 1 in each 8, where a factor must be of t and t + 4.
// The order of a sum's terms is free, so the values are read in that order instead. Rows are padded
// by four words, which puts the reads of both tiles in different banks.
constexpr std::string_view flash_body = R"(
#define ROW (WIDTH + 4)
#define TURNS ((KEYS * WIDTH / 4 + GROUP_SIZE - 1) / GROUP_SIZE)
#define EACH_RUN UNROLL for (int turn = 0, run = THREAD; turn < TURNS; ++turn, run += GROUP_SIZE) \
  if (KEYS * WIDTH / 4 % GROUP_SIZE == 0 || run < KEYS * WIDTH / 4)
#define LINE (run / (WIDTH / 4))
#define COLUMN (run % (WIDTH / 4) * 4)
#define FETCH(next, name, size, first_key) EACH_RUN {                                       \
    Run values = {{0}};                                                                     \
    if ((first_key) + LINE < keys && COLUMN < size) {                                       \
      values = *(const Run*)(name + AT(name, (first_key) + LINE) + COLUMN);                 \
    }                                                                                       \
    next[turn] = values;                                                                    \
  }
#define KEEP(tile, next) EACH_RUN {                                                         \
    Words words;                                                                            \
    UNROLL for (int i = 0; i < 4; ++i) words.lane[i] = round_to_word(next[turn].lane[i]);   \
    *(Words*)(tile + LINE * ROW + COLUMN) = words;                                          \
  }
#define EACH_HALF UNROLL for (int half = 0; half < 2; ++half)
#define OWN_QUERY (first_query + 8 * half + g)
#define QUERY LESSER(OWN_QUERY, queries - 1)
#define LANES 4
  typedef RUN_OF(float) Run;
  typedef RUN_OF(u32) Words;
  struct ALIGNED(8) Pair { float lane[2]; };
  SHARED u32 ALIGNED(16) k_tile[KEYS * ROW];
  SHARED u32 ALIGNED(16) v_tile[KEYS * ROW];
  const int g = THREAD % 32 / 4, t = THREAD % 4;
  const idx first_query = GROUP % query_tiles * (GROUP_SIZE / 2) + THREAD / 32 * 16;
  const idx head = GROUP / query_tiles % heads, image = GROUP / query_tiles / heads;

  Run next_k[TURNS], next_v[TURNS];
  FETCH(next_k, k, depth, 0)
  FETCH(next_v, v, value_depth, 0)
  u32 own_queries[WIDTH / 8][4];
  float sums[WIDTH / 8][4], tops[2] = {-INF, -INF}, totals[2] = {0, 0};
  UNROLL for (int j = 0; j < WIDTH / 8; ++j) UNROLL for (int e = 0; e < 4; ++e) {
    const int half = e % 2, column = 8 * j + e / 2 * 4 + t;
    own_queries[j][e] = round_to_word(column < depth ? q[AT(q, QUERY) + column] : 0.0f);
    sums[j][e] = 0;
  }

  for (idx first_key = 0; first_key < keys; first_key += KEYS) {
    BARRIER();
    KEEP(k_tile, next_k)
    KEEP(v_tile, next_v)
    FETCH(next_k, k, depth, first_key + KEYS)
    FETCH(next_v, v, value_depth, first_key + KEYS)
    BARRIER();

    float scores[KEYS / 8][4];
    UNROLL for (int i = 0; i < KEYS / 8; ++i) {
      UNROLL for (int e = 0; e < 4; ++e) scores[i][e] = 0;
      UNROLL for (int j = 0; j < WIDTH / 8; j += 2) {
        u32 right[4];
        load_fragments(right, k_tile + (8 * i + THREAD % 8) * ROW + 8 * j + THREAD % 32 / 8 * 4);
        multiply(scores[i], own_queries[j], right);
        multiply(scores[i], own_queries[j + 1], right + 2);
      }
      UNROLL for (int e = 0; e < 4; ++e) scores[i][e] *= scale;
    }
#define EACH_SCORE UNROLL for (int i = 0; i < KEYS / 8; ++i) UNROLL for (int e = 0; e < 2; ++e)
#define SCORE scores[i][2 * half + e]
#define KEY (first_key + 8 * i + 2 * t + e)
    if (has_mask) {
      EACH_HALF EACH_SCORE SCORE += mask[AT(mask, QUERY) + LESSER(KEY, keys - 1) * mask_column];
    }
    if (first_key + KEYS > keys) {
      EACH_HALF EACH_SCORE SCORE = KEY < keys ? SCORE : -INF;
    }
    EACH_HALF {
      float top = tops[half];
      EACH_SCORE top = fmax(top, SCORE);
      top = fmax(top, SHUFFLE(top, 1));
      top = fmax(top, SHUFFLE(top, 2));
      // While every key so far is masked, there is nothing to measure from.
      const float base = top == -INF ? 0.0f : top, shrink = __expf(tops[half] - base);
      tops[half] = top;
      totals[half] *= shrink;
      UNROLL for (int j = 0; j < WIDTH / 8; ++j) {
        UNROLL for (int e = 0; e < 2; ++e) sums[j][2 * half + e] *= shrink;
      }
      EACH_SCORE totals[half] += SCORE = __expf(SCORE - base);
    }
    UNROLL for (int i = 0; i < KEYS / 8; ++i) {
      u32 weights[4];
      UNROLL for (int e = 0; e < 4; ++e) weights[e] = round_to_word(scores[i][e % 2 * 2 + e / 2]);
      UNROLL for (int j = 0; j < WIDTH / 8; ++j) {
        const u32* const from = v_tile + (8 * i + 2 * t) * ROW + 8 * j + g;
        const u32 right[2] = {from[0], from[ROW]};
        multiply(sums[j], weights, right);
      }
    }
  }

  EACH_HALF {
    float total = totals[half];
    total += SHUFFLE(total, 1);
    total += SHUFFLE(total, 2);
    const bool nothing = keys == 0 || (zero_nan && !(total > 0));
    const float factor = 1 / total;
    UNROLL for (int j = 0; j < WIDTH / 8; ++j) {
      Pair pair;
      UNROLL for (int e = 0; e < 2; ++e) pair.lane[e] = nothing ? 0.0f : sums[j][2 * half + e] * factor;
      if (OWN_QUERY < queries && 8 * j + 2 * t < value_depth) *(Pair*)(y + AT(y, OWN_QUERY) + 8 * j + 2 * t) = pair;
    }
  }
)";

Step flash_step(const AttentionProblem& problem, const EmitTarget& target) {
  const Index width = round_up(std::max(problem.depth, problem.value_depth), 16);
  const Index query_tiles = divide_up(problem.queries, flash_queries);
  KernelCall call = attention_call(problem, target);
  declare_tensor_cores(call, DType::f32);
  return call.prefetches()
      .resident(width <= 32 ? 2 : 1)
      .define("WIDTH", width)
      .define("KEYS", width <= 32 || width > 64 ? 32 : 64)
      .index("query_tiles", query_tiles)
      .finish(flash_body, problem.batch * problem.heads * query_tiles);
}

}  // namespace

std::optional<Candidate> tensor_core_attention(const AttentionProblem& problem,
                                               const EmitTarget& target) {
  if (!target.tensor_cores || (!problem.rounded && target.precision == Precision::full) ||
      std::max(problem.depth, problem.value_depth) > deepest_flash_head ||
      !has_rows_of_runs(problem)) {
    return std::nullopt;
  }
  return {{"TF32 attention", [=] { return Method{{flash_step(problem, target)}}; }, false, true}};
}

}  // namespace headrace::kernels::gpu
