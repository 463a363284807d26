#pragma once

#include "graph/program.hpp"

namespace headrace {
struct CompileOptions;
}

namespace headrace::compiler {

class Target;

/// The work that no input shape changes, done once: decomposition, folding, fusion and the packing
/// of weights.
void prepare_program(ir::Program& program, const CompileOptions& options, const Target& target,
                     std::size_t threads = 1);

/// The work for one set of shapes, which the program's inputs already have. Afterwards every node
/// can be lowered, unless its shape depends on data.
void specialize_program(ir::Program& program, const CompileOptions& options, const Target& target);

}  // namespace headrace::compiler
