#pragma once

// What ONNX Runtime's operators for transformers share with their quantised forms.

#include "io/onnx/node_import.hpp"

namespace headrace::onnx {

/// The optional inputs of ONNX Runtime's `Attention`.
struct AttentionExtras {
  Value mask = {}, past = {}, bias = {};
};

/// That operator from its projection on. `projected` is [batch, length, queries + keys + values].
Values attend_to_projections(NodeImport& node, const Value& projected, DType dtype,
                             const AttentionExtras& extras);
std::string unsupported_in_fused_attention(Attributes& node);

/// How many flags of each row are 1, as i32. Without a mask it is 0, as in ONNX Runtime.
Value unmasked_lengths(const Value& mask, const Value& ids);

}  // namespace headrace::onnx
