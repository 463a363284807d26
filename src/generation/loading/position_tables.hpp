#pragma once

#include "generation/loading/decoder_program.hpp"

namespace headrace::generation {

/// Some files work out a token's position from the length of the past or of the mask, which a step
/// does not have. This computes what they derive from it for every position, and has each row look
/// its own up. `step` starts with the decoder's nodes, and `positions` is its i64 list of them.
void tabulate_positions(const DecoderProgram& decoder, Index context_length, ValueId positions,
                        ValueId logits, ir::Program& step);

}  // namespace headrace::generation
