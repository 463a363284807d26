#pragma once

#include <random>

#include "base/dispatch.hpp"
#include "headrace/tensor.hpp"

namespace headrace::cli {

/// Floats are normal. Integers are 0 or 1, which is valid as a mask, a token and an index alike.
inline Tensor noise(DType dtype, const Shape& shape, std::mt19937_64& generator,
                    float deviation = 1) {
  Tensor tensor = Tensor::zeros(dtype, shape);
  std::normal_distribution<float> normal(0, deviation);
  dispatch(dtype, [&]<class T>(std::type_identity<T>) {
    for (T& element : tensor.span<T>()) {
      if constexpr (std::is_integral_v<T>) {
        element = static_cast<T>(generator() % 2);
      } else {
        element = static_cast<T>(normal(generator));
      }
    }
  });
  return tensor;
}

}  // namespace headrace::cli
