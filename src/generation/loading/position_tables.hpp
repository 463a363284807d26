#pragma once

#include "generation/loading/decoder_program.hpp"

namespace headrace::generation {

/// Throws if the last position is past the end of a table that the file looks positions up in.
void check_position_tables(const DecoderProgram& decoder, Index context_length);

/// Some files work out a token's position from the length of the past or of the mask, which a step
/// does not have. This computes what they derive from it for every position, and has each row look
/// its own up. `step` starts with the decoder's nodes, and `positions` is its i64 list of them.
/// Throws `unsupported` if a row's result would depend on the positions of the others.
void tabulate_positions(const DecoderProgram& decoder, Index context_length, ValueId positions,
                        ValueId logits, ir::Program& step);

}  // namespace headrace::generation
