#pragma once

// What single convolutions and chains of them need of each other.

#include "compiler/lower/lowering.hpp"

namespace headrace::compiler {

kernels::ConvolutionProblem convolution_problem(const ir::Program& program, const ir::Node& node);
double convolution_flops(const ir::Program& program, const ir::Node& node);

/// For a current node that ends a chain.
View lower_convolution_chain(Lowering& lowering);
/// For one that has been launched alone.
void explain_unchained(Lowering& lowering);

}  // namespace headrace::compiler
