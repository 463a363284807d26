#include "c/calls.hpp"

using namespace headrace;
using namespace headrace::c;

namespace {

GenerationOptions generation_options_of(const hr_generation_options* options) {
  const hr_generation_options given = options_of(options);
  GenerationOptions known{
      .temperature = given.temperature,
      .top_k = given.top_k,
      .min_p = given.min_p,
      .stop_tokens = vector_of(given.stop_tokens, given.stop_token_count, "stop_tokens"),
      .deadline = deadline_of(given.deadline_ns)};
  set_if_given(known.max_tokens, given.max_tokens);
  set_if_given(known.top_p, given.top_p);
  set_if_given(known.repetition_penalty, given.repetition_penalty);
  if (given.seeded != 0) known.seed = given.seed;
  if (given.ignore_end_tokens == 0) known.stop_tokens.push_back(GenerationOptions::model_end);
  return known;
}

}  // namespace

hr_status* hr_language_model_load(const char* path, hr_context* context,
                                  const hr_language_model_options* options,
                                  hr_language_model** model) {
  return give(__func__, model, [&] {
    const hr_language_model_options given = options_of(options);
    LanguageModelOptions known{.precision = to_precision(given.precision),
                               .context_length = given.context_length,
                               .step_tokens = given.step_tokens};
    if (given.cache_type != 0) known.cache_type = to_dtype(given.cache_type);
    return load_language_model(path_of(path), get(context), known);
  });
}

hr_status* hr_language_model_get_info(hr_language_model* model, hr_language_model_info* info) {
  return fill(__func__, info, [&] {
    const LanguageModel loaded = get(model);
    return hr_language_model_info{.context_length = loaded.context_length(),
                                  .vocabulary_size = loaded.vocabulary_size(),
                                  .cache_bytes_per_token = loaded.cache_bytes_per_token(),
                                  .end_tokens = loaded.end_tokens().data(),
                                  .end_token_count = loaded.end_tokens().size()};
  });
}

hr_status* hr_sequence_create(hr_language_model* model, hr_stream* stream, hr_sequence** sequence) {
  return give(__func__, sequence, [&] {
    const LanguageModel loaded = get(model);
    return stream != nullptr ? loaded.create_sequence(get(stream)) : loaded.create_sequence();
  });
}

hr_status* hr_sequence_copy(hr_sequence* sequence, hr_stream* stream, hr_sequence** copy) {
  return give(__func__, copy, [&] {
    const TokenSequence original = get(sequence);
    return original.copy(stream != nullptr ? get(stream) : original.stream());
  });
}

hr_status* hr_sequence_length(hr_sequence* sequence, size_t* length) {
  return give(__func__, length, [&] { return get(sequence).length(); });
}

hr_status* hr_sequence_append(hr_sequence* sequence, const int64_t* tokens, size_t count,
                              int64_t deadline_ns, hr_future** done) {
  return give(__func__, done, [&] {
    return get(sequence).append(span_of(tokens, count, "the array of tokens"),
                                {.deadline = deadline_of(deadline_ns)});
  });
}

hr_status* hr_sequence_rewind(hr_sequence* sequence, size_t length, hr_future** done) {
  return give(__func__, done, [&] { return get(sequence).rewind(length); });
}

hr_status* hr_sequence_tokens(hr_sequence* sequence, hr_future** tokens) {
  return give(__func__, tokens, [&] { return get(sequence).tokens(); });
}

hr_status* hr_sequence_logits(hr_sequence* sequence, hr_future** logits) {
  return give(__func__, logits, [&] { return get(sequence).logits(); });
}

hr_status* hr_sequence_generate(hr_sequence* sequence, const hr_generation_options* options,
                                hr_generation** generation) {
  return give(__func__, generation,
              [&] { return get(sequence).generate(generation_options_of(options)); });
}

hr_status* hr_generation_next(hr_generation* generation, hr_future** next) {
  return give(__func__, next, [&] { return get(generation).next(); });
}

hr_status* hr_future_token(hr_future* next, int64_t* token) {
  return give(__func__, token, [&] {
    using NextToken = Future<std::optional<std::int64_t>>;
    return future_as<NextToken>(next, "that of a generation's token").get().value_or(HR_NO_TOKEN);
  });
}

hr_status* hr_generation_cancel(hr_generation* generation) {
  return call(__func__, [&] { get(generation).cancel(); });
}
