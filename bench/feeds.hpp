#pragma once

#include <random>

#include "base/dispatch.hpp"
#include "base/fail.hpp"
#include "headrace/executable.hpp"

namespace headrace::bench {

/// Integers are 0 or 1, which is valid as a mask, a token and an index alike.
inline Tensor noise(DType dtype, const Shape& shape, float deviation = 1) {
  static std::mt19937 generator;
  std::normal_distribution<float> normal(0, deviation);
  Tensor tensor = Tensor::zeros(dtype, shape);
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

/// `size` stands for each free size of an input other than the batch.
inline Feeds make_feeds(const Executable& model, std::int64_t rows, std::int64_t size) {
  Feeds feeds;
  for (const ValueInfo& input : model.inputs()) {
    if (!input.shape) reject("the model gives no shape for input \"{}\"", input.name);
    Shape shape;
    for (const Dimension& dimension : *input.shape)
      shape.push_back(dimension.size().value_or(shape.empty() ? rows : size));
    feeds[input.name] = noise(input.dtype, shape);
  }
  return feeds;
}

}  // namespace headrace::bench
