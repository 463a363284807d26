// Softmax and layer normalisation. Each goes over its line three times: a norm in registers if it
// fits, and otherwise twice from the cache.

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

// A thread keeps this many elements of a row in registers, and has all its loads in flight at once.
constexpr Index held_elements = 16;

// Values are measured from the first one, which loses nothing when the mean dwarfs the spread.
constexpr std::string_view layer_norm_body = R"(
#define FACTOR_AT(i) (has_scale ? scale[i] : 1)
#define OFFSET_AT(i) (has_bias ? bias[i] : 0)
  SHARED T slots[GROUP_SIZE];
  FIND_LINE(GROUP);
  const T origin = is_centred ? x[first] : 0;
#if HELD
#define EACH_TURN UNROLL for (int turn = 0, i = lane; turn < HELD; ++turn, i += lanes)
#define EACH_ELEMENT EACH_TURN if (i < length)
#define ELEMENT held[turn]
#define FACTOR factors[turn]
#define OFFSET offsets[turn]
  T held[HELD], factors[HELD], offsets[HELD];
  EACH_TURN {
    held[turn] = i < length ? x[first + i] : 0;
    factors[turn] = i < length ? FACTOR_AT(i) : 0;
    offsets[turn] = i < length ? OFFSET_AT(i) : 0;
  }
#else
#define EACH_ELEMENT for (idx i = lane; i < length; i += lanes)
#define ELEMENT x[first + i]
#define FACTOR FACTOR_AT(i)
#define OFFSET OFFSET_AT(i)
#endif
  T mean = 0;
  if (is_centred) {
    EACH_ELEMENT mean += ELEMENT - origin;
    ACROSS_LANES(mask) mean += exchange(mean, mask, slots);
    mean /= (T)length;
  }

  T squares = 0;
  EACH_ELEMENT {
    const T centred = ELEMENT - origin - mean;
    squares += centred * centred;
  }
  ACROSS_LANES(mask) squares += exchange(squares, mask, slots);

  const T factor = 1 / sqrt(squares / (T)length + epsilon);
  if (live) {
    EACH_ELEMENT STORE_ONE(first + i, (ELEMENT - origin - mean) * factor * FACTOR + OFFSET);
  }
)";

KernelCall start(const EmitTarget& target, const char* name, DType dtype, const Lines& lines) {
  KernelCall call(target, name, lines.count * lines.length);
  call.define("T", stored_type(dtype));
  lines.add_to(call);
  declare_exchange(call, "exchange", "T");
  return call;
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
  const bool holds = problem.dtype == DType::f32 && problem.length <= held_elements * group_size;
  const Lines lines(target, problem.rows, problem.length, 1,
                    holds ? power_of_two(divide_up(problem.length, held_elements)) : 1);
  KernelCall call = start(target, "layer_norm", problem.dtype, lines);
  add_result(call, "T", LayerNormProblem::output, problem.mirrors);
  auto kernel = std::make_unique<EmittedKernel>(
      EmittedKernel{.name = problem.centred ? "layer norm" : "rms norm",
                    .steps = {call.define("HELD", holds ? held_elements : 0)
                                  .input("x", "T", {LayerNormProblem::input})
                                  .optional_input("scale", "T", {LayerNormProblem::scale})
                                  .optional_input("bias", "T", {LayerNormProblem::bias})
                                  .integer("is_centred", problem.centred ? 1 : 0)
                                  .number("epsilon", problem.epsilon, problem.dtype)
                                  .finish(layer_norm_body, lines.groups)}});
  if (problem.dtype == DType::f32) kernel->mirrors.output = LayerNormProblem::output;
  return kernel;
}

}  // namespace headrace::kernels::gpu
