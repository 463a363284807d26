#pragma once

// Python's side of DLPack: capsules and streams.

#include <nanobind/stl/pair.h>

#include "arrays.hpp"

namespace headrace::python {

using DlpackDevice = dlpack::Device;

/// A producer on CUDA orders its work before `stream` if that is on its device, and else before a
/// stream of ours. Either way the tensor is ready only after that work, like the result of a run.
Tensor from_dlpack(nb::handle producer, Sharing sharing, const Stream* stream);

DlpackDevice dlpack_device(const Tensor& tensor);
/// `__dlpack__`, as the array API standard has it.
Hinted<"typing.Any"> to_dlpack(const Tensor& tensor, std::optional<std::int64_t> stream,
                               std::optional<std::pair<int, int>> max_version,
                               std::optional<DlpackDevice> device, std::optional<bool> copy);

}  // namespace headrace::python
