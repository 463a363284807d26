// Language models. A sequence is a list of tokens with its KV cache. Its calls return at once, and
// take effect in the order of its stream.

#ifndef HEADRACE_C_GENERATION_H
#define HEADRACE_C_GENERATION_H

#include "headrace/c/core.h"
#include "headrace/c/run.h"

HR_BEGIN

typedef struct hr_language_model hr_language_model;
typedef struct hr_sequence hr_sequence;
typedef struct hr_generation hr_generation;

typedef struct hr_language_model_options {
  size_t struct_size;
  hr_dtype cache_type;  ///< `HR_F16` or `HR_BF16` halves the KV cache. 0 is `HR_F32`.
  hr_precision precision;
  size_t context_length;  ///< By default what the model's configuration says.
  size_t step_tokens;     ///< The most tokens of a prompt in one step.
} hr_language_model_options;

typedef struct hr_language_model_info {
  size_t struct_size;
  size_t context_length;
  size_t vocabulary_size;
  size_t cache_bytes_per_token;
  const int64_t* end_tokens;
  size_t end_token_count;
} hr_language_model_info;

/// Reads a folder from ONNX Runtime GenAI's builder or from Optimum, or one `.onnx` file in it.
HR_API HR_OWN hr_status* hr_language_model_load(const char* path, hr_context* context,
                                                const hr_language_model_options* options,
                                                HR_OWN hr_language_model** model);
/// The end tokens live as long as the handle.
HR_API HR_OWN hr_status* hr_language_model_get_info(hr_language_model* model,
                                                    hr_language_model_info* info);

/// An empty sequence. If `stream` is null, it gets a new one.
HR_API HR_OWN hr_status* hr_sequence_create(hr_language_model* model, hr_stream* stream,
                                            HR_OWN hr_sequence** sequence);
/// Another sequence with these tokens, which shares their cache. Null keeps the stream.
HR_API HR_OWN hr_status* hr_sequence_copy(hr_sequence* sequence, hr_stream* stream,
                                          HR_OWN hr_sequence** copy);
/// How many tokens it has once its queued work is done.
HR_API HR_OWN hr_status* hr_sequence_length(hr_sequence* sequence, size_t* length);
/// Copies the tokens, and runs the model over them. `deadline_ns` counts from the call, and 0 is
/// none. Cancelling the future takes the tokens back.
HR_API HR_OWN hr_status* hr_sequence_append(hr_sequence* sequence, const int64_t* tokens,
                                            size_t count, int64_t deadline_ns,
                                            HR_OWN hr_future** done);
/// Keeps the first `length` tokens.
HR_API HR_OWN hr_status* hr_sequence_rewind(hr_sequence* sequence, size_t length,
                                            HR_OWN hr_future** done);
/// For `hr_future_elements`: the tokens, and the model's scores for the token after the last.
HR_API HR_OWN hr_status* hr_sequence_tokens(hr_sequence* sequence, HR_OWN hr_future** tokens);
HR_API HR_OWN hr_status* hr_sequence_logits(hr_sequence* sequence, HR_OWN hr_future** logits);

/// With all of it 0, generation is greedy and goes on to the model's end token.
typedef struct hr_generation_options {
  size_t struct_size;
  size_t max_tokens;
  float temperature;  ///< Above 0, a token is drawn from what `top_k`, `top_p` and `min_p` leave.
  float top_p;
  float min_p;
  float repetition_penalty;
  size_t top_k;
  uint64_t seed;
  int32_t seeded;              ///< Without this, each generation draws its own seed.
  int32_t ignore_end_tokens;   ///< Goes on past the model's own end tokens.
  const int64_t* stop_tokens;  ///< More tokens that it ends after.
  size_t stop_token_count;
  int64_t deadline_ns;  ///< From the call.
} hr_generation_options;

/// Samples tokens and appends them. It runs ahead of its reader, and releasing it does not stop it.
HR_API HR_OWN hr_status* hr_sequence_generate(hr_sequence* sequence,
                                              const hr_generation_options* options,
                                              HR_OWN hr_generation** generation);
/// A future of the next token. Cancelling it cancels the generation.
HR_API HR_OWN hr_status* hr_generation_next(hr_generation* generation, HR_OWN hr_future** next);

enum { HR_NO_TOKEN = -1 };

/// Blocks, and gives that token, or `HR_NO_TOKEN` after the last.
HR_API HR_OWN hr_status* hr_future_token(hr_future* next, int64_t* token);
/// Stops it, and takes the tokens that were not given out of the sequence again.
HR_API HR_OWN hr_status* hr_generation_cancel(hr_generation* generation);

HR_END

#endif
