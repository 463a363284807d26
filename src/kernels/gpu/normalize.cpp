// Softmax and layer normalisation. Each reads its line three times, twice from the cache.

#include "kernels/gpu/lines.hpp"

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
    y[first + i] = normal * (has_scale ? scale[i] : 1) + (has_bias ? bias[i] : 0);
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
  const Lines lines(target, problem.rows, problem.length, 1);
  return single_step(problem.centred ? "layer norm" : "rms norm",
                     start(target, "layer_norm", problem.dtype, lines)
                         .input("x", "T", {LayerNormProblem::input})
                         .optional_input("scale", "T", {LayerNormProblem::scale})
                         .optional_input("bias", "T", {LayerNormProblem::bias})
                         .output("y", "T", {LayerNormProblem::output})
                         .integer("is_centred", problem.centred ? 1 : 0)
                         .number("epsilon", problem.epsilon, problem.dtype)
                         .finish(layer_norm_body, lines.groups));
}

}  // namespace headrace::kernels::gpu
