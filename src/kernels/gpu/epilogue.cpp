#include "kernels/gpu/epilogue.hpp"

#include <limits>

#include "kernels/gpu/scalar_code.hpp"

namespace headrace::kernels::gpu {
namespace {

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

void add_epilogue(Call& call, DType dtype, const Epilogue& epilogue) {
  call.output("y", stored_type(dtype), {4});
  if (dtype != DType::f32) {
    call.define("FINISH(sum, column, place)", "y[place] = sum");
    return;
  }
  // The commonest epilogues differ only in their arguments, and so share one kernel.
  constexpr float endless = std::numeric_limits<float>::infinity();
  const bool clips = epilogue.activation == Epilogue::Activation::clip;
  const bool leaks = epilogue.activation == Epilogue::Activation::leaky_relu;
  const std::string activation = activation_expression(epilogue.activation);
  declare_scalar_functions(call, activation);
  call.input("bias", "float", {2})
      .input("residual", "float", {3})
      .integer("has_bias", epilogue.bias ? 1 : 0)
      .integer("has_residual", epilogue.residual ? 1 : 0)
      .number("low", leaks   ? epilogue.slope
                     : clips ? epilogue.low
                             : -endless)
      .number("high", clips ? epilogue.high : endless)
      .declare(fmt::format(
          "FUNCTION float activate(float x, float low, float high) {{ return {}; }}\n", activation))
      .define("FINISH(sum, column, place)",
              "y[place] = activate((sum) + (has_bias ? bias[column] : 0.0f) +"
              " (has_residual ? residual[place] : 0.0f), low, high)");
}

}  // namespace headrace::kernels::gpu
