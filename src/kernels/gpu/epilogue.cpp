#include "kernels/gpu/epilogue.hpp"

#include <limits>

#include "kernels/gpu/mirror.hpp"
#include "kernels/gpu/scalar_code.hpp"

namespace headrace::kernels::gpu {
namespace {

// The loads are clamped instead of guarded, so that all of them can be in flight together.
constexpr std::string_view sum_access = R"(
#define EACH_RUN \
  UNROLL for (int i = 0; i < MY_ROWS; ++i) UNROLL for (int j = 0; j < MY_COLUMNS; j += LANES)
#define EACH_LANE UNROLL for (int lane = 0; lane < LANES; ++lane)
#define ADD(element) EACH_RUN {                                                            \
    typedef RUN_OF(T) Run;                                                                 \
    const idx row = LESSER(ROW_OF(i), m - 1), column = LESSER(COLUMN_OF(j), n - LANES);    \
    const Run run = *(GLOBAL const Run*)&element;                                          \
    EACH_LANE sums[i][j + lane] += run.lane[lane];                                         \
  }
#define PUT(value, store) EACH_RUN {                                                       \
    typedef RUN_OF(T) Run;                                                                 \
    const idx row = ROW_OF(i), column = COLUMN_OF(j);                                      \
    Run run;                                                                               \
    EACH_LANE { const T x = sums[i][j + lane]; run.lane[lane] = value; }                   \
    if (row < m && column < n) store;                                                      \
  }
#define PUT_RESULT(value) PUT(value, STORE_RUN(PLACE(row, column), run))
#define PUT_PARTS(to) PUT(x, *(GLOBAL Run*)(to + PLACE(row, column)) = run)
)";

constexpr std::string_view finish_code = R"(
#define FINISH {                                             \
    if (has_bias) { ADD(bias[CHANNEL(column)]) }             \
    if (has_residual) { ADD(residual[PLACE(row, column)]) }  \
    PUT_RESULT(activate(x, low, high))                       \
  }
#define FINISH_ONE(sum, row, column)                                                       \
  STORE_ONE(PLACE(row, column), activate(sum + (has_bias ? bias[CHANNEL(column)] : 0.0f) + \
                                         (has_residual ? residual[PLACE(row, column)] : 0.0f), low, high))
)";

// GELU is max(x, 0) - |x| Φ(-|x|), and the polynomial is log2 of that tail: within 1e-5 of its
// value up to 4.5, and 2e-4 up to 8. That is for a result which is kept only in 16 bits, and takes
// half the instructions of erf.
constexpr std::string_view rounded_gelu = R"(
FUNCTION float rounded_gelu(float x) {
  const float t = fmin(fabs(x), 8.0f);
  const float power = ((((((-1.55190332e-06f * t + 5.56750965e-05f) * t - 8.82037333e-04f) * t +
      8.31072312e-03f) * t - 5.35441004e-02f) * t - 4.58893567e-01f) * t - 1.15107358f) * t - 1.00001085f;
  return (x < 0.0f ? 0.0f : x) - t * rough_exp2(power);
}
)";

std::string activation_expression(Epilogue::Activation activation) {
  const auto of = [](ScalarOp op) { return scalar_expression(op, DType::f32, DType::f32, {"x"}); };
  // clang-format off
  switch (activation) {
    case Epilogue::Activation::gelu: return of(ScalarOp::gelu);
    case Epilogue::Activation::gelu_tanh: return of(ScalarOp::gelu_tanh);
    case Epilogue::Activation::tanh: return of(ScalarOp::tanh);
    case Epilogue::Activation::sigmoid: return of(ScalarOp::sigmoid);
    case Epilogue::Activation::silu: return "x * " + of(ScalarOp::sigmoid);
    case Epilogue::Activation::hard_swish: return "x * (fmin(fmax(x + 3.0f, 0.0f), 6.0f) / 6.0f)";
    case Epilogue::Activation::leaky_relu: return "x < 0.0f ? x * low : x";
    default: return "x < low ? low : x > high ? high : x";
  }
  // clang-format on
}

}  // namespace

void add_epilogue(KernelCall& call, DType dtype, const Epilogue& epilogue, const Mirrors& mirrors) {
  add_result(call, "T", GemmSlots::output, mirrors);
  call.declare(sum_access);
  if (dtype != DType::f32) {
    call.define("FINISH", "{ PUT_RESULT(x) }");
    return;
  }
  // The commonest epilogues differ only in their arguments, and so share one kernel.
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const bool clips = epilogue.activation == Epilogue::Activation::clip;
  const bool leaks = epilogue.activation == Epilogue::Activation::leaky_relu;
  std::string activation = activation_expression(epilogue.activation);
  // Beside the sums of tensor cores, even a clip takes a noticeable time.
  if (epilogue.activation == Epilogue::Activation::none && is_half(mirrors.inputs))
    activation = "x";
  if (epilogue.activation == Epilogue::Activation::gelu && !mirrors.result_is_read) {
    declare_scalar_functions(call, rounded_gelu);
    call.declare(rounded_gelu);
    activation = "rounded_gelu(x)";
  }
  declare_scalar_functions(call, activation);
  call.input("bias", "float", {GemmSlots::bias})
      .input("residual", "float", {GemmSlots::residual})
      .integer("has_bias", epilogue.bias ? 1 : 0)
      .integer("has_residual", epilogue.residual ? 1 : 0)
      .number("low", leaks   ? epilogue.slope
                     : clips ? epilogue.low
                             : -infinity)
      .number("high", clips ? epilogue.high : infinity)
      .declare(fmt::format(
          "FUNCTION float activate(float x, float low, float high) {{ return {}; }}\n", activation))
      .declare(finish_code);
}

std::string describe(const Epilogue& epilogue) {
  return fmt::format("bias {} residual {} activation {} {} {}", epilogue.bias, epilogue.residual,
                     name(epilogue.activation), epilogue.low, epilogue.high);
}

}  // namespace headrace::kernels::gpu
