// Attention with an online softmax: scores never leave the group's shared memory.
//
// A group takes some queries of one head, and 16 threads share each. They go through the keys 64 at
// a time, and keep a running maximum by which what they have summed so far is rescaled.

#include "kernels/gpu/attention.hpp"

#include <algorithm>

#include "kernels/gpu/lines.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr Index lanes_per_query = 16;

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
  for (idx first_key = 0; first_key < keys; first_key += KEYS) {
    UNROLL for (int turn = 0; turn < KEYS * COLUMNS / GROUP_SIZE; ++turn) {
      const int i = (turn * GROUP_SIZE + THREAD) / COLUMNS, j = THREAD % COLUMNS;
      const bool inside = first_key + i < keys && first_column + j < value_depth;
      v_tile[i][j] = inside ? v[AT(v, first_key + i) + first_column + j] : 0.0f;
    }
    float scores[MINE][KEYS / 16];
    EACH_QUERY UNROLL for (int i = 0; i < KEYS / 16; ++i) scores[own][i] = 0;
    for (idx first = 0; first < depth; first += DEPTH) {
      EACH_QUERY UNROLL for (int turn = 0; turn < DEPTH / 16; ++turn) {
        const int j = 16 * turn + lane;
        q_tile[16 * own + row][j] = first + j < depth ? q[AT(q, QUERY) + first + j] : 0.0f;
      }
      UNROLL for (int turn = 0; turn < KEYS * DEPTH / GROUP_SIZE; ++turn) {
        const int i = (turn * GROUP_SIZE + THREAD) / DEPTH, j = THREAD % DEPTH;
        const bool inside = first_key + i < keys && first + j < depth;
        KEY(i, j) = inside ? k[AT(k, first_key + i) + (first + j) * k_column] : 0.0f;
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
        const float bias = has_mask && key < keys ? mask[AT(mask, QUERY) + key * mask_column] : 0.0f;
        scores[own][i] = key < keys ? scores[own][i] * scale + bias : -INF;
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
        y[AT(y, OWN_QUERY) + column] = nothing ? 0.0f : sums[own][j] / total;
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

}  // namespace

bool has_rows_of_runs(const AttentionProblem& problem) {
  const auto whole = [](const AttentionProblem::Strides& strides, Index length) {
    return strides[3] == 1 && (length | strides[0] | strides[1] | strides[2]) % 4 == 0;
  };
  return whole(problem.k, problem.depth) && whole(problem.v, problem.value_depth) &&
         whole(problem.output, problem.value_depth);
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
  call.define("AT(name, i)", "(image * name##_batch + head * name##_head + (i) * name##_row)")
      .input("q", "float", {AttentionProblem::query})
      .input("k", "float", {AttentionProblem::key})
      .input("v", "float", {AttentionProblem::value})
      .optional_input("mask", "float", {AttentionProblem::score_mask})
      .output("y", "float", {AttentionProblem::result})
      .index("mask_column", mask[3])
      .divisor("heads", problem.heads)
      .divisor("queries", problem.queries)
      .index("keys", problem.keys)
      .index("depth", problem.depth)
      .index("value_depth", problem.value_depth)
      .number("scale", problem.scale)
      .integer("zero_nan", problem.zero_nan_probabilities ? 1 : 0);
  return call;
}

KernelPointer make_kernel(const AttentionProblem& problem, const EmitTarget& target) {
  auto kernel = std::make_unique<EmittedKernel>(
      EmittedKernel{.name = "attention", .steps = {attention_step(problem, target, 1)}});
  std::vector<Candidate> candidates;
  const std::optional<Candidate> flash = tensor_core_attention(problem, target);
  if (flash) candidates.push_back(*flash);
  // More queries for each thread reuse more of the keys, and four need 44 KiB.
  for (const Index per_thread : {2, 4}) {
    if (flash || (per_thread == 4 && target.shared_bytes < 44 << 10)) continue;
    candidates.push_back({fmt::format("attention of {} queries", 16 * per_thread),
                          [=] { return Method{{attention_step(problem, target, per_thread)}}; }});
  }
  kernel->tuning = {
      fmt::format("attention {}x{}x{}x{}x{} mask {} rounded {} runs {}",
                  power_of_two(problem.batch * problem.heads), power_of_two(problem.queries),
                  power_of_two(problem.keys), problem.depth, problem.value_depth,
                  problem.mask.has_value(), flash.has_value(), has_rows_of_runs(problem)),
      std::move(candidates),
      {.output = AttentionProblem::result,
       .weights = AttentionProblem::key,
       .addend = AttentionProblem::score_mask}};
  kernel->tuning.terms = problem.depth;
  offer_key_splits(*kernel, problem, target);
  return kernel;
}

}  // namespace headrace::kernels::gpu
