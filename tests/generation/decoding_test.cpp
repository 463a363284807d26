// What a GPU does for a generation: replayed steps, which choose their tokens.

#include <numeric>

#include "generation/fixture.hpp"
#include "generation/sampler.hpp"
#include "stand_in/stand_in.hpp"

namespace headrace::test {
namespace {

namespace stand_in = test::stand_in;

class Decoding : public LanguageModelTest {
 protected:
  /// The tokens that the host's sampler takes from the file's own logits.
  Tokens expected_reply(Tokens tokens, const GenerationOptions& options) const {
    generation::Sampler sampler(options);
    Tokens reply;
    while (reply.size() < options.max_tokens) {
      reply.push_back(sampler.choose(expected_logits(tokens).span<float>(), tokens));
      tokens.push_back(reply.back());
    }
    return reply;
  }

  static GenerationOptions sampling(std::size_t count, std::uint64_t seed) {
    GenerationOptions options = exactly(count);
    options.temperature = 2;
    options.seed = seed;
    return options;
  }
};

TEST_F(Decoding, EachSequenceOfAStepSamplesAsTheHostWouldWithItsOptionsAndSeed) {
  std::vector<GenerationOptions> options(7);
  for (unsigned index = 0; index < 7; ++index) options[index] = sampling(10 + index, index);
  options[0].temperature = options[1].temperature = 0;
  options[1].repetition_penalty = options[6].repetition_penalty = 1.7F;
  options[3].top_k = options[6].top_k = 6;
  options[4].top_p = options[6].top_p = 0.8F;
  options[5].min_p = options[6].min_p = 0.2F;
  const Signal gate;
  stream.wait(gate, 1);
  std::vector<Generation> replies;
  for (unsigned index = 0; index < options.size(); ++index) {
    const TokenSequence sequence = model.create_sequence(stream);
    // The longer prompts end in steps in which others choose tokens.
    sequence.append(seeded_tokens(2 + 4 * index, index));
    replies.push_back(sequence.generate(options[index]));
  }
  gate.signal(1);
  for (unsigned index = 0; index < options.size(); ++index) {
    EXPECT_EQ(read_all(replies[index]),
              expected_reply(seeded_tokens(2 + 4 * index, index), options[index]))
        << index;
  }
}

TEST_F(Decoding, ALogitThatIsNotFiniteFailsTheGenerationAndLosesNoToken) {
  Tokens all(TinyDecoder::vocabulary);
  std::iota(all.begin(), all.end(), 0);
  const TokenSequence sequence = prompted(all + Tokens{1});
  // With no logits at hand, even the first token is chosen in a step.
  sequence.rewind(all.size());
  GenerationOptions options = exactly(3);
  options.repetition_penalty = 1e-44F;
  EXPECT_FAILS(sequence.generate(options).next().get(), invalid_argument,
               "cannot choose token 40: the model's largest logit is inf");
  EXPECT_TRUE(holds_tokens(sequence, all));
}

TEST_F(Decoding, StepsFollowACacheThatGrowsAndSequencesThatTakeTurnsOrFork) {
  Tokens first = seeded_tokens(60);
  const TokenSequence original = prompted(first);
  first = first + read_all(original.generate(sampling(5, 1)));
  const TokenSequence fork = original.copy();
  Tokens second = first;
  for (unsigned turn = 0; turn < 3; ++turn) {
    first = first + read_all(original.generate(sampling(45, turn)));
    second = second + read_all(fork.generate(sampling(4, 9 + turn)));
  }
  EXPECT_TRUE(holds_tokens(original, first));
  EXPECT_TRUE(holds_tokens(fork, second));
}

TEST_F(Decoding, ASequenceWhoseOriginalWasOnAnotherGpuTakesItsCacheAlong) {
  if (test_device() != "cuda:0" || !stand_in::present()) GTEST_SKIP() << "it needs two GPUs";
  const Context other("cuda:1");
  const Tokens start = seeded_tokens(9);
  const TokenSequence moved = prompted(start).copy(other.create_stream());
  EXPECT_TRUE(holds_tokens(moved, start));
  EXPECT_TRUE(holds_tokens(moved, start + read_all(moved.generate(exactly(4)))));
}

TEST_F(Decoding, ATokenIsOneUploadOneGraphAndOneDownloadOfItsId) {
  if (test_device() != "cuda:0" || !stand_in::present())
    GTEST_SKIP() << "it needs the CUDA stand-in's counters";
  constexpr std::size_t count = 20;
  const TokenSequence sequence = prompted({1, 2, 3});
  read_all(sequence.generate(sampling(8, 1)));
  const std::array names{"graph_launches", "launches", "copies", "bytes_to_host"};
  std::array<std::uint64_t, names.size()> counts{};
  std::ranges::transform(names, counts.begin(),
                         [](const char* name) { return stand_in::count(name); });
  read_all(sequence.generate(sampling(count, 2)));
  for (std::size_t index = 0; index < names.size(); ++index)
    counts[index] = stand_in::count(names[index]) - counts[index];
  // The record of failures has 32 bytes, and a choice 8.
  EXPECT_THAT(counts, ::testing::ElementsAre(count, 0, 2 * count, 40 * count));
}

}  // namespace
}  // namespace headrace::test
