#pragma once

#include <optional>

#include "compiler/plan.hpp"
#include "kernels/problems.hpp"

namespace headrace::compiler {

struct LowerOptions {
  std::size_t workers = 1;
  bool fuse = true;  ///< Whether elementwise nodes may share a launch.
  std::optional<kernels::gpu::Target> gpu = {};
};

/// Turns a program into launches. Its types must be static, and its shape operands constants.
Plan lower(const ir::Program& program, const LowerOptions& options);

/// How a convolution node's filters are packed.
kernels::FilterProblem filter_problem(const ir::Program& program, const ir::Node& node);

}  // namespace headrace::compiler
