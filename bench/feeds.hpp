#pragma once

#include <random>

#include "../cli/noise.hpp"
#include "base/fail.hpp"
#include "headrace/executable.hpp"

namespace headrace::bench {

inline Tensor noise(DType dtype, const Shape& shape, float deviation = 1) {
  static std::mt19937_64 generator;
  return cli::noise(dtype, shape, generator, deviation);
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
