#pragma once

#include "base/kv_cache.hpp"
#include "generation/loading/decoder_program.hpp"
#include "headrace/language_model.hpp"

namespace headrace::generation {

/// What the scheduler must know of a step's program.
struct StepRules {
  Index context_length = 0;
  /// A sequence of more tokens than this turns all its keys by other angles, as LongRoPE has it.
  Index short_length = INT64_MAX;
  std::size_t page_bytes = 0;
  /// Whether activations are quantised over a whole tensor, so that a row's result depends on the
  /// others. Steps are then neither shared nor padded.
  bool mixes_rows = false;
  bool has_one_row = false;  ///< Whether the file fixes its batch at 1.
};

/// A decoder as one step over any rows, each of which is one token of some sequence. To the file's
/// own nodes the rows are a batch of sequences of length 1. Only attention, which is replaced,
/// knows better, so a plan depends on the number of rows and on no length.
struct StepProgram {
  enum Input : std::uint8_t {
    tokens,   ///< i64 [rows, 1]
    places,   ///< i32 [rows, 2]: a `kv_cache::Place` for each.
    is_long,  ///< bool [rows, 1]: whether its sequence is past `short_length`.
    wanted,   ///< i32: the rows whose logits are the program's output, as f32 [wanted, vocabulary].
    caches,   ///< u8 [1]: the first byte of each sequence's cache.
    input_count = caches + kv_cache::most_sequences
  };
  /// The inputs that `with_token_choice` adds.
  enum ChoiceInput : std::uint8_t {
    token_rules = input_count,  ///< i32 [wanted, 8]: a `TokenRule` for each.
    seen,  ///< i32 [wanted, words]: a bit for each token to be penalised, or no words at all.
    kept,  ///< i32: the wanted rows whose logits are still an output.
  };

  ir::Program program;
  StepRules rules;
};

StepProgram make_step_program(const ModelFolder& folder, const LanguageModelOptions& options);

/// Makes a step choose a token for each wanted row. The outputs are then a `TokenChoice` for each,
/// as i32 [wanted, 2], and the logits of the kept rows.
ir::Program with_token_choice(ir::Program step);

}  // namespace headrace::generation
