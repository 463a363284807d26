#pragma once

#include <limits>
#include <string_view>

namespace headrace {

/// What an f32 matmul or convolution does to a sum before it stores it:
/// `activation(sum + bias[column] + residual[same place as the output])`.
struct Epilogue {
  enum class Activation {
    none,
    clip,
    gelu,
    gelu_tanh,
    tanh,
    sigmoid,
    silu,
    hard_swish,
    leaky_relu
  };

  bool bias = false;
  bool residual = false;
  Activation activation = Activation::none;
  float low = 0, high = 0;  ///< For `clip`, which with [0, infinity] is ReLU. NaN passes through.
  float slope = 0;          ///< For `leaky_relu`.

  bool operator==(const Epilogue&) const = default;
};

struct ActivationTraits {
  std::string_view name;
  /// Whether a micro-kernel can apply it as it stores its sums, with only a minimum and a maximum.
  bool is_clamp = false;
};

constexpr ActivationTraits traits_of(Epilogue::Activation activation) {
  using enum Epilogue::Activation;
  // clang-format off
  switch (activation) {
    case none: return {"none", true};
    case clip: return {"clip", true};
    case gelu: return {"gelu"};
    case gelu_tanh: return {"gelu_tanh"};
    case tanh: return {"tanh"};
    case sigmoid: return {"sigmoid"};
    case silu: return {"silu"};
    case hard_swish: return {"hard_swish"};
    case leaky_relu: return {"leaky_relu"};
  }
  // clang-format on
  return {};
}

constexpr std::string_view name(Epilogue::Activation activation) {
  return traits_of(activation).name;
}

inline bool is_relu(const Epilogue& epilogue) {
  return epilogue.activation == Epilogue::Activation::clip && epilogue.low == 0 &&
         epilogue.high == std::numeric_limits<float>::infinity();
}

}  // namespace headrace
