#pragma once

// The arguments and results that graphs, sessions and groups have in common.

#include <string>
#include <unordered_map>

#include "arrays.hpp"
#include "headrace/graph.hpp"
#include "headrace/onnx.hpp"

namespace headrace::python {

using ModelSource = Hinted<"str | os.PathLike[str] | bytes | bytearray | memoryview">;
using FeedMap = Hinted<"headrace.typing.Feeds">;
using ArrayResults = Hinted<"headrace.typing.Results[numpy.typing.NDArray[typing.Any]]">;
using InputTypes = std::unordered_map<std::string, DType>;

/// From a path, or from a model's bytes.
OnnxModel load_model(nb::handle source, const OnnxOptions& options);

/// From a `Value` or a name.
ValueKey to_key(nb::handle key);
/// A copy, since converting an item may let another thread change the original. An `OrtValue` is
/// replaced by what it holds.
nb::dict copy_of_mapping(nb::handle mapping);
/// Lists and numbers take the type of the input of their name, if it is in `inputs`.
TensorMap to_tensor_map(nb::handle mapping, Sharing sharing, const Stream* stream,
                        const InputTypes& inputs = {});
nb::object to_arrays(const Results& results);

}  // namespace headrace::python
