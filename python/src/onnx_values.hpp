#pragma once

// A model's strings, sequences, maps and optionals, in the forms that ONNX Runtime gives them:
// arrays of objects, lists, dicts and None.

#include "arrays.hpp"
#include "headrace/onnx_ports.hpp"

namespace headrace::python {

/// `stream` is the one that will use its tensors.
OnnxValue to_onnx_value(nb::handle object, const OnnxType& type, const Stream& stream);
nb::object from_onnx_value(const OnnxValue& value);

}  // namespace headrace::python
