#pragma once

// Operators that decompose into others, for both the public builder and the ONNX reader.

#include "graph/builder.hpp"

namespace headrace::ir {

/// Either bound may be `absent`.
ValueId clip(Builder& builder, ValueId x, ValueId low, ValueId high);
ValueId leaky_relu(Builder& builder, ValueId x, ValueId slope);
/// `clip(slope * x + offset, 0, 1)`
ValueId hard_sigmoid(Builder& builder, ValueId x, double slope, double offset);
ValueId silu(Builder& builder, ValueId x);
ValueId softplus(Builder& builder, ValueId x);

/// Normalises over the axes from `axis` on. The scale and the bias broadcast, and may be `absent`.
ValueId layer_norm(Builder& builder, ValueId x, Index axis, double epsilon, ValueId scale,
                   ValueId bias);

/// Lists with one element for each channel.
struct BatchStatistics {
  ValueId scale, bias, mean, variance;
};
/// The inference form, over axis 1.
ValueId batch_norm(Builder& builder, ValueId x, const BatchStatistics& statistics, double epsilon);

/// Gives a list the shape [channels, 1...], to broadcast along axis 1 of `x`.
ValueId per_channel(Builder& builder, ValueId list, ValueId x);
/// Reduces every axis after the second to size 1.
ValueId global_pool(Builder& builder, ValueId x, ReduceOp op);

/// `bias` may be `absent`.
ValueId convolution(Builder& builder, ValueId x, ValueId filters, ValueId bias, Window window,
                    Index groups);

/// Exchanges the last two axes.
ValueId transpose_matrices(Builder& builder, ValueId x);
ValueId non_zero(Builder& builder, ValueId x);

}  // namespace headrace::ir
