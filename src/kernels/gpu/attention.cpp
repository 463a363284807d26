// Attention with an online softmax: scores never leave the group's shared memory.
//
// A group takes 16 queries of one head, and 16 threads share each. They go through the keys 64 at a
// time, and keep a running maximum by which what they have summed so far is rescaled.

#include <algorithm>

#include "kernels/gpu/lines.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr Index queries_per_group = 16;
constexpr Index lanes_per_query = group_size / queries_per_group;

// Rows are padded by four elements, so that a warp reads them four at a time from different banks.
// The weights take the place of the keys, which they outlive.
constexpr std::string_view attention_body = R"(
#define KEYS 64
#define DEPTH 32
#define COLUMNS (16 * PER_LANE)
#define KEY(i, j) k_tile[(i) * (DEPTH + 4) + (j)]
#define WEIGHT(i) k_tile[row * (KEYS + 4) + (i)]
  SHARED float ALIGNED(16) q_tile[16][DEPTH + 4];
  SHARED float ALIGNED(16) k_tile[KEYS * (DEPTH + 4)];
  SHARED float ALIGNED(16) v_tile[KEYS][COLUMNS];
  SHARED float slots[GROUP_SIZE];
  const int lane = THREAD % 16, row = THREAD / 16;
  const idx first_column = GROUP % column_tiles * COLUMNS;
  const idx dealt = GROUP / column_tiles % query_tiles * 16 + row;
  const idx query = LESSER(dealt, queries - 1);
  const idx head = GROUP / column_tiles / query_tiles % heads;
  const idx image = GROUP / column_tiles / query_tiles / heads;
#define AT(name, i) (image * name##_batch + head * name##_head + (i) * name##_row)

  float top = -ENDLESS, total = 0, sums[PER_LANE];
  UNROLL for (int j = 0; j < PER_LANE; ++j) sums[j] = 0;
  for (idx first_key = 0; first_key < keys; first_key += KEYS) {
    UNROLL for (int turn = 0; turn < KEYS * COLUMNS / GROUP_SIZE; ++turn) {
      const int i = (turn * GROUP_SIZE + THREAD) / COLUMNS, j = THREAD % COLUMNS;
      const bool inside = first_key + i < keys && first_column + j < value_depth;
      v_tile[i][j] = inside ? v[AT(v, first_key + i) + first_column + j] : 0.0f;
    }
    float scores[KEYS / 16];
    UNROLL for (int i = 0; i < KEYS / 16; ++i) scores[i] = 0;
    for (idx first = 0; first < depth; first += DEPTH) {
      UNROLL for (int j = lane; j < DEPTH; j += 16) {
        q_tile[row][j] = first + j < depth ? q[AT(q, query) + first + j] : 0.0f;
      }
      UNROLL for (int turn = 0; turn < KEYS * DEPTH / GROUP_SIZE; ++turn) {
        const int i = (turn * GROUP_SIZE + THREAD) / DEPTH, j = THREAD % DEPTH;
        const bool inside = first_key + i < keys && first + j < depth;
        KEY(i, j) = inside ? k[AT(k, first_key + i) + (first + j) * k_column] : 0.0f;
      }
      BARRIER();
      UNROLL for (int j = 0; j < DEPTH; ++j) {
        UNROLL for (int i = 0; i < KEYS / 16; ++i) scores[i] += q_tile[row][j] * KEY(16 * i + lane, j);
      }
      BARRIER();
    }

    float new_top = top;
    UNROLL for (int i = 0; i < KEYS / 16; ++i) {
      const idx key = first_key + 16 * i + lane;
      const float bias = has_mask && key < keys ? mask[AT(mask, query) + key * mask_column] : 0.0f;
      scores[i] = key < keys ? scores[i] * scale + bias : -ENDLESS;
      new_top = fmax(new_top, scores[i]);
    }
    for (int bit = 1; bit < 16; bit *= 2) new_top = fmax(new_top, exchange(new_top, bit, slots));
    // While every key so far is masked, there is nothing to measure from.
    const float base = new_top == -ENDLESS ? 0.0f : new_top, shrink = exp(top - base);
    top = new_top;
    total *= shrink;
    UNROLL for (int i = 0; i < KEYS / 16; ++i) {
      const float weight = exp(scores[i] - base);
      WEIGHT(16 * i + lane) = weight;
      total += weight;
    }
    BARRIER();
    UNROLL for (int j = 0; j < PER_LANE; ++j) sums[j] *= shrink;
    UNROLL for (int i = 0; i < KEYS; ++i) {
      UNROLL for (int j = 0; j < PER_LANE; ++j) sums[j] += WEIGHT(i) * v_tile[i][PER_LANE * lane + j];
    }
    BARRIER();
  }

  for (int bit = 1; bit < 16; bit *= 2) total += exchange(total, bit, slots);
  const bool nothing = keys == 0 || (zero_nan && !(total > 0));
  UNROLL for (int j = 0; j < PER_LANE; ++j) {
    const idx column = first_column + PER_LANE * lane + j;
    if (dealt < queries && column < value_depth) y[AT(y, query) + column] = nothing ? 0.0f : sums[j] / total;
  }
)";

}  // namespace

KernelPointer make_kernel(const AttentionProblem& problem, const Target& target) {
  const AttentionProblem::Strides mask = problem.mask.value_or(AttentionProblem::Strides{});
  const std::array operands = {std::pair{"q", problem.q}, std::pair{"k", problem.k},
                               std::pair{"v", problem.v}, std::pair{"mask", mask},
                               std::pair{"y", problem.output}};
  const Index length = std::max(problem.queries, problem.keys);
  const Index width = std::max(problem.depth, problem.value_depth);
  Index reach = 0;
  for (const auto& [name, strides] : operands) {
    const Index columns = name == std::string_view("mask") ? problem.keys : width;
    reach = std::max(reach, reach_of({{problem.batch, problem.heads, length, columns},
                                      {Extents(strides.begin(), strides.end())}}));
  }

  Call call(target, "attention", reach);
  for (const auto& [name, strides] : operands) {
    call.index(fmt::format("{}_batch", name), strides[0])
        .index(fmt::format("{}_head", name), strides[1])
        .index(fmt::format("{}_row", name), strides[2]);
  }
  const Index per_lane = problem.value_depth <= 2 * lanes_per_query ? 2 : 4;
  const Index column_tiles = divide_up(problem.value_depth, per_lane * lanes_per_query);
  const Index query_tiles = divide_up(problem.queries, queries_per_group);
  declare_exchange(call, "exchange", "float");
  call.define("PER_LANE", per_lane)
      .input("q", "float", {0})
      .input("k", "float", {1})
      .input("v", "float", {2})
      .optional_input("mask", "float", {3})
      .output("y", "float", {4})
      .index("k_column", problem.k[3])
      .index("mask_column", mask[3])
      .index("heads", problem.heads)
      .index("queries", problem.queries)
      .index("keys", problem.keys)
      .index("depth", problem.depth)
      .index("value_depth", problem.value_depth)
      .index("query_tiles", query_tiles)
      .index("column_tiles", column_tiles)
      .number("scale", problem.scale)
      .integer("zero_nan", problem.zero_nan_probabilities ? 1 : 0);
  return single_step("attention", call.finish(attention_body, problem.batch * problem.heads *
                                                                  query_tiles * column_tiles));
}

}  // namespace headrace::kernels::gpu
