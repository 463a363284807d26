// Attention over KV caches, in three kernels: one appends the keys and values, one attends to a
// share of a row's keys for several query heads of one key head, and one joins the shares. Lengths
// are read on the device, so the launches are the same for every length.
//
// A page holds a head's keys as [depth, key] and its values as [key, depth], so that neighbouring
// threads read neighbouring elements in both products.

#include <algorithm>

#include "kernels/gpu/scalar_code.hpp"

namespace headrace::kernels::gpu {
namespace {

using CachedProblem = CachedAttentionProblem;

// The queries of a group, and their scores, each fill at most 8 KB of shared memory.
constexpr Index most_group_heads = 8, most_query_elements = 2048, most_cache_splits = 32;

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

constexpr std::string_view attend_body = R"(
#define TEAMS (HEADS / TOGETHER)
#define OWN ((TOGETHER * DEPTH + GROUP_SIZE - 1) / GROUP_SIZE)
#define HELPERS 16
#define EACH_HEAD UNROLL for (int h = 0; h < TOGETHER; ++h)
#define EACH_OWN UNROLL for (int j = 0; j < OWN; ++j)
  SHARED float queries[TOGETHER * DEPTH];
  SHARED float weights[TOGETHER][GROUP_SIZE];
  SHARED float peaks[TOGETHER][HELPERS];
  SHARED float tops[TOGETHER];
  SHARED float shrinks[TOGETHER];
  const idx line = DIVIDE(GROUP, splits), row = line / TEAMS;
  const int split = (int)(GROUP - line * splits), first_head = (int)(line % TEAMS) * TOGETHER;
  const int key_head = first_head / (HEADS / KEY_HEADS), position = places[2 * row + 1];
  GLOBAL const STORED* const cache = CACHE(places[2 * row]);
  const int oldest = window > 0 && position >= window ? position + 1 - window : 0;
  const int share = (position - oldest + (int)splits) / (int)splits;
  const int begin = oldest + split * share, end = LESSER(position + 1, begin + share);
  for (int i = THREAD; i < TOGETHER * DEPTH; i += GROUP_SIZE) {
    queries[i] = scale * turned(q + row * query_stride + (first_head + i / DEPTH) * DEPTH,
                                i % DEPTH, cosines, sines, row);
  }
  if (THREAD < TOGETHER) tops[THREAD] = -INF;
  float sums[OWN], totals[OWN];
  EACH_OWN sums[j] = totals[j] = 0;
  BARRIER();

  for (int first = begin; first < end; first += GROUP_SIZE) {
    const int key = first + THREAD, count = LESSER(end - first, GROUP_SIZE);
    float scores[TOGETHER];
    EACH_HEAD scores[h] = 0;
    for (int i = 0; i < (key < end ? DEPTH : 0); ++i) {
      const float element = WIDENED(cache[KEY_AT(key, i)]);
      EACH_HEAD scores[h] += queries[h * DEPTH + i] * element;
    }
    EACH_HEAD {
      if (cap > 0) scores[h] = cap * tanh(scores[h] / cap);
      if (has_slopes) scores[h] += slopes[first_head + h] * (float)(key - position);
      if (key >= end) scores[h] = -INF;
      weights[h][THREAD] = scores[h];
    }
    BARRIER();
    if (THREAD < TOGETHER * HELPERS) {
      float peak = -INF;
      for (int i = THREAD % HELPERS; i < GROUP_SIZE; i += HELPERS)
        peak = fmax(peak, weights[THREAD / HELPERS][i]);
      peaks[THREAD / HELPERS][THREAD % HELPERS] = peak;
    }
    BARRIER();
    if (THREAD < TOGETHER) {
      float top = tops[THREAD];
      for (int i = 0; i < HELPERS; ++i) top = fmax(top, peaks[THREAD][i]);
      shrinks[THREAD] = exp(tops[THREAD] - BASE_OF(top));
      tops[THREAD] = top;
    }
    BARRIER();
    EACH_HEAD weights[h][THREAD] = exp(scores[h] - BASE_OF(tops[h]));
    BARRIER();
    EACH_OWN {
      const int own = j * GROUP_SIZE + THREAD, h = LESSER(own / DEPTH, TOGETHER - 1);
      sums[j] *= shrinks[h];
      totals[j] *= shrinks[h];
      for (int i = 0; i < (own < TOGETHER * DEPTH ? count : 0); ++i) {
        sums[j] += weights[h][i] * WIDENED(cache[VALUE_AT(first + i, own % DEPTH)]);
        totals[j] += weights[h][i];
      }
    }
    BARRIER();
  }

  EACH_OWN {
    const int own = j * GROUP_SIZE + THREAD, h = own / DEPTH;
    if (h < TOGETHER) SHARE(first_head + h, split)[2 + own % DEPTH] = sums[j];
    if (h < TOGETHER && own % DEPTH == 0) {
      SHARE(first_head + h, split)[0] = tops[h];
      SHARE(first_head + h, split)[1] = totals[j];
    }
  }
)";

constexpr std::string_view join_shares_body = R"(
  EACH(element);
  const idx row = element / (HEADS * DEPTH);
  const int head = (int)(element / DEPTH % HEADS), i = (int)(element % DEPTH);
  const float sink = has_sinks ? sinks[head] : -INF;
  float top = sink, sum = 0;
  for (idx split = 0; split < splits; ++split) top = fmax(top, SHARE(head, split)[0]);
  float total = exp(sink - BASE_OF(top));
  for (idx split = 0; split < splits; ++split) {
    const float weight = exp(SHARE(head, split)[0] - BASE_OF(top));
    total += weight * SHARE(head, split)[1];
    sum += weight * SHARE(head, split)[2 + i];
  }
  y[element] = places[2 * row + 1] < 0 ? 0.0f : sum / total;
)";

KernelCall rows_call(const CachedProblem& problem, const EmitTarget& target, std::string name) {
  const Index widest = std::max({problem.query_stride, problem.key_stride, problem.value_stride,
                                 most_cache_splits * problem.heads * (problem.depth + 2)});
  KernelCall call(target, std::move(name), std::max(problem.rows * widest, problem.page));
  call.define("HEADS", problem.heads).define("KEY_HEADS", problem.key_heads);
  call.define("DEPTH", problem.depth).input("places", "i32", {CachedProblem::places});
  return call;
}

KernelCall caches_call(const CachedProblem& problem, const EmitTarget& target, std::string name,
                       Access access) {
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
    const Operand operand{CachedProblem::cache(sequence)};
    access == Access::in ? call.input(cache, stored_type(problem.storage), operand)
                         : call.output(cache, stored_type(problem.storage), operand);
    choice = sequence == 0 ? cache : fmt::format("(n) == {} ? {} : {}", sequence, cache, choice);
  }
  call.define("CACHE(n)", "(" + choice + ")").declare(cache_code);
  call.optional_input("cosines", "float", {CachedProblem::cosines});
  call.optional_input("sines", "float", {CachedProblem::sines});
  call.index("page", problem.page).index("offset", problem.offset);
  return call;
}

}  // namespace

KernelPointer make_kernel(const CachedAttentionProblem& problem, const EmitTarget& target) {
  const Index sharers = problem.heads / problem.key_heads;
  Index together = std::clamp<Index>(most_query_elements / problem.depth, 1,
                                     std::min(sharers, most_group_heads));
  while (sharers % together != 0) --together;
  const Index lines = problem.rows * problem.heads / together;
  const Index splits = std::clamp<Index>(2 * target.compute_units / lines, 1, most_cache_splits);
  const Index elements = problem.rows * problem.depth;

  KernelCall append = caches_call(problem, target, "append_to_cache", Access::out);
  append.input("k", "float", {CachedProblem::key}).index("key_stride", problem.key_stride);
  append.input("v", "float", {CachedProblem::value}).index("value_stride", problem.value_stride);

  KernelCall attend = caches_call(problem, target, "cached_attention", Access::in);
  attend.declare(share_code).define("TOGETHER", together).divisor("splits", splits);
  attend.input("q", "float", {CachedProblem::query}).index("query_stride", problem.query_stride);
  attend.optional_input("slopes", "float", {CachedProblem::slopes});
  attend.output("shares", "float", {Operand::workspace});
  attend.number("scale", problem.scale).number("cap", problem.cap);
  attend.integer("window", static_cast<int>(problem.window));

  KernelCall join = rows_call(problem, target, "join_attention");
  join.declare(share_code).index("splits", splits).input("shares", "float", {Operand::workspace});
  join.optional_input("sinks", "float", {CachedProblem::sinks});
  join.output("y", "float", {CachedProblem::result});

  return std::make_unique<EmittedKernel>(EmittedKernel{
      .name = "cached attention",
      .steps = {append.finish_each(append_body, elements * problem.key_heads),
                attend.finish(attend_body, lines * splits),
                join.finish_each(join_shares_body, elements * problem.heads)},
      .workspace_bytes =
          sizeof(float) * problem.rows * problem.heads * splits * (problem.depth + 2)});
}

}  // namespace headrace::kernels::gpu
