#include "c/fixture.hpp"
#include "headrace/language_model.hpp"
#include "io/tiny_decoder.hpp"

namespace headrace::test {
namespace {

class CGeneration : public CTest {
 protected:
  using Tokens = std::vector<std::int64_t>;

  hr_sequence* prompted() {
    hr_sequence* const sequence = make(hr_sequence_create, model, stream);
    make(hr_sequence_append, sequence, prompt.data(), prompt.size(), 0);
    return sequence;
  }
  Tokens generated(hr_sequence* sequence, const hr_generation_options& options) {
    hr_generation* const reply = make(hr_sequence_generate, sequence, &options);
    const auto next = [&] { return ask(hr_future_token, make(hr_generation_next, reply)); };
    Tokens tokens;
    for (std::int64_t token = next(); token != HR_NO_TOKEN; token = next()) tokens.push_back(token);
    return tokens;
  }
  Tokens generated_in_cxx(const GenerationOptions& options) const {
    const TokenSequence chat = load_language_model(folder.path(), Context("cpu")).create_sequence();
    chat.append(prompt);
    const Generation reply = chat.generate(options);
    Tokens tokens;
    while (const std::optional<std::int64_t> token = reply.next().get()) tokens.push_back(*token);
    return tokens;
  }

  const Tokens prompt = {3, 1, 4, 1, 5};
  const ScratchFolder folder;
  const TinyDecoder files{folder};
  hr_language_model* const model =
      make(hr_language_model_load, text_of(folder.path()).c_str(), context, nullptr);
};

TEST_F(CGeneration, TheTokensAreThoseOfTheCxxApi) {
  EXPECT_EQ(generated(prompted(), sized<hr_generation_options>({.max_tokens = 20})),
            generated_in_cxx({.max_tokens = 20}));
  const Tokens sampled =
      generated(prompted(), sized<hr_generation_options>({.max_tokens = 60,
                                                          .temperature = 3,
                                                          .top_p = 0.95F,
                                                          .min_p = 0.01F,
                                                          .repetition_penalty = 1.5F,
                                                          .top_k = 30,
                                                          .seed = 5,
                                                          .seeded = 1,
                                                          .ignore_end_tokens = 1}));
  EXPECT_EQ(sampled, generated_in_cxx({.max_tokens = 60,
                                       .temperature = 3,
                                       .top_k = 30,
                                       .top_p = 0.95F,
                                       .min_p = 0.01F,
                                       .repetition_penalty = 1.5F,
                                       .seed = 5,
                                       .stop_tokens = {}}));
  EXPECT_EQ(sampled.size(), 60);
}

TEST_F(CGeneration, ASequenceIsCopiedRewoundAndStopped) {
  const hr_language_model_info info = ask(hr_language_model_get_info, model);
  EXPECT_EQ(info.context_length, TinyDecoder::context_length);
  EXPECT_THAT(Tokens(info.end_tokens, info.end_tokens + info.end_token_count),
              ElementsAre(TinyDecoder::end_token));

  hr_sequence* const chat = prompted();
  const std::vector logits = elements_in<float>(make(hr_sequence_logits, chat));
  ASSERT_EQ(logits.size(), info.vocabulary_size);
  const std::int64_t likeliest = std::ranges::max_element(logits) - logits.begin();
  const auto until =
      sized<hr_generation_options>({.stop_tokens = &likeliest, .stop_token_count = 1});
  EXPECT_THAT(generated(make(hr_sequence_copy, chat, nullptr), until), ElementsAre(likeliest));

  hr_signal* const go = hold(stream);
  hr_generation* const reply = make(hr_sequence_generate, chat, nullptr);
  EXPECT_OK(hr_generation_cancel(reply));
  EXPECT_OK(hr_signal_raise(go, 1));
  EXPECT_CODE(finish(make(hr_generation_next, reply)), HR_CANCELLED);
  EXPECT_OK(finish(make(hr_sequence_rewind, chat, 2)));
  EXPECT_EQ(ask(hr_sequence_length, chat), 2);
  EXPECT_THAT(elements_in<std::int64_t>(make(hr_sequence_tokens, chat)), ElementsAre(3, 1));
}

}  // namespace
}  // namespace headrace::test
