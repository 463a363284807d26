#include "graph/ops/images.hpp"

namespace headrace::ir {

Type Resample::infer(const Operands& operands) const {
  Type result = operands[0];
  for (std::size_t entry = 0; entry < axes.size(); ++entry)
    result.sizes[axes[entry]] = operands[1 + 2 * entry].sizes[0];
  return result;
}

Type Sample::infer(const Operands& operands) {
  return {DType::f32, {operands[0].sizes[0], operands[0].sizes[1], operands[1].sizes[1]}};
}

Type PoolIndices::infer(const Operands& operands) const {
  const Indices& image = operands[0].sizes;
  Type result{DType::i64, {image[0], image[1]}};
  for (const Window::Axis& axis : pool.window.resolve(std::span(image).subspan(2), pool.sizes))
    result.sizes.push_back(axis.output);
  return result;
}

Type Fold::infer(const Operands& operands) const {
  Type result{DType::f32, {operands[0].sizes[0], operands[0].sizes[1]}};
  result.sizes.insert(result.sizes.end(), image.begin(), image.end());
  return result;
}

}  // namespace headrace::ir
