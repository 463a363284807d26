#pragma once

#include "headrace/tensor.hpp"

namespace headrace::cli {

/// Floats are rounded. It throws, naming the element, if an integer would change, a float is not
/// the whole number that it must become, or a finite one would overflow.
Tensor convert(const Tensor& tensor, DType dtype);

}  // namespace headrace::cli
