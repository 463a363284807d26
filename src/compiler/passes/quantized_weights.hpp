#pragma once

// The pattern of constant weights that are dequantised.

#include "compiler/passes/rewriter.hpp"
#include "graph/composites/quantization.hpp"

namespace headrace::compiler {

/// A smaller tensor is not worth a launch in each run.
constexpr Index least_compact_elements = 4096;

/// The length of the blocks in which to store columns of `k` weights: the largest that adds little
/// padding and divides the file's own `given` length, if it has one. It is 0 if none divides that.
Index choose_block(Index k, Index given = 0);

/// The node's operator if it is a `Decode` of a constant, and otherwise null.
const compose::Decode* decoded_constant(const Rewriter& rewriter, ValueId id);

/// Whether it is a constant, or is decoded from one and perhaps transposed.
bool is_stored(const Rewriter& rewriter, ValueId id);

/// A `Dequantize` of constants, each of whose parameters is one number or follows its axis.
struct QuantizedWeights {
  compose::Dequantize op;  ///< Its axis is not negative. It is 0, without blocks, if `per_tensor`.
  std::vector<ValueId> operands;  ///< Each `is_stored`.
  Indices sizes;
  bool per_tensor = true;
};

std::optional<QuantizedWeights> match_quantized_weights(const Rewriter& rewriter, ValueId id);

}  // namespace headrace::compiler
