// Softmax and layer normalisation. The portable kernels read a line three times, twice from the
// cache, and a norm's candidates keep it in registers.

#include <algorithm>

#include "kernels/gpu/lines.hpp"
#include "kernels/gpu/mirror.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr std::string_view softmax_body = R"(
  SHARED T slots[GROUP_SIZE];
  FIND_LINE(GROUP);
  T top = -INF;
  for (idx i = lane; i < length; i += lanes) top = fmax(top, x[first + i * inner]);
  ACROSS_LANES(mask) top = fmax(top, exchange(top, mask, slots));

  // The largest terms are 1. A logarithm needs the digits that the others would lose beside them.
  T total = 0, ones = 0;
  for (idx i = lane; i < length; i += lanes) {
    const T below = x[first + i * inner] - top;
    if (logarithm && below == 0) ones += 1; else total += exp(below);
  }
  ACROSS_LANES(mask) total += exchange(total, mask, slots);
  if (logarithm) ACROSS_LANES(mask) ones += exchange(ones, mask, slots);

  const T factor = logarithm ? log1p(ones - 1 + total) : 1 / total;
  for (idx i = lane; live && i < length; i += lanes) {
    const T below = x[first + i * inner] - top;
    y[first + i * inner] = logarithm ? below - factor : exp(below) * factor;
  }
)";

// Values are measured from the first one, which loses nothing when the mean dwarfs the spread.
constexpr std::string_view layer_norm_body = R"(
  SHARED T slots[GROUP_SIZE];
  FIND_LINE(GROUP);
  const T origin = is_centred ? x[first] : 0;
  T mean = 0;
  for (idx i = lane; i < length; i += lanes) mean += x[first + i] - origin;
  ACROSS_LANES(mask) mean += exchange(mean, mask, slots);
  mean = is_centred ? mean / (T)length : 0;

  T squares = 0;
  for (idx i = lane; i < length; i += lanes) {
    const T centred = x[first + i] - origin - mean;
    squares += centred * centred;
  }
  ACROSS_LANES(mask) squares += exchange(squares, mask, slots);

  const T factor = 1 / sqrt(squares / (T)length + epsilon);
  for (idx i = lane; live && i < length; i += lanes) {
    const T normal = (x[first + i] - origin - mean) * factor;
    STORE_ONE(first + i, normal * (has_scale ? scale[i] : 1) + (has_bias ? bias[i] : 0));
  }
)";

// `SHARERS` threads take a row, each up to `RUNS` runs of it, and all loads are in flight at once.
constexpr std::string_view held_norm_body = R"(
#define LANES 4
#define EACH_LANE UNROLL for (int i = 0; i < LANES; ++i)
#define COLUMN ((turn * SHARERS + THREAD % SHARERS) * LANES)
#define EACH_RUN UNROLL for (int turn = 0; turn < RUNS; ++turn) if (turn < RUNS - 1 || COLUMN < length)
#define SUM_ACROSS(sum) UNROLL for (int mask = 1; mask < SHARERS; mask *= 2) sum += exchange(sum, mask, slots)
  typedef RUN_OF(float) Run;
  SHARED float slots[GROUP_SIZE];
  const idx row = GROUP * (GROUP_SIZE / SHARERS) + THREAD / SHARERS;
  const idx first = LESSER(row, rows - 1) * length;
  const float origin = is_centred ? x[first] : 0;
  Run held[RUNS], factors[RUNS], offsets[RUNS];
  UNROLL for (int turn = 0; turn < RUNS; ++turn) {
    const idx column = turn < RUNS - 1 ? COLUMN : LESSER(COLUMN, length - LANES);
    held[turn] = *(GLOBAL const Run*)(x + first + column);
    EACH_LANE { factors[turn].lane[i] = 1; offsets[turn].lane[i] = 0; }
    if (has_scale) factors[turn] = *(GLOBAL const Run*)(scale + column);
    if (has_bias) offsets[turn] = *(GLOBAL const Run*)(bias + column);
  }
  float mean = 0, squares = 0;
  if (is_centred) {
    EACH_RUN EACH_LANE mean += held[turn].lane[i] -= origin;
    SUM_ACROSS(mean);
    mean /= (float)length;
  }
  EACH_RUN EACH_LANE {
    held[turn].lane[i] -= mean;
    squares += held[turn].lane[i] * held[turn].lane[i];
  }
  SUM_ACROSS(squares);
  const float factor = 1 / sqrt(squares / (float)length + epsilon);
  if (row >= rows) return;
  EACH_RUN {
    Run run;
    EACH_LANE run.lane[i] = held[turn].lane[i] * factor * factors[turn].lane[i] + offsets[turn].lane[i];
    STORE_RUN(first + COLUMN, run);
  }
)";
constexpr Index shortest_held_row = 128, longest_held_row = 8192, usual_held_runs = 4;

KernelCall start(const EmitTarget& target, const char* name, DType dtype, const Lines& lines) {
  KernelCall call(target, name, lines.count * lines.length);
  call.define("T", stored_type(dtype));
  if (dtype == DType::f64) call.resident(2);  // Left to itself, ptxas spills to save registers.
  lines.add_to(call);
  declare_exchange(call, "exchange", "T");
  return call;
}

void add_norm_operands(KernelCall& call, const LayerNormProblem& problem) {
  call.input("x", "T", {LayerNormProblem::input})
      .optional_input("scale", "T", {LayerNormProblem::scale})
      .optional_input("bias", "T", {LayerNormProblem::bias})
      .integer("is_centred", problem.centred ? 1 : 0)
      .number("epsilon", problem.epsilon, problem.dtype);
  add_result(call, "T", LayerNormProblem::output, problem.mirrors);
}

Step held_norm_step(const LayerNormProblem& problem, const EmitTarget& target, Index sharers) {
  const Index threads = std::max(sharers, group_size / 2);
  KernelCall call(target, "layer_norm", problem.rows * problem.length);
  call.threads(threads).define("T", "float");
  declare_exchange(call, "exchange", "float");
  add_norm_operands(call, problem);
  return call.define("SHARERS", sharers)
      .define("RUNS", divide_up(problem.length / 4, sharers))
      .index("rows", problem.rows)
      .index("length", problem.length)
      .finish(held_norm_body, divide_up(problem.rows, threads / sharers));
}

// Many rows are best taken by few threads each, and few rows by many.
void offer_held_rows(EmittedKernel& kernel, const LayerNormProblem& problem,
                     const EmitTarget& target) {
  if (problem.dtype != DType::f32 || target.processor || problem.length % 4 != 0 ||
      problem.length < shortest_held_row || problem.length > longest_held_row) {
    return;
  }
  const Index runs = power_of_two(problem.length / 4), rows = power_of_two(problem.rows);
  std::vector choices{std::clamp<Index>(runs / usual_held_runs, 32, group_size),
                      std::min(runs, group_size)};
  if (choices[0] == choices[1]) choices.pop_back();
  if (rows <= target.compute_units) std::ranges::reverse(choices);
  kernel.tuning = {.key = fmt::format("{} {}x{}{}", kernel.name, rows, problem.length,
                                      describe(problem.mirrors)),
                   .slots = {LayerNormProblem::output},
                   .mirrors = problem.mirrors};
  for (const Index sharers : choices) {
    kernel.tuning.candidates.push_back({fmt::format("{} by {} threads", kernel.name, sharers), [=] {
                                          return Method{{held_norm_step(problem, target, sharers)}};
                                        }});
  }
}

}  // namespace

KernelPointer make_kernel(const SoftmaxProblem& problem, const EmitTarget& target) {
  if (!supports(target, problem.dtype)) return nullptr;
  const Lines lines(target, problem.outer, problem.length, problem.inner);
  return single_step("softmax", start(target, "softmax", problem.dtype, lines)
                                    .input("x", "T", {SoftmaxProblem::input})
                                    .output("y", "T", {SoftmaxProblem::output})
                                    .integer("logarithm", problem.log ? 1 : 0)
                                    .finish(softmax_body, lines.groups));
}

KernelPointer make_kernel(const LayerNormProblem& problem, const EmitTarget& target) {
  if (!supports(target, problem.dtype)) return nullptr;
  const Lines lines(target, problem.rows, problem.length, 1);
  KernelCall call = start(target, "layer_norm", problem.dtype, lines);
  add_norm_operands(call, problem);
  auto kernel = std::make_unique<EmittedKernel>(
      EmittedKernel{.name = problem.centred ? "layer norm" : "rms norm",
                    .steps = {call.finish(layer_norm_body, lines.groups)}});
  if (problem.dtype == DType::f32) kernel->mirrors.output = LayerNormProblem::output;
  offer_held_rows(*kernel, problem, target);
  return kernel;
}

}  // namespace headrace::kernels::gpu
