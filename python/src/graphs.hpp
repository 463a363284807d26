#pragma once

// The arguments and results that graphs, sessions and groups have in common.

#include <span>

#include "arrays.hpp"
#include "executor/caller_waits.hpp"
#include "headrace/graph.hpp"
#include "headrace/onnx.hpp"

namespace headrace::python {

using ModelSource = Hinted<"str | os.PathLike[str] | bytes | bytearray | memoryview">;
using FeedMap = Hinted<"headrace.typing.Feeds">;
using ArrayResults = Hinted<"headrace.typing.Results[numpy.typing.NDArray[typing.Any]]">;

/// From a path, or from a model's bytes.
Graph load_model(nb::handle source, const OnnxOptions& options);

/// From a `Value` or a name.
ValueKey to_key(nb::handle key);
/// Lists and numbers take the type of the input of their name, if it is in `inputs`.
TensorMap to_tensor_map(nb::handle mapping, Sharing sharing, const Stream* stream,
                        std::span<const ValueInfo> inputs = {});
nb::object to_arrays(const Results& results);

/// The blocking form of a call that gives a future of results.
template <auto submit_call, class... Arguments>
ArrayResults blocking(const Arguments&... arguments) {
  const detail::CallerWaits waits;
  return submit_call(arguments...).result_or_cancel();
}

}  // namespace headrace::python
