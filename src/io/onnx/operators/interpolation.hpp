#pragma once

#include "io/onnx/node_import.hpp"

namespace headrace::onnx {

enum class Interpolation { nearest, linear, cubic };

/// The weight of Keys's cubic convolution at a distance up to 1, and from 1 to 2. `T` is a number
/// or a value.
template <class T>
T near_cubic(const T& x, double a) {
  return (x * (a + 2) - (a + 3)) * x * x + 1;
}
template <class T>
T far_cubic(const T& x, double a) {
  return ((x - 5) * x + 8) * x * a - 4 * a;
}

}  // namespace headrace::onnx
