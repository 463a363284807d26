// Flash attention on tensor cores, with factors in f16, bf16 or TF32.
//
// A warp takes 16 queries, and keeps them, their scores and their sums in registers. The group
// shares each tile of keys and values, and fetches the next while it works on one.

#include <algorithm>

#include "kernels/gpu/attention.hpp"
#include "kernels/gpu/scalar_code.hpp"
#include "kernels/gpu/tensor_cores.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr Index queries_per_warp = 16, deepest_flash_head = 128;

// A thread moves 16 bytes at a time, which are 4 floats or 8 elements of a mirror. Rows are padded
// by four words, which puts the reads of both tiles in different banks.
constexpr std::string_view flash_tiles = R"(
#define WORDS (WIDTH / PER_WORD)
#define ROW (WORDS + 4)
#define RUN (MIRRORED ? 8 : 4)
#define RUNS (KEYS * WIDTH / RUN)
#define TURNS ((RUNS + GROUP_SIZE - 1) / GROUP_SIZE)
#define EACH_RUN UNROLL for (int turn = 0, run = THREAD; turn < TURNS; ++turn, run += GROUP_SIZE) \
  if (RUNS % GROUP_SIZE == 0 || run < RUNS)
#define LINE (run / (WIDTH / RUN))
#define COLUMN (run % (WIDTH / RUN) * RUN)
struct ALIGNED(16) Fetched { u32 word[4]; };
struct ALIGNED(RUN / PER_WORD * 4) Kept { u32 word[RUN / PER_WORD]; };

#if MIRRORED
#define SOURCE(name) name##_mirror
#define KEPT_WORD(from, i) (from)[i]
#elif PER_WORD == 2
#define SOURCE(name) name
#define KEPT_WORD(from, i) round_to_word(FLOAT_OF((from)[2 * (i)]), FLOAT_OF((from)[2 * (i) + 1]))
#else
#define SOURCE(name) name
#define KEPT_WORD(from, i) round_to_word(FLOAT_OF((from)[i]))
#endif

#define FETCH(next, name, size, first_key) EACH_RUN {                                       \
    Fetched values = {{0}};                                                                 \
    if ((first_key) + LINE < seen && COLUMN < size) {                                       \
      values = *(const Fetched*)(SOURCE(name) + SHARED_AT(name, (first_key) + LINE) + COLUMN); \
    }                                                                                       \
    next[turn] = values;                                                                    \
  }
#define KEEP(tile, next) EACH_RUN {                                                         \
    Kept kept;                                                                              \
    UNROLL for (int i = 0; i < RUN / PER_WORD; ++i) kept.word[i] = KEPT_WORD(next[turn].word, i); \
    *(Kept*)(tile + LINE * ROW + COLUMN / PER_WORD) = kept;                                 \
  }
)";

// The exponential in two instructions, with 0 for a subnormal result.
constexpr std::string_view flash_weight = R"(
FUNCTION float weight_of(float x) { return rough_exp2(x * 1.4426950408889634f); }
)";

// A query, a key or a value that is too large for f16 leaves a score or a sum that is not finite.
// The four threads of such a query then go through its keys again in f32, slowly. A true NaN among
// the scores ends that at once.
constexpr std::string_view flash_repair = R"(
#define REPAIR_QUERY {                                                                      \
    float top = -INF, total = 0;                                                            \
    EACH_SUM SUM = 0;                                                                       \
    _Pragma("unroll 1") for (idx key = 0; key < KEYS_SEEN_BY(QUERY) && total == total; ++key) { \
      float score = 0;                                                                      \
      _Pragma("unroll 1") for (idx i = 0; i < depth; ++i) {                                 \
        score += VALUE(q, AT(q, QUERY) + i) * VALUE(k, SHARED_AT(k, key) + i);              \
      }                                                                                     \
      score = score * scale + BIAS(QUERY, key);                                             \
      const float higher = fmax(top, score), base = higher == -INF ? 0.0f : higher;         \
      const float shrink = weight_of(top - base), weight = weight_of(score - base);               \
      top = higher;                                                                         \
      total = total * shrink + weight;                                                      \
      EACH_SUM SUM = SUM * shrink + weight * VALUE(v, SHARED_AT(v, key) + LESSER(8 * j + 2 * t + e, value_depth - 1)); \
    }                                                                                       \
    totals[half] = total / 4;                                                               \
  }
)";

// In TF32 a thread's scores are of the keys 2t and 2t + 1 in each 8, where a factor must be of t
// and t + 4. The order of a sum's terms is free, so the values are read in that order instead.
// Under a causal mask the last queries have the most keys, so their groups go first.
constexpr std::string_view flash_body = R"(
#define EACH_HALF UNROLL for (int half = 0; half < 2; ++half)
#define OWN_QUERY (first_query + 8 * half + g)
#define QUERY LESSER(OWN_QUERY, queries - 1)
#define EACH_SCORE UNROLL for (int i = 0; i < KEYS / 8; ++i) UNROLL for (int e = 0; e < 2; ++e)
#define SCORE scores[i][2 * half + e]
#define KEY (first_key + 8 * i + 2 * t + e)
#define EACH_SUM UNROLL for (int j = 0; j < WIDTH / 8; ++j) UNROLL for (int e = 0; e < 2; ++e)
#define SUM sums[j][2 * half + e]
#define LANES 2
  typedef RUN_OF(float) Run;
  SHARED u32 ALIGNED(16) k_tile[KEYS * ROW];
  SHARED u32 ALIGNED(16) v_tile[KEYS * ROW];
  const int g = THREAD % 32 / 4, t = THREAD % 4;
  const idx pair = DIVIDE(GROUP, query_tiles), image = DIVIDE(pair, heads), head = pair - image * heads;
  const idx end_query = ((pair + 1) * query_tiles - GROUP) * (GROUP_SIZE / 2);
  const idx first_query = end_query - GROUP_SIZE / 2 + THREAD / 32 * 16;
  const idx seen = KEYS_SEEN_BY(end_query - 1);

  Fetched next_k[TURNS], next_v[TURNS];
  FETCH(next_k, k, depth, 0)
  FETCH(next_v, v, value_depth, 0)
  u32 own_queries[WORDS / 8][4];
  UNROLL for (int j = 0; j < WORDS / 8; ++j) UNROLL for (int e = 0; e < 4; ++e) {
    const int half = e % 2, column = (8 * j + e / 2 * 4 + t) * PER_WORD;
    const u32* const from = (const u32*)(SOURCE(q) + AT(q, QUERY) + column);
    own_queries[j][e] = column < depth ? KEPT_WORD(from, 0) : 0;
  }
  float sums[WIDTH / 8][4], tops[2] = {-INF, -INF}, totals[2] = {0, 0}, doubts[2] = {0, 0};
  EACH_HALF EACH_SUM SUM = 0;

  for (idx first_key = 0; first_key < seen; first_key += KEYS) {
    BARRIER();
    KEEP(k_tile, next_k)
    KEEP(v_tile, next_v)
    FETCH(next_k, k, depth, first_key + KEYS)
    FETCH(next_v, v, value_depth, first_key + KEYS)
    BARRIER();
    if (first_query >= queries || first_key >= KEYS_SEEN_BY(first_query + 15)) continue;

    float scores[KEYS / 8][4];
    UNROLL for (int i = 0; i < KEYS / 8; ++i) {
      UNROLL for (int e = 0; e < 4; ++e) scores[i][e] = 0;
      UNROLL for (int j = 0; j < WORDS / 8; j += 2) {
        u32 right[4];
        load_fragments(right, k_tile + (8 * i + THREAD % 8) * ROW + 8 * j + THREAD % 32 / 8 * 4);
        multiply(scores[i], own_queries[j], right);
        multiply(scores[i], own_queries[j + 1], right + 2);
      }
    }
    EACH_HALF EACH_SCORE {
      if (MAY_OVERFLOW) doubts[half] = fma(SCORE, 0.0f, doubts[half]);
      SCORE *= scale;
    }
    const bool is_whole = first_key + KEYS <= KEYS_SEEN_BY(first_query);
    if (has_mask && is_whole && mask_column == 1) {
      EACH_HALF {
        const float* const biases = mask + (AT(mask, QUERY) + first_key + 2 * t);
        EACH_SCORE SCORE += biases[8 * i + e];
      }
    } else if (has_mask) {
      EACH_HALF EACH_SCORE SCORE += mask[AT(mask, QUERY) + LESSER(KEY, keys - 1) * mask_column];
    }
    if (!is_whole) {
      EACH_HALF EACH_SCORE SCORE = KEY < KEYS_SEEN_BY(OWN_QUERY) ? SCORE : -INF;
    }
    EACH_HALF {
      float top = tops[half];
      EACH_SCORE top = fmax(top, SCORE);
      top = fmax(top, SHUFFLE(top, 1));
      top = fmax(top, SHUFFLE(top, 2));
      // While every key so far is masked, there is nothing to measure from.
      const float base = top == -INF ? 0.0f : top, shrink = weight_of(tops[half] - base);
      tops[half] = top;
      totals[half] *= shrink;
      EACH_SUM SUM *= shrink;
      EACH_SCORE totals[half] += SCORE = weight_of(SCORE - base);
    }
    UNROLL for (int i = 0; i < KEYS / 8; i += PER_WORD) {
      u32 weights[4];
#if PER_WORD == 2
      UNROLL for (int e = 0; e < 4; ++e) {
        weights[e] = round_to_word(scores[i + e / 2][e % 2 * 2], scores[i + e / 2][e % 2 * 2 + 1]);
      }
      UNROLL for (int j = 0; j < WIDTH / 8; j += 2) {
        u32 right[4];
        load_transposed(right, v_tile + (8 * i + THREAD % 16) * ROW + 4 * j + THREAD % 32 / 16 * 4);
        multiply(sums[j], weights, right);
        multiply(sums[j + 1], weights, right + 2);
      }
#else
      UNROLL for (int e = 0; e < 4; ++e) weights[e] = round_to_word(scores[i][e % 2 * 2 + e / 2]);
      UNROLL for (int j = 0; j < WIDTH / 8; ++j) {
        const u32* const from = v_tile + (8 * i + 2 * t) * ROW + 8 * j + g;
        const u32 right[2] = {from[0], from[ROW]};
        multiply(sums[j], weights, right);
      }
#endif
    }
  }

  EACH_HALF {
#if MAY_OVERFLOW
    float doubt = doubts[half];
    EACH_SUM doubt = fma(SUM, 0.0f, doubt);
    doubt += SHUFFLE(doubt, 1);
    doubt += SHUFFLE(doubt, 2);
    if (doubt != doubt) REPAIR_QUERY
#endif
    float total = totals[half];
    total += SHUFFLE(total, 1);
    total += SHUFFLE(total, 2);
    const bool nothing = keys == 0 || (zero_nan && !(total > 0));
    const float factor = 1 / total;
    UNROLL for (int j = 0; j < WIDTH / 8; ++j) {
      Run run;
      UNROLL for (int e = 0; e < 2; ++e) run.lane[e] = nothing ? 0.0f : SUM * factor;
      if (OWN_QUERY < queries && 8 * j + 2 * t < value_depth) STORE_RUN(AT(y, OWN_QUERY) + 8 * j + 2 * t, run);
    }
  }
)";

/// A group's threads, the keys in its tile, and the groups that a multiprocessor is to hold.
struct FlashShape {
  Index threads = 0, keys = 0;
  int resident = 1;

  Index queries() const { return threads / 32 * queries_per_warp; }
};

Index padded_width(const AttentionProblem& problem, DType factors) {
  return round_up(std::max(problem.depth, problem.value_depth), is_half(factors) ? 32 : 16);
}

// Each leaves registers for the sums and for the next tile, which is twice the size in f32.
std::vector<FlashShape> flash_shapes(const AttentionProblem& problem, DType factors) {
  const Index width = padded_width(problem, factors);
  if (width > 32) {
    const Index keys = width <= 64 ? 64 : width <= 96 || is_half(factors) ? 32 : 16;
    return {{128, keys, 2}, {256, keys, 1}};
  }
  if (!is_half(problem.mirrors.inputs)) return {{128, 32, 3}, {256, 32, 2}};
  return {{128, 64, 3}, {256, 64, 2}, {128, 32, 4}};
}

Step flash_step(const AttentionProblem& problem, const EmitTarget& target, DType factors,
                const FlashShape& shape) {
  const Index query_tiles = divide_up(problem.queries, shape.queries());
  KernelCall call = attention_call(problem, target);
  declare_tensor_cores(call, factors);
  declare_scalar_functions(call, flash_weight);
  return call.prefetches()
      .threads(shape.threads)
      .resident(shape.resident)
      .define("PER_WORD", is_half(factors) ? 2 : 1)
      .define("MAY_OVERFLOW", factors == DType::f16 ? 1 : 0)
      .define("WIDTH", padded_width(problem, factors))
      .define("KEYS", shape.keys)
      .declare(flash_tiles)
      .declare(flash_weight)
      .declare(flash_repair)
      .divisor("query_tiles", query_tiles)
      .finish(flash_body, problem.batch * problem.heads * query_tiles);
}

}  // namespace

std::optional<DType> tensor_core_factors(const AttentionProblem& problem,
                                         const EmitTarget& target) {
  if (!target.tensor_cores || std::max(problem.depth, problem.value_depth) > deepest_flash_head ||
      !has_rows_of_runs(problem)) {
    return std::nullopt;
  }
  if (is_half(problem.declared)) return problem.declared;
  if (target.precision == Precision::full) return std::nullopt;
  return target.precision == Precision::f16 ? DType::f16 : DType::f32;
}

std::vector<Candidate> flash_candidates(const AttentionProblem& problem, const EmitTarget& target,
                                        DType factors) {
  std::vector<Candidate> candidates;
  for (const FlashShape& shape : flash_shapes(problem, factors)) {
    candidates.push_back(
        {fmt::format("{} attention {}x{}", is_half(factors) ? to_string(factors) : "TF32",
                     shape.queries(), shape.keys),
         [=] { return Method{{flash_step(problem, target, factors, shape)}}; }, false, true});
  }
  return candidates;
}

}  // namespace headrace::kernels::gpu
