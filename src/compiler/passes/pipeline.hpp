#pragma once

#include "graph/program.hpp"
#include "headrace/device.hpp"

namespace headrace::compiler {

/// What weights are packed for. Those for one GPU serve any other.
struct WeightForm {
  bool for_gpu = false;
  bool tensor_cores = false;
  Precision precision = Precision::full;
};

/// The work that no input shape changes, done once: folding, fusion and the packing of weights.
void prepare_program(ir::Program& program, bool optimize, const WeightForm& form,
                     std::size_t threads = 1);

/// The work for one set of shapes, which the program's inputs already have. Afterwards every node
/// can be lowered, unless its shape depends on data.
void specialize_program(ir::Program& program, bool optimize);

}  // namespace headrace::compiler
