// Attention with an online softmax: scores never leave the group's shared memory.
//
// A group takes some queries of one head, and 16 threads share each. They go through the keys 64 at
// a time, and keep a running maximum by which what they have summed so far is rescaled.

#include "kernels/gpu/attention.hpp"

#include <algorithm>

#include "kernels/gpu/lines.hpp"
#include "kernels/gpu/mirror.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr Index lanes_per_query = 16;

// Without a causal mask, `first_sees` is all the keys.
constexpr std::string_view attention_access = R"(
#define AT(name, i) (image * name##_batch + head * name##_head + (i) * name##_row)
#define SHARED_AT(name, i) (image * name##_batch + DIVIDE(head, sharers) * name##_head + (i) * name##_row)
#define BIAS(query, key) (has_mask ? mask[AT(mask, query) + (key) * mask_column] : 0.0f)
#define KEYS_SEEN_BY(query) (first_sees + LESSER(query, keys - first_sees))
)";

// Rows are padded by four elements, so that a warp reads them four at a time from different banks.
// The weights take the place of the keys, which they outlive.
constexpr std::string_view attention_body = R"(
#define KEYS 64
#define DEPTH 32
#define QUERIES (16 * MINE)
#define COLUMNS (16 * PER_LANE)
#define KEY(i, j) k_tile[(i) * (DEPTH + 4) + (j)]
#define WEIGHT(own, i) k_tile[(16 * (own) + row) * (KEYS + 4) + (i)]
#define EACH_QUERY UNROLL for (int own = 0; own < MINE; ++own)
#define OWN_QUERY (first_query + 16 * own + row)
#define QUERY LESSER(OWN_QUERY, queries - 1)
  SHARED float ALIGNED(16) q_tile[QUERIES][DEPTH + 4];
  SHARED float ALIGNED(16) k_tile[MINE > 2 ? QUERIES * (KEYS + 4) : KEYS * (DEPTH + 4)];
  SHARED float ALIGNED(16) v_tile[KEYS][COLUMNS];
  SHARED float slots[GROUP_SIZE];
  const int lane = THREAD % 16, row = THREAD / 16;
  const idx first_column = GROUP % column_tiles * COLUMNS;
  const idx first_query = GROUP / column_tiles % query_tiles * QUERIES;
  const idx head = GROUP / column_tiles / query_tiles % heads;
  const idx image = GROUP / column_tiles / query_tiles / heads;

  float tops[MINE], totals[MINE], sums[MINE][PER_LANE];
  EACH_QUERY {
    tops[own] = -INF;
    totals[own] = 0;
    UNROLL for (int j = 0; j < PER_LANE; ++j) sums[own][j] = 0;
  }
  const idx seen = KEYS_SEEN_BY(first_query + QUERIES - 1);
  for (idx first_key = 0; first_key < seen; first_key += KEYS) {
    UNROLL for (int turn = 0; turn < KEYS * COLUMNS / GROUP_SIZE; ++turn) {
      const int i = (turn * GROUP_SIZE + THREAD) / COLUMNS, j = THREAD % COLUMNS;
      const bool inside = first_key + i < keys && first_column + j < value_depth;
      v_tile[i][j] = inside ? VALUE(v, SHARED_AT(v, first_key + i) + first_column + j) : 0.0f;
    }
    float scores[MINE][KEYS / 16];
    EACH_QUERY UNROLL for (int i = 0; i < KEYS / 16; ++i) scores[own][i] = 0;
    for (idx first = 0; first < depth; first += DEPTH) {
      EACH_QUERY UNROLL for (int turn = 0; turn < DEPTH / 16; ++turn) {
        const int j = 16 * turn + lane;
        q_tile[16 * own + row][j] = first + j < depth ? VALUE(q, AT(q, QUERY) + first + j) : 0.0f;
      }
      UNROLL for (int turn = 0; turn < KEYS * DEPTH / GROUP_SIZE; ++turn) {
        const int i = (turn * GROUP_SIZE + THREAD) / DEPTH, j = THREAD % DEPTH;
        const bool inside = first_key + i < keys && first + j < depth;
        KEY(i, j) = inside ? VALUE(k, SHARED_AT(k, first_key + i) + (first + j) * k_column) : 0.0f;
      }
      BARRIER();
      _Pragma("unroll 8") for (int j = 0; j < DEPTH; ++j) {
        EACH_QUERY UNROLL for (int i = 0; i < KEYS / 16; ++i) {
          scores[own][i] += q_tile[16 * own + row][j] * KEY(16 * i + lane, j);
        }
      }
      BARRIER();
    }

    EACH_QUERY {
      float top = tops[own];
      UNROLL for (int i = 0; i < KEYS / 16; ++i) {
        const idx key = first_key + 16 * i + lane;
        scores[own][i] = key < KEYS_SEEN_BY(QUERY) ? scores[own][i] * scale + BIAS(QUERY, key) : -INF;
        top = fmax(top, scores[own][i]);
      }
      for (int bit = 1; bit < 16; bit *= 2) top = fmax(top, exchange(top, bit, slots));
      // While every key so far is masked, there is nothing to measure from.
      const float base = top == -INF ? 0.0f : top, shrink = exp(tops[own] - base);
      tops[own] = top;
      totals[own] *= shrink;
      UNROLL for (int j = 0; j < PER_LANE; ++j) sums[own][j] *= shrink;
      UNROLL for (int i = 0; i < KEYS / 16; ++i) {
        const float weight = exp(scores[own][i] - base);
        WEIGHT(own, 16 * i + lane) = weight;
        totals[own] += weight;
      }
    }
    BARRIER();
    _Pragma("unroll 8") for (int i = 0; i < KEYS; ++i) {
      EACH_QUERY UNROLL for (int j = 0; j < PER_LANE; ++j) {
        sums[own][j] += WEIGHT(own, i) * v_tile[i][PER_LANE * lane + j];
      }
    }
    BARRIER();
  }

  EACH_QUERY {
    float total = totals[own];
    for (int bit = 1; bit < 16; bit *= 2) total += exchange(total, bit, slots);
    const bool nothing = keys == 0 || (zero_nan && !(total > 0));
    UNROLL for (int j = 0; j < PER_LANE; ++j) {
      const idx column = first_column + PER_LANE * lane + j;
      if (OWN_QUERY < queries && column < value_depth) {
        STORE_ONE(AT(y, OWN_QUERY) + column, nothing ? 0.0f : sums[own][j] / total);
      }
    }
  }
)";

Step attention_step(const AttentionProblem& problem, const EmitTarget& target, Index per_thread) {
  const Index per_lane = problem.value_depth <= 2 * lanes_per_query ? 2 : 4;
  const Index column_tiles = divide_up(problem.value_depth, per_lane * lanes_per_query);
  const Index query_tiles = divide_up(problem.queries, per_thread * group_size / lanes_per_query);
  KernelCall call = attention_call(problem, target);
  declare_exchange(call, "exchange", "float");
  return call.resident(per_thread * per_lane < 16 ? 2 : 1)
      .define("PER_LANE", per_lane)
      .define("MINE", per_thread)
      .index("k_column", problem.k[3])
      .index("query_tiles", query_tiles)
      .index("column_tiles", column_tiles)
      .finish(attention_body, problem.batch * problem.heads * query_tiles * column_tiles);
}

bool lies_in_runs(const AttentionProblem::Strides& strides, Index length, Index run) {
  return strides[3] == 1 && (length | strides[0] | strides[1] | strides[2]) % run == 0;
}

MirrorOffer mirror_offer(const AttentionProblem& problem, DType factors) {
  const bool reads = is_half(factors) && power_of_two(problem.queries) >= least_mirrored_rows &&
                     lies_in_runs(problem.q, problem.depth, mirror_run) &&
                     lies_in_runs(problem.k, problem.depth, mirror_run) &&
                     lies_in_runs(problem.v, problem.value_depth, mirror_run);
  const Index elements =
      problem.heads * problem.queries * problem.depth +
      problem.heads / problem.sharers * problem.keys * (problem.depth + problem.value_depth);
  return {reads ? 3 : 0, factors, sizeof(float) * problem.batch * elements,
          AttentionProblem::result};
}

}  // namespace

bool has_rows_of_runs(const AttentionProblem& problem) {
  return lies_in_runs(problem.k, problem.depth, 4) &&
         lies_in_runs(problem.v, problem.value_depth, 4) &&
         lies_in_runs(problem.output, problem.value_depth, 4);
}

KernelCall attention_call(const AttentionProblem& problem, const EmitTarget& target,
                          Index other_reach) {
  const AttentionProblem::Strides mask = problem.mask.value_or(AttentionProblem::Strides{});
  const std::array operands = {std::pair{"q", problem.q}, std::pair{"k", problem.k},
                               std::pair{"v", problem.v}, std::pair{"mask", mask},
                               std::pair{"y", problem.output}};
  const Index length = std::max(problem.queries, problem.keys);
  const Index width = std::max(problem.depth, problem.value_depth);
  Index reach = other_reach;
  for (const auto& [name, strides] : operands) {
    const Index columns = name == std::string_view("mask") ? problem.keys : width;
    reach = std::max(reach, reach_of({{problem.batch, problem.heads, length, columns},
                                      {Extents(strides.begin(), strides.end())}}));
  }

  KernelCall call(target, "attention", reach);
  for (const auto& [name, strides] : operands) {
    call.index(fmt::format("{}_batch", name), strides[0])
        .index(fmt::format("{}_head", name), strides[1])
        .index(fmt::format("{}_row", name), strides[2]);
  }
  call.declare(attention_access)
      .input("q", "float", {AttentionProblem::query})
      .input("k", "float", {AttentionProblem::key})
      .input("v", "float", {AttentionProblem::value})
      .optional_input("mask", "float", {AttentionProblem::score_mask})
      .index("first_sees",
             problem.causal > 0 ? std::min(problem.causal, problem.keys) : problem.keys)
      .divisor("sharers", problem.sharers)
      .index("mask_column", mask[3])
      .divisor("heads", problem.heads)
      .divisor("queries", problem.queries)
      .index("keys", problem.keys)
      .index("depth", problem.depth)
      .index("value_depth", problem.value_depth)
      .number("scale", problem.scale)
      .integer("zero_nan", problem.zero_nan_probabilities ? 1 : 0);
  declare_values(call, problem.mirrors);
  add_mirror(call, "q", AttentionProblem::query, problem.mirrors);
  add_mirror(call, "k", AttentionProblem::key, problem.mirrors);
  add_mirror(call, "v", AttentionProblem::value, problem.mirrors);
  add_result(call, "float", AttentionProblem::result, problem.mirrors);
  return call;
}

KernelPointer make_kernel(const AttentionProblem& problem, const EmitTarget& target) {
  auto kernel = std::make_unique<EmittedKernel>(
      EmittedKernel{.name = "attention", .steps = {attention_step(problem, target, 1)}});
  std::vector<Candidate> candidates;
  const std::optional<DType> flash = tensor_core_factors(problem, target);
  if (flash) candidates = flash_candidates(problem, target, *flash);
  // More queries for each thread reuse more of the keys, and four need 44 KiB.
  for (const Index per_thread : {2, 4}) {
    if (flash || (per_thread == 4 && target.shared_bytes < 44 << 10)) continue;
    candidates.push_back({fmt::format("attention of {} queries", 16 * per_thread),
                          [=] { return Method{{attention_step(problem, target, per_thread)}}; }});
  }
  kernel->tuning = {
      fmt::format("attention {}x{}x{}x{}x{} mask {} causal {} factors {} runs {}{}",
                  power_of_two(problem.batch * problem.heads), power_of_two(problem.queries),
                  power_of_two(problem.keys), problem.depth, problem.value_depth,
                  problem.mask.has_value(), problem.causal > 0, flash ? to_string(*flash) : "exact",
                  has_rows_of_runs(problem), describe(problem.mirrors)),
      std::move(candidates),
      {.output = AttentionProblem::result,
       .weights = AttentionProblem::key,
       .addend = AttentionProblem::score_mask}};
  kernel->tuning.terms = problem.depth;
  kernel->tuning.mirrors = problem.mirrors;
  kernel->mirrors = mirror_offer(problem, flash.value_or(DType::f32));
  if (!is_half(problem.mirrors.inputs)) offer_key_splits(*kernel, problem, target);
  return kernel;
}

}  // namespace headrace::kernels::gpu
