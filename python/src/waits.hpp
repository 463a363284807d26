#pragma once

#include <span>

#include "headrace/stream.hpp"
#include "headrace/tensor.hpp"

namespace headrace::python {

/// `synchronize_for` on each stream, for the work that they have now, without the GIL.
bool synchronize(std::span<const Stream> streams, Timeout limit);

/// `Tensor::empty` without the GIL: at its limit the pool waits for work, which may need it.
Tensor allocate_tensor(const Stream& stream, DType dtype, const Shape& shape);

}  // namespace headrace::python
