#pragma once

// Tensors from and to the arrays of NumPy and of other libraries.

#include <functional>

#include "binding.hpp"
#include "headrace/stream.hpp"
#include "headrace/tensor.hpp"
#include "runtime/dlpack.hpp"

namespace headrace::python {

using Array = Hinted<"numpy.typing.NDArray[typing.Any]">;
using TensorLike = Hinted<"headrace.typing.TensorLike">;
using DTypeLike = Hinted<"headrace.typing.DTypeLike">;
using dlpack::Sharing;

void import_numpy();

/// From a `DType`, or a type of NumPy's.
DType to_dtype(nb::handle type);
nb::object to_numpy_dtype(DType dtype);

bool is_array(nb::handle object);

/// From a `Tensor`, an array, an object with `__dlpack__`, or anything that NumPy makes an array
/// of. Only the last is converted to `plain_type`. `stream` is the one that will use it, if known.
Tensor to_tensor(nb::handle object, Sharing sharing, const Stream* stream = nullptr,
                 std::optional<DType> plain_type = {});

/// Waits for the runs that write the tensor, and throws their failure.
bool wait_for_tensor(const Tensor& tensor, Timeout limit = {});
/// Waits only if the tensor's shape and memory are not known yet.
Tensor placed(const Tensor& tensor);
/// The same, for a call that needs only its shape.
Tensor shaped(const Tensor& tensor);
/// Waits, then gives the tensor or a host copy of it.
Tensor to_host(const Tensor& tensor);
/// The same, as an array that keeps the memory alive.
Array to_array(const Tensor& tensor);

/// An array of objects, which `element` makes in row-major order.
Array make_objects(const Shape& shape, const std::function<nb::object(std::size_t)>& element);
/// Whether it is an array of objects or of text.
bool holds_objects(nb::handle object);
/// Shows each element of what NumPy makes an array of objects of, and gives the shape.
Shape visit_objects(nb::handle object, const std::function<void(nb::handle)>& visit);

}  // namespace headrace::python
