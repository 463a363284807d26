#pragma once

#include "compiler/plan.hpp"
#include "compiler/target.hpp"

namespace headrace::compiler {

/// Turns a program into launches. Its types must be static, and its shape operands constants.
/// Unless `fuse`, each node has launches and memory of its own.
Plan lower(const ir::Program& program, const Target& target, bool fuse = true);

/// A convolution's filters, in the format that they have now.
kernels::FilterProblem filter_problem(const ir::Program& program, const ir::Node& node);

}  // namespace headrace::compiler
