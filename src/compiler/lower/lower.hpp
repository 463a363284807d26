#pragma once

#include "compiler/plan.hpp"
#include "compiler/target.hpp"

namespace headrace::compiler {

/// Turns a program into launches. Its types must be static, and its shape operands constants.
/// Unless `fuse`, each node has launches and memory of its own.
Plan lower(const ir::Program& program, const Target& target, bool fuse = true);

/// The attributes of a convolution or of a product of bytes, and null for any other node.
const ir::Convolution* convolution_of(const ir::Node& node);
/// Such a node's filters, in the format that they have now.
kernels::FilterProblem filter_problem(const ir::Program& program, const ir::Node& node);

/// The packing of an `ir::BlockProduct` that still has its scales.
kernels::PackBlocksProblem blocks_problem(const ir::Program& program, const ir::Node& product);
/// For a recurrence in blocks that are not packed: one gate's share, as such a product.
ir::Node gate_product(const ir::Program& program, const ir::Node& recurrence, ir::Index gate);

}  // namespace headrace::compiler
