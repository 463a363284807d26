#pragma once

// Loading a model, which graphs and sessions have in common.

#include "binding.hpp"
#include "headrace/onnx.hpp"

namespace headrace::python {

using ModelSource = Hinted<"str | os.PathLike[str] | bytes | bytearray | memoryview">;

/// From a path, or from a model's bytes.
OnnxModel load_model(nb::handle source, const OnnxOptions& options);

}  // namespace headrace::python
