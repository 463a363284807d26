// Attention of a few queries over many keys, as in decoding a token. The keys of each query are
// split among groups, and a second kernel joins their parts in order.
//
// `SHARERS` threads take one key at a time, each a run of its depth. Each such team keeps its own
// running softmax, and the teams of a group meet only at the end.

#include <algorithm>

#include "kernels/gpu/attention.hpp"
#include "kernels/gpu/lines.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr Index most_split_queries = 4, deepest_split_head = 256, least_split_keys = 128;
constexpr Index most_key_splits = 64;

// A part is its largest score, its total weight and its sums. While every key so far is masked,
// there is nothing to measure from.
constexpr std::string_view part_code = R"(
#define BASE_OF(top) ((top) == -INF ? 0.0f : (top))
#define PART(split) (parts + (line * splits + (split)) * (value_depth + 2))
#define FIND_QUERY                                                      \
  const idx pair = DIVIDE(line, queries), query = line - pair * queries; \
  const idx image = DIVIDE(pair, heads), head = pair - image * heads;
)";

constexpr std::string_view split_body = R"(
#define LANES 4
#define TEAMS (GROUP_SIZE / SHARERS)
#define IN_FLIGHT 4
#define EACH_FLIGHT UNROLL for (int turn = 0; turn < IN_FLIGHT; ++turn)
#define EACH_LANE UNROLL for (int i = 0; i < LANES; ++i)
  typedef RUN_OF(float) Run;
  SHARED float slots[GROUP_SIZE];
  SHARED float team_tops[TEAMS];
  SHARED float team_totals[TEAMS];
  SHARED float team_sums[TEAMS][SHARERS * LANES];
  const idx line = DIVIDE(GROUP, splits), split = GROUP - line * splits;
  FIND_QUERY
  const int team = THREAD / SHARERS, column = THREAD % SHARERS * LANES;
  const idx begin = split * split_keys, end = LESSER(KEYS_SEEN_BY(query), begin + split_keys);
  Run own = {{0}}, sums = {{0}};
  EACH_LANE if (column < depth) own.lane[i] = q[AT(q, query) + column + i];
  float top = -INF, total = 0;
  for (idx first = begin; first < end; first += IN_FLIGHT * TEAMS) {
    float scores[IN_FLIGHT];
    Run values[IN_FLIGHT];
    EACH_FLIGHT {
      const idx key = first + turn * TEAMS + team;
      Run run = {{0}};
      values[turn] = run;
      if (key < end && column < depth) run = *(GLOBAL const Run*)(k + SHARED_AT(k, key) + column);
      if (key < end && column < value_depth) values[turn] = *(GLOBAL const Run*)(v + SHARED_AT(v, key) + column);
      scores[turn] = 0;
      EACH_LANE scores[turn] += own.lane[i] * run.lane[i];
    }
    float new_top = top;
    EACH_FLIGHT {
      const idx key = first + turn * TEAMS + team;
      for (int bit = 1; bit < SHARERS; bit *= 2) scores[turn] += exchange(scores[turn], bit, slots);
      scores[turn] = key < end ? scores[turn] * scale + BIAS(query, key) : -INF;
      new_top = fmax(new_top, scores[turn]);
    }
    const float shrink = exp(top - BASE_OF(new_top));
    top = new_top;
    total *= shrink;
    EACH_LANE sums.lane[i] *= shrink;
    EACH_FLIGHT {
      const float weight = exp(scores[turn] - BASE_OF(top));
      total += weight;
      EACH_LANE sums.lane[i] += weight * values[turn].lane[i];
    }
  }

  if (column == 0) {
    team_tops[team] = top;
    team_totals[team] = total;
  }
  EACH_LANE team_sums[team][column + i] = sums.lane[i];
  BARRIER();
  if (THREAD >= value_depth) return;
  float sum = 0;
  total = 0;
  for (int each = 0; each < TEAMS; ++each) top = fmax(top, team_tops[each]);
  for (int each = 0; each < TEAMS; ++each) {
    const float weight = exp(team_tops[each] - BASE_OF(top));
    total += weight * team_totals[each];
    sum += weight * team_sums[each][THREAD];
  }
  PART(split)[2 + THREAD] = sum;
  if (THREAD == 0) {
    PART(split)[0] = top;
    PART(split)[1] = total;
  }
)";

constexpr std::string_view join_body = R"(
  EACH(position);
  const idx line = DIVIDE(position, columns), column = position - line * columns;
  FIND_QUERY
  float top = -INF, total = 0, sum = 0;
  for (idx split = 0; split < splits; ++split) top = fmax(top, PART(split)[0]);
  for (idx split = 0; split < splits; ++split) {
    const float weight = exp(PART(split)[0] - BASE_OF(top));
    total += weight * PART(split)[1];
    sum += weight * PART(split)[2 + column];
  }
  STORE_ONE(AT(y, query) + column, zero_nan && !(total > 0) ? 0.0f : sum / total);
)";

Method split_method(const AttentionProblem& problem, const EmitTarget& target, Index splits) {
  const Index lines = problem.batch * problem.heads * problem.queries;
  KernelCall call = attention_call(problem, target, lines * splits * (problem.value_depth + 2));
  call.declare(part_code).output("parts", "float", {Operand::workspace}).divisor("splits", splits);
  KernelCall join = call;
  declare_exchange(call, "exchange", "float");
  return {{call.define("SHARERS", power_of_two(std::max(problem.depth, problem.value_depth) / 4))
               .index("split_keys", divide_up(problem.keys, splits))
               .finish(split_body, lines * splits),
           join.rename("epilogue")
               .divisor("columns", problem.value_depth)
               .finish_each(join_body, lines * problem.value_depth)}};
}

}  // namespace

void offer_key_splits(EmittedKernel& kernel, const AttentionProblem& problem,
                      const EmitTarget& target) {
  if (!has_rows_of_runs(problem) ||
      std::max(problem.depth, problem.value_depth) > deepest_split_head)
    return;
  TuningSpace& tuning = kernel.tuning;
  tuning.siblings.emplace_back([=] { return split_method(problem, target, 1); });
  if (problem.queries > most_split_queries || problem.keys <= least_split_keys) return;

  const Index lines = power_of_two(problem.batch * problem.heads) * power_of_two(problem.queries);
  const Index most = std::min(power_of_two(problem.keys) / least_split_keys, most_key_splits);
  const Index splits = std::clamp<Index>(4 * target.compute_units / lines, 1, most);
  kernel.workspace_bytes = sizeof(float) * lines * splits * (problem.value_depth + 2);
  tuning.candidates.insert(tuning.candidates.begin(),
                           {fmt::format("attention in {} splits", splits),
                            [=] { return split_method(problem, target, splits); }});
}

}  // namespace headrace::kernels::gpu
