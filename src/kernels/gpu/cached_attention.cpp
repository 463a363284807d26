// Attention over KV caches. A group attends to a share of a row's keys, for several query heads of
// one key head. A kernel before it appends the keys and values, unless the step has one row, and a
// kernel after it joins the shares, unless a row has one. Lengths are read on the device, so the
// launches are the same for every length.
//
// A page holds a head's keys as [depth, key] and its values as [key, depth], so that neighbouring
// threads read neighbouring elements in both products.

#include <algorithm>

#include "kernels/gpu/lines.hpp"
#include "kernels/gpu/scalar_code.hpp"

namespace headrace::kernels::gpu {
namespace {

using CachedProblem = CachedAttentionProblem;

// A group takes this many keys at a time, and has a thread for each of their scores.
constexpr Index tile_keys = 32, most_group_heads = group_size / tile_keys;
static_assert(kv_cache::page_keys % tile_keys == 0);
// The queries of a group fill at most 8 KB of shared memory.
constexpr Index most_query_elements = 2048;
// This many threads join the shares of one element.
constexpr Index most_cache_splits = 32, joining_lanes = 8;

constexpr std::string_view cache_code = R"(
#define KEY_AT(key, i) (PAGE_OF(key) + (i) * PAGE_KEYS + (key) % PAGE_KEYS)
#define VALUE_AT(key, i) (PAGE_OF(key) + DEPTH * PAGE_KEYS + (key) % PAGE_KEYS * DEPTH + (i))
#define PAGE_OF(key) ((i64)((key) / PAGE_KEYS) * page + offset + key_head * HEAD_ELEMENTS)
FUNCTION float turned(GLOBAL const float* x, int i, GLOBAL const float* cosines,
                      GLOBAL const float* sines, idx row) {
#if HALF > 0
  if (i < 2 * HALF) {
    const int angle = INTERLEAVED ? i / 2 : i % HALF, gap = INTERLEAVED ? 1 : HALF;
    const int second = INTERLEAVED ? i % 2 : i / HALF;
    return x[i] * cosines[row * HALF + angle] +
           (second ? x[i - gap] : -x[i + gap]) * sines[row * HALF + angle];
  }
#endif
  return x[i];
}
)";

constexpr std::string_view append_body = R"(
  EACH(element);
  const idx row = element / (KEY_HEADS * DEPTH);
  const int key_head = (int)(element / DEPTH % KEY_HEADS), i = (int)(element % DEPTH);
  const int position = places[2 * row + 1];
  if (position < 0) return;
  GLOBAL STORED* const cache = CACHE(places[2 * row]);
  cache[KEY_AT(position, i)] =
      NARROWED(turned(k + row * key_stride + key_head * DEPTH, i, cosines, sines, row));
  cache[VALUE_AT(position, i)] = NARROWED(v[row * value_stride + key_head * DEPTH + i]);
)";

// A share is its largest score, its total weight and its sums.
constexpr std::string_view share_code = R"(
#define SHARE(head, split) (shares + ((row * HEADS + (head)) * splits + (split)) * (DEPTH + 2))
#define BASE_OF(top) ((top) == -INF ? 0.0f : (top))
)";

// The time of a token's attention is that of its waits for memory, so a thread asks for all its
// elements of a tile at once. Of the keys it has a `part` of the one in its `slot`. Of the values
// it has the element `lane`, and every `WIDTH`-th after it, of those that belong to its `band`.
constexpr std::string_view cache_tile_code = R"(
#define TEAMS (HEADS / TOGETHER)
#define PARTS (GROUP_SIZE / KEYS)
#define PART_DEPTH ((DEPTH + PARTS - 1) / PARTS)
#define BANDS (GROUP_SIZE / WIDTH)
#define BAND_KEYS (KEYS / BANDS)
#define OWN ((DEPTH + WIDTH - 1) / WIDTH)
#define EACH_HEAD UNROLL for (int h = 0; h < TOGETHER; ++h)
#define EACH_OF_PART \
  UNROLL for (int j = 0; j < PART_DEPTH; ++j) if (DEPTH % PARTS == 0 || part * PART_DEPTH + j < DEPTH)
#define EACH_OWN UNROLL for (int o = 0; o < OWN; ++o) if (DEPTH % WIDTH == 0 || o * WIDTH + lane < DEPTH)
#define EACH_OF_BAND UNROLL for (int j = 0; j < BAND_KEYS; ++j)
#define IS_HELD(key) ((u32)((key) - oldest) < (u32)(held - oldest))
#define FETCH_KEYS(first) {                                                                \
    GLOBAL const STORED* const from = cache + KEY_AT((u32)(first), part * PART_DEPTH) + slot; \
    EACH_OF_PART keys[j] = 0;                                                              \
    if (IS_HELD((first) + slot)) { EACH_OF_PART keys[j] = from[j * PAGE_KEYS]; }           \
  }
#define FETCH_VALUES(first) {                                                              \
    const int key = (first) + band * BAND_KEYS;                                            \
    GLOBAL const STORED* const from = cache + VALUE_AT((u32)key, lane);                    \
    EACH_OF_BAND EACH_OWN values[j][o] = IS_HELD(key + j) ? from[j * DEPTH + o * WIDTH] : (STORED)0; \
  }
// Straight code that runs once costs a wait for each stretch of its instructions.
#define ROLLED _Pragma("unroll 1")
)";

// If the kernel `appends`, the row's own key and value do not come from the cache, so that no group
// reads what another writes.
constexpr std::string_view attend_body = R"(
  SHARED float ALIGNED(16) queries[TOGETHER * DEPTH];
  SHARED float parts[TOGETHER][OWN * GROUP_SIZE];
  SHARED float ALIGNED(16) scores[TOGETHER][KEYS];
  SHARED float ALIGNED(16) weights[TOGETHER][KEYS];
  SHARED float tops[TOGETHER];
  SHARED float shrinks[TOGETHER];
  SHARED STORED own_key[DEPTH];
  SHARED STORED own_value[DEPTH];
  // The mask tells the compiler that no division has a negative operand.
  const int own = THREAD & (GROUP_SIZE - 1);
  const idx line = DIVIDE(GROUP, splits), row = (idx)((uidx)line / TEAMS);
  const int split = (int)(GROUP - line * splits), first_head = (int)((uidx)line % TEAMS) * TOGETHER;
  const int key_head = first_head / (HEADS / KEY_HEADS);
  const int sequence = places[2 * row], position = places[2 * row + 1];
  ROLLED for (u32 i = own; i < TOGETHER * DEPTH; i += GROUP_SIZE) {
    queries[i] = scale * turned(q + row * query_stride + (first_head + i / DEPTH) * DEPTH,
                                i % DEPTH, cosines, sines, row);
  }
  // A share is made of whole tiles, none of which crosses a page.
  const int oldest = window > 0 && position >= window ? position + 1 - window : 0;
  const int start = oldest & -KEYS, tiles = position < 0 ? 0 : (position - start) / KEYS + 1;
  const int share = (int)DIVIDE(tiles + splits - 1, splits) * KEYS;
  const int begin = start + split * share, end = LESSER(position + 1, begin + share);
  GLOBAL STORED* const cache = CACHE(sequence);
  const int slot = own % KEYS, part = own / KEYS, lane = own % WIDTH, band = own / WIDTH;
  const int fresh = appends && begin < end && end > position ? position : -1;
  const int held = fresh < 0 ? end : position;
  STORED keys[PART_DEPTH], values[BAND_KEYS][OWN];
  if (begin < end) { FETCH_KEYS(begin) FETCH_VALUES(begin) }
  ROLLED for (int i = own; i < (fresh < 0 ? 0 : DEPTH); i += GROUP_SIZE) {
    const float value = v[row * value_stride + key_head * DEPTH + i];
    own_key[i] = NARROWED(turned(k + row * key_stride + key_head * DEPTH, i, cosines, sines, row));
    own_value[i] = NARROWED(value);
    if (first_head % (HEADS / KEY_HEADS) == 0) {
      cache[KEY_AT((u32)position, i)] = own_key[i];
      cache[VALUE_AT((u32)position, i)] = own_value[i];
    }
  }
  // In the softmax, a thread's `part` is its head.
  const float slope = has_slopes && part < TOGETHER ? slopes[first_head + part] : 0.0f;
  float top = -INF, total = 0, sums[TOGETHER][OWN];
  EACH_HEAD EACH_OWN sums[h][o] = 0;
  BARRIER();

  for (int first = begin; first < end; first += KEYS) {
    if (first + slot == fresh) { EACH_OF_PART keys[j] = own_key[part * PART_DEPTH + j]; }
    EACH_HEAD {
      float sum = 0;
      EACH_OF_PART sum += queries[h * DEPTH + part * PART_DEPTH + j] * WIDENED(keys[j]);
      parts[h][own] = sum;
    }
    if (first + KEYS < end) FETCH_KEYS(first + KEYS)
    BARRIER();
    float score = 0;
    if (part < TOGETHER) {
      UNROLL for (int i = 0; i < PARTS; ++i) score += parts[part][i * KEYS + slot];
      if (cap > 0) score = cap * tanh(score / cap);
      const int key = first + slot;
      score = key >= oldest && key < end ? score + slope * (float)(key - position) : -INF;
      scores[part][slot] = score;
    }
    BARRIER();
    if (part < TOGETHER) {
      const float before = top;
      UNROLL for (int i = 0; i < KEYS; ++i) top = fmax(top, scores[part][i]);
      const float shrink = exp(before - BASE_OF(top)), weight = exp(score - BASE_OF(top));
      total = total * shrink + weight;
      weights[part][slot] = weight;
      if (slot == 0) shrinks[part] = shrink;
    }
    BARRIER();
    EACH_HEAD EACH_OWN sums[h][o] *= shrinks[h];
    EACH_OF_BAND EACH_OWN {
      const int key = band * BAND_KEYS + j;
      const float value = WIDENED(first + key == fresh ? own_value[o * WIDTH + lane] : values[j][o]);
      EACH_HEAD sums[h][o] += weights[h][key] * value;
    }
    if (first + KEYS < end) FETCH_VALUES(first + KEYS)
  }

  EACH_HEAD EACH_OWN parts[h][o * GROUP_SIZE + own] = sums[h][o];
  if (part < TOGETHER) scores[part][slot] = total;
  if (part < TOGETHER && slot == 0) tops[part] = top;
  BARRIER();
  ROLLED for (u32 each = own; each < TOGETHER * DEPTH; each += GROUP_SIZE) {
    const int h = each / DEPTH, i = each % DEPTH, head = first_head + h;
    float sum = 0, weight = 0;
    if (begin < end) {
      UNROLL for (int b = 0; b < BANDS; ++b) sum += parts[h][i / WIDTH * GROUP_SIZE + b * WIDTH + i % WIDTH];
      UNROLL for (int key = 0; key < KEYS; ++key) weight += scores[h][key];
    }
    if (splits == 1) {
      if (has_sinks) weight += exp(sinks[head] - BASE_OF(tops[h]));
      y[(row * HEADS + head) * DEPTH + i] = position < 0 ? 0.0f : sum / weight;
    } else {
      SHARE(head, split)[2 + i] = sum;
      if (i == 0) SHARE(head, split)[0] = tops[h];
      if (i == 0) SHARE(head, split)[1] = weight;
    }
  }
)";

// Threads past the last element repeat it, so as to meet every exchange.
constexpr std::string_view join_shares_body = R"(
#define EACH_OWN UNROLL for (int j = 0; j < MOST_SPLITS / LANES; ++j)
#define ACROSS_LANES UNROLL for (int mask = 1; mask < LANES; mask *= 2)
  SHARED float slots[GROUP_SIZE];
  const idx own = GROUP * (GROUP_SIZE / LANES) + THREAD / LANES, element = LESSER(own, count - 1);
  const idx row = (idx)((uidx)element / (HEADS * DEPTH));
  const int head = (int)((uidx)element / DEPTH % HEADS), i = (int)((uidx)element % DEPTH);
  const int lane = THREAD & (LANES - 1);
  const bool is_padding = places[2 * row + 1] < 0;
  const float sink = has_sinks ? sinks[head] : -INF;
  float tops[MOST_SPLITS / LANES], totals[MOST_SPLITS / LANES], sums[MOST_SPLITS / LANES];
  float top = sink, total = 0, sum = 0;
  EACH_OWN {
    const idx split = j * LANES + lane;
    tops[j] = split < splits ? SHARE(head, split)[0] : -INF;
    totals[j] = split < splits ? SHARE(head, split)[1] : 0.0f;
    sums[j] = split < splits ? SHARE(head, split)[2 + i] : 0.0f;
  }
  EACH_OWN top = fmax(top, tops[j]);
  ACROSS_LANES top = fmax(top, exchange(top, mask, slots));
  EACH_OWN {
    const float weight = exp(tops[j] - BASE_OF(top));
    total += weight * totals[j];
    sum += weight * sums[j];
  }
  ACROSS_LANES {
    total += exchange(total, mask, slots);
    sum += exchange(sum, mask, slots);
  }
  if (own < count && lane == 0) y[element] = is_padding ? 0.0f : sum / (total + exp(sink - BASE_OF(top)));
)";

KernelCall rows_call(const CachedProblem& problem, const EmitTarget& target, std::string name) {
  const Index widest = std::max({problem.query_stride, problem.key_stride, problem.value_stride,
                                 most_cache_splits * problem.heads * (problem.depth + 2)});
  KernelCall call(target, std::move(name), std::max(problem.rows * widest, problem.page));
  call.define("HEADS", problem.heads).define("KEY_HEADS", problem.key_heads);
  call.define("DEPTH", problem.depth).input("places", "i32", {CachedProblem::places});
  return call;
}

KernelCall caches_call(const CachedProblem& problem, const EmitTarget& target, std::string name) {
  KernelCall call = rows_call(problem, target, std::move(name));
  const std::string widened = load_expression(problem.storage, "(x)");
  const std::string narrowed = store_expression(problem.storage, "(x)");
  declare_scalar_functions(call, widened + narrowed);
  call.define("STORED", stored_type(problem.storage)).define("WIDENED(x)", widened);
  call.define("NARROWED(x)", narrowed).define("PAGE_KEYS", kv_cache::page_keys);
  call.define("HEAD_ELEMENTS", kv_cache::head_elements(problem.depth));
  call.define("HALF", problem.rotated / 2).define("INTERLEAVED", problem.interleaved ? 1 : 0);
  std::string choice;
  for (int sequence = 0; sequence < kv_cache::most_sequences; ++sequence) {
    const std::string cache = fmt::format("cache_{}", sequence);
    call.output(cache, stored_type(problem.storage), {CachedProblem::cache(sequence)});
    choice = sequence == 0 ? cache : fmt::format("(n) == {} ? {} : {}", sequence, cache, choice);
  }
  call.define("CACHE(n)", "(" + choice + ")").declare(cache_code);
  call.optional_input("cosines", "float", {CachedProblem::cosines});
  call.optional_input("sines", "float", {CachedProblem::sines});
  call.index("page", problem.page).index("offset", problem.offset);
  call.input("k", "float", {CachedProblem::key}).index("key_stride", problem.key_stride);
  call.input("v", "float", {CachedProblem::value}).index("value_stride", problem.value_stride);
  return call;
}

Step join_shares_step(const CachedProblem& problem, const EmitTarget& target, Index splits) {
  const Index count = problem.rows * problem.heads * problem.depth;
  KernelCall call = rows_call(problem, target, "join_attention");
  declare_exchange(call, "exchange", "float");
  call.declare(share_code).define("LANES", joining_lanes).define("MOST_SPLITS", most_cache_splits);
  call.index("splits", splits).index("count", count).input("shares", "float", {Operand::workspace});
  call.optional_input("sinks", "float", {CachedProblem::sinks});
  call.output("y", "float", {CachedProblem::result});
  return call.finish(join_shares_body, divide_up(count * joining_lanes, group_size));
}

}  // namespace

KernelPointer make_kernel(const CachedAttentionProblem& problem, const EmitTarget& target) {
  const Index sharers = problem.heads / problem.key_heads;
  Index together = std::clamp<Index>(most_query_elements / problem.depth, 1,
                                     std::min(sharers, most_group_heads));
  while (sharers % together != 0) --together;
  const Index lines = problem.rows * problem.heads / together;
  const Index splits = std::clamp<Index>(2 * target.compute_units / lines, 1, most_cache_splits);
  // Another row might be an earlier token of the same sequence, whose key must be there first.
  const bool appends = problem.rows == 1;

  KernelCall attend = caches_call(problem, target, "cached_attention");
  attend.prefetches().declare(share_code).declare(cache_tile_code).define("KEYS", tile_keys);
  attend.define("WIDTH",
                std::clamp(power_of_two(problem.depth), group_size / tile_keys, group_size));
  attend.define("TOGETHER", together).divisor("splits", splits).integer("appends", appends ? 1 : 0);
  attend.input("q", "float", {CachedProblem::query}).index("query_stride", problem.query_stride);
  attend.optional_input("slopes", "float", {CachedProblem::slopes});
  attend.optional_input("sinks", "float", {CachedProblem::sinks});
  attend.output("shares", "float", {splits > 1 ? Operand::workspace : CachedProblem::result});
  attend.output("y", "float", {CachedProblem::result});
  attend.number("scale", problem.scale).number("cap", problem.cap);
  attend.integer("window", static_cast<int>(problem.window));

  auto kernel = std::make_unique<EmittedKernel>(EmittedKernel{.name = "cached attention"});
  if (!appends) {
    kernel->steps.push_back(
        caches_call(problem, target, "append_to_cache")
            .finish_each(append_body, problem.rows * problem.key_heads * problem.depth));
  }
  kernel->steps.push_back(attend.finish(attend_body, lines * splits));
  if (splits > 1) {
    kernel->steps.push_back(join_shares_step(problem, target, splits));
    kernel->workspace_bytes =
        sizeof(float) * problem.rows * problem.heads * splits * (problem.depth + 2);
  }
  return kernel;
}

}  // namespace headrace::kernels::gpu
