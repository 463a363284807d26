#pragma once

#include "generation/loading/decoder_program.hpp"

namespace headrace::generation {

/// Takes a step whose outputs are the logits of all rows, and the list of the rows that are wanted.
/// Gives one that drops the others as early as it can, and whose output is f32 [wanted,
/// vocabulary].
ir::Program with_wanted_rows_only(ir::Program program);

}  // namespace headrace::generation
