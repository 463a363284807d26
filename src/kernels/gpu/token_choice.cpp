// The choice of a token, in two launches. The first sorts tiles of the logits, and sums their
// weights. What top_k, top_p and min_p keep is then the start of each tile, so the second needs
// only one group for a row, with a thread for each tile. A greedy row leaves both early.

#include "kernels/gpu/lines.hpp"

namespace headrace::kernels::gpu {
namespace {

// Short tiles sort faster. Long ones are for vocabularies with more tiles than a group has threads.
constexpr Index short_tile = 1024, long_tile = 2048;

// A key orders tokens by their logits, NaN first, and equal ones by their ids. No two are the same.
constexpr std::string_view choice_functions = R"(
#define SHARE (TILE / GROUP_SIZE)
#define READ_RULE(row)                                                           \
  const float draw = (float)(rules[8 * (row) + 1] >> 8) * (1.0f / 16777216);     \
  const float temperature = FLOAT_OF(rules[8 * (row) + 2]);                      \
  const float top_p = FLOAT_OF(rules[8 * (row) + 3]);                            \
  const float min_p = FLOAT_OF(rules[8 * (row) + 4]);                            \
  const float penalty = FLOAT_OF(rules[8 * (row) + 5]);                          \
  const int top_k = (int)rules[8 * (row) + 6]

FUNCTION u64 key_of(float logit, u32 token) {
  const u32 bits = logit != logit ? 0x7fffffffu : logit == 0 ? 0u : BITS_OF(logit);
  return (u64)(bits >> 31 != 0 ? ~bits : bits | 0x80000000u) << 32 | (u64)(~token);
}
FUNCTION float logit_of(u64 key) {
  const u32 bits = (u32)(key >> 32);
  return FLOAT_OF(bits >> 31 != 0 ? bits & 0x7fffffffu : ~bits);
}
FUNCTION u32 token_of(u64 key) { return ~(u32)key; }
FUNCTION float weight_of(u64 key, float top, float temperature) {
  const float logit = logit_of(key);
  return logit == top ? 1.0f : exp((logit - top) / temperature);
}

FUNCTION u64 greatest(int own, u64 value, IN_SHARED u64* slots) {
  for (int mask = 1; mask < GROUP_SIZE; mask *= 2) {
    const u64 other = exchange_key_as(own, value, mask, slots);
    value = other > value ? other : value;
  }
  return value;
}
FUNCTION float sum_before(int own, float value, IN_SHARED float* slots) {
  slots[own] = value;
  BARRIER();
  value = own > 0 ? slots[own - 1] : 0.0f;
  for (int gap = 1; gap < GROUP_SIZE; gap *= 2) {
    BARRIER();
    slots[own] = value;
    BARRIER();
    value += own >= gap ? slots[own - gap] : 0.0f;
  }
  BARRIER();
  return value;
}
)";

// `sums` are the running totals of a tile's weights, of which the first is 1.
constexpr std::string_view rank_body = R"(
  SHARED u64 keys[TILE];
  SHARED u64 key_slots[GROUP_SIZE];
  SHARED float slots[GROUP_SIZE];
  const idx row = GROUP / tiles, first = GROUP % tiles * TILE;
  READ_RULE(row);
  u64 best = 0;
  UNROLL for (int each = 0; each < SHARE; ++each) {
    const int slot = each * GROUP_SIZE + THREAD;
    const idx token = first + slot;
    float logit = -INF;
    if (token < vocabulary) {
      logit = logits[row * vocabulary + token];
      if (has_seen && (seen[row * words + (token >> 5)] >> (token & 31) & 1) != 0)
        logit = logit > 0 ? QUOTIENT(logit, penalty) : logit * penalty;
    }
    const u64 key = key_of(logit, (u32)token);
    keys[slot] = key;
    best = key > best ? key : best;
  }
  best = greatest(THREAD, best, key_slots);
  if (THREAD == 0) bests[GROUP] = best;
  if (temperature == 0) return;

  for (int run = 2; run <= TILE; run *= 2) {
    for (int gap = run / 2; gap > 0; gap /= 2) {
      UNROLL for (int each = 0; each < SHARE / 2; ++each) {
        const int pair = each * GROUP_SIZE + THREAD, low = 2 * pair - (pair & (gap - 1));
        const u64 a = keys[low], b = keys[low + gap];
        if ((a < b) == ((low & run) == 0)) {
          keys[low] = b;
          keys[low + gap] = a;
        }
      }
      BARRIER();
    }
  }
  float running[SHARE];
  float sum = 0;
  UNROLL for (int each = 0; each < SHARE; ++each) {
    sum += weight_of(keys[THREAD * SHARE + each], logit_of(best), temperature);
    running[each] = sum;
  }
  const float before = sum_before(THREAD, sum, slots);
  UNROLL for (int each = 0; each < SHARE; ++each) {
    const int slot = THREAD * SHARE + each;
    sorted[GROUP * TILE + slot] = keys[slot];
    sums[GROUP * TILE + slot] = before + running[each];
  }
)";

// `pick` gives the thread in whose weight `rest` falls, and the weight before it. Rounding never
// makes that a thread with no weight.
constexpr std::string_view choose_functions = R"(
#define MASS(count) ((count) > 0 ? factor * sums[base + (count) - 1] : 0.0f)
FUNCTION float total_of(int own, float value, IN_SHARED float* slots) {
  for (int mask = 1; mask < GROUP_SIZE; mask *= 2) value += exchange_as(own, value, mask, slots);
  return value;
}
FUNCTION u64 pick(int own, float weight, float rest, IN_SHARED float* slots, IN_SHARED u64* key_slots) {
  const float before = sum_before(own, weight, slots);
  return greatest(own, weight > 0 && before <= rest ? (u64)own << 32 | BITS_OF(before) : 0, key_slots);
}
)";

// Each of the three cuts keeps the fewest tokens that reach a target: top_k of them, top_p of their
// weight, and the draw's share of that. It is a quickselect, whose pivot is the middle of one of
// the widest ranges still in doubt. The hash keeps equal logits from being tried tile by tile.
// As on the host, the draw goes through a nucleus by weight, and through other tokens by id.
constexpr std::string_view choose_body = R"(
  SHARED u64 key_slots[GROUP_SIZE];
  SHARED float slots[GROUP_SIZE];
  SHARED float weights[TILE];
  READ_RULE(GROUP);
  const bool live = THREAD < tiles;
  const idx row_base = GROUP * tiles * TILE, base = row_base + THREAD * TILE;
  const u64 own_best = live ? bests[GROUP * tiles + THREAD] : 0;
  const u64 best = greatest(THREAD, own_best, key_slots);
  const float top = logit_of(best);
  const bool draws = temperature != 0 && fabs(top) < INF;
  if (THREAD == 0) {
    if (!draws) choices[2 * GROUP] = token_of(best);
    choices[2 * GROUP + 1] = BITS_OF(top);
  }
  if (!draws) return;

  const float factor = live ? weight_of(own_best, top, temperature) : 0.0f;
  int kept = !live ? 0 : top_k != 0 ? LESSER(top_k, TILE) : TILE;
  float target = 0;
  for (int cut = 0; cut < 3; ++cut) {
    for (int sure = cut == 2 ? 0 : kept; sure < kept;) {
      const int middle = (sure + kept) / 2;
      const float weight = weight_of(sorted[base + middle], top, temperature);
      if (weight > 0 && weight >= min_p) sure = middle + 1; else kept = middle;
    }
    const float total = total_of(THREAD, MASS(kept), slots);
    target = cut == 0 ? (float)top_k : (cut == 1 ? top_p : draw) * total;
    int low = 0, high = (cut == 0 ? top_k != 0 : top_p < 1) ? kept : 0;
    for (u32 turn = 1;; ++turn) {
      const u32 hash = ((u32)THREAD * 0x9e3779b1u ^ turn * 0x85ebca6bu) * 0xc2b2ae35u >> 24;
      const u64 claim = (u64)((u32)(high - low) * (256 + hash)) << 32 | (u32)(THREAD * TILE + (low + high) / 2);
      const u64 widest = greatest(THREAD, claim, key_slots);
      if (widest >> 32 == 0) break;
      const u64 pivot = sorted[row_base + (idx)(u32)widest];
      int count = low;
      for (int end = high; count < end;) {
        const int middle = (count + end) / 2;
        if (sorted[base + middle] >= pivot) count = middle + 1; else end = middle;
      }
      const bool reaches = total_of(THREAD, cut == 0 ? (float)count : MASS(count), slots) >= target;
      kept = reaches ? count : kept;
      high = !reaches ? high : widest == claim ? count - 1 : count;
      low = reaches ? low : count;
    }
  }
  const u64 last = ~greatest(THREAD, kept > 0 ? ~sorted[base + kept - 1] : 0, key_slots);

  const u64 found = pick(THREAD, MASS(kept), target, slots, key_slots);
  const int tile = (int)(found >> 32);
  target -= FLOAT_OF((u32)found);
  const int length = (int)greatest(THREAD, THREAD == tile ? (u64)kept : 0, key_slots);
  UNROLL for (int each = 0; each < SHARE; ++each) {
    const int slot = each * GROUP_SIZE + THREAD;
    const u64 key = sorted[row_base + tile * TILE + slot];
    weights[token_of(key) % TILE] = slot < length ? weight_of(key, top, temperature) : 0.0f;
  }
  BARRIER();
  float sum = 0;
  UNROLL for (int each = 0; each < SHARE; ++each) sum += weights[THREAD * SHARE + each];
  const u64 owner = pick(THREAD, sum, target, slots, key_slots);
  target -= FLOAT_OF((u32)owner);
  int chosen = 0;
  UNROLL for (int each = 0; each < SHARE; ++each) {
    const float weight = weights[THREAD * SHARE + each];
    if (weight > 0 && target >= 0) chosen = THREAD * SHARE + each;
    target -= weight;
  }
  if (THREAD == (int)(owner >> 32))
    choices[2 * GROUP] = top_p < 1 ? token_of(last) : (u32)(tile * TILE + chosen);
)";

}  // namespace

KernelPointer make_kernel(const TokenChoiceProblem& problem, const EmitTarget& target) {
  static_assert(sizeof(TokenRule) == 32 && sizeof(TokenChoice) == 8);
  const Index tile = problem.vocabulary <= short_tile * group_size ? short_tile : long_tile;
  const Index tiles = divide_up(problem.vocabulary, tile);
  if (tiles > group_size) return nullptr;
  const Index groups = problem.rows * tiles;

  EmittedKernel kernel{.name = "token choice"};
  const Operand bests = reserve_workspace(kernel.workspace_bytes, groups * 8);
  const Operand sorted = reserve_workspace(kernel.workspace_bytes, groups * tile * 8);
  const Operand sums = reserve_workspace(kernel.workspace_bytes, groups * tile * 4);
  const auto start = [&](const char* name) {
    KernelCall call(target, name, (groups + group_size) * tile);
    declare_exchange(call, "exchange_key", "u64");
    call.define("TILE", tile)
        .declare(choice_functions)
        .input("rules", "u32", {TokenChoiceProblem::rules})
        .index("tiles", tiles);
    return call;
  };
  kernel.steps.push_back(start("rank_tokens")
                             .input("logits", "float", {TokenChoiceProblem::logits})
                             .optional_input("seen", "u32", {TokenChoiceProblem::seen})
                             .output("bests", "u64", bests)
                             .output("sorted", "u64", sorted)
                             .output("sums", "float", sums)
                             .index("vocabulary", problem.vocabulary)
                             .index("words", token_set_words(problem.vocabulary))
                             .finish(rank_body, groups));
  KernelCall choose = start("choose_token");
  choose.resident(1);  // There are few rows, so it need not be sparing with registers.
  declare_exchange(choose, "exchange", "float");
  kernel.steps.push_back(choose.declare(choose_functions)
                             .input("bests", "u64", bests)
                             .input("sorted", "u64", sorted)
                             .input("sums", "float", sums)
                             .output("choices", "u32", {TokenChoiceProblem::choices})
                             .finish(choose_body, problem.rows));
  return std::make_unique<EmittedKernel>(std::move(kernel));
}

}  // namespace headrace::kernels::gpu
