#pragma once

// The form that a GPU takes the weights of a product in.

#include "compiler/passes/packing.hpp"
#include "compiler/passes/pipeline.hpp"

namespace headrace::compiler {

/// Of a matmul or a convolution.
DType declared_type(const ir::Node& product);

/// Whether these constant weights of the node are to be packed.
bool gpu_packs(const ir::Node& node, const ir::Node& weights, const WeightForm& form);

/// A matrix becomes [n, k], so that the terms of each sum are neighbours, as those of filters are.
ir::Packed pack_for_gpu(const ir::Program& program, const ir::Node& node, const WeightForm& form,
                        bool last_use, Packer& packer);

}  // namespace headrace::compiler
