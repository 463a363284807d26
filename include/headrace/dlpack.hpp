#pragma once

#include <optional>

#include "headrace/export.hpp"
#include "headrace/stream.hpp"
#include "headrace/tensor.hpp"

/// Defined by DLPack's own header: the tensor of DLPack 1.x, and that of earlier versions.
struct DLManagedTensorVersioned;
struct DLManagedTensor;

namespace headrace {

/// A tensor over another library's host or CUDA memory. Host memory that is strided, misaligned or
/// read-only is copied. This takes `source` over and calls its deleter, on any thread, unless it
/// throws. The deleter must neither block nor call Headrace. CUDA memory needs a stream of its
/// device, before which the producer has ordered its work.
HEADRACE_API Tensor from_dlpack(DLManagedTensorVersioned* source,
                                const std::optional<Stream>& stream = {});
HEADRACE_API Tensor from_dlpack(DLManagedTensor* source, const std::optional<Stream>& stream = {});

/// Waits for the tensor, and shares its memory until the receiver calls the result's deleter.
HEADRACE_API DLManagedTensorVersioned* to_dlpack(const Tensor& tensor);
HEADRACE_API DLManagedTensor* to_unversioned_dlpack(const Tensor& tensor);

}  // namespace headrace
