#include <algorithm>

#include "generation/fixture.hpp"

namespace headrace::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Sequences = LanguageModelTest;
using SequenceMemory = LanguageModelTest;

TEST_F(Sequences, APromptGivesTheFilesOwnLogitsInAnyPieces) {
  const Tokens tokens = seeded_tokens(150);
  EXPECT_TRUE(holds_tokens(prompted(tokens), tokens));
  const TokenSequence sequence = model.create_sequence();
  std::span rest(tokens);
  for (const std::size_t count : {1, 0, 9, 53, 1, 1, 85}) {
    sequence.append(rest.first(count));
    rest = rest.subspan(count);
  }
  EXPECT_TRUE(holds_tokens(sequence, tokens));
}

TEST_F(Sequences, GreedyTokensAreTheLikeliestAndJoinTheSequence) {
  Tokens tokens = seeded_tokens(60);
  const TokenSequence sequence = prompted(tokens);
  const Tokens reply = read_all(sequence.generate(exactly(8)));
  ASSERT_EQ(reply.size(), 8);
  for (const std::int64_t token : reply) {
    const std::vector<double> logits = numbers(expected_logits(tokens));
    EXPECT_EQ(token, std::ranges::max_element(logits) - logits.begin());
    tokens.push_back(token);
  }
  EXPECT_TRUE(holds_tokens(sequence, tokens));
  EXPECT_THAT(read_all(sequence.generate(exactly(0))), IsEmpty());
}

TEST_F(Sequences, OnePlanDecodesAtEveryLength) {
  EXPECT_EQ(read_all(prompted({1}).generate(exactly(140))).size(), 140);
  // On a GPU the prompt has a plan of its own, which gives logits.
  EXPECT_EQ(model.cached_plans(), on_cpu() ? 1 : 2);
}

TEST_F(Sequences, AGenerationEndsWithItsFirstStopToken) {
  const TokenSequence sequence = prompted({1, 2, 3});
  GenerationOptions options{.max_tokens = 200, .temperature = 100, .seed = 4, .stop_tokens = {}};
  const Tokens all = read_all(sequence.copy().generate(options));
  const auto up_to = [&](std::int64_t token) {
    return Tokens(all.begin(), std::ranges::find(all, token) + 1);
  };
  ASSERT_THAT(all, ::testing::Contains(TinyDecoder::end_token));
  options.stop_tokens = {all[5]};
  EXPECT_EQ(read_all(sequence.copy().generate(options)), up_to(all[5]));
  EXPECT_THAT(model.end_tokens(), ElementsAre(TinyDecoder::end_token));
  EXPECT_EQ(read_all(sequence.generate({.temperature = 100, .seed = 4})),
            up_to(TinyDecoder::end_token));
}

TEST_F(Sequences, RewindingForgetsTheLaterTokens) {
  const Tokens start = seeded_tokens(70), other = seeded_tokens(5, 2);
  const TokenSequence sequence = prompted(start + seeded_tokens(40, 1));
  sequence.generate(exactly(3));
  sequence.rewind(70);
  EXPECT_TRUE(holds_tokens(sequence, start));
  sequence.append(other);
  EXPECT_TRUE(holds_tokens(sequence, start + other));
  sequence.rewind(0);
  sequence.append(other);
  EXPECT_TRUE(holds_tokens(sequence, other));
}

TEST_F(Sequences, ACopyAndItsOriginalGoTheirOwnWays) {
  const Tokens start = seeded_tokens(70), left = seeded_tokens(9, 1), right = seeded_tokens(70, 2);
  const TokenSequence original = model.create_sequence(stream);
  original.append(start);
  const TokenSequence urgent = original.copy(context.create_stream({.priority = -1}));
  const TokenSequence beside = original.copy();
  EXPECT_EQ(urgent.length(), 70);
  original.rewind(3);
  original.append(left);
  urgent.append(right);
  EXPECT_TRUE(holds_tokens(original, Tokens(start.begin(), start.begin() + 3) + left));
  EXPECT_TRUE(holds_tokens(urgent, start + right));
  beside.append(left);
  EXPECT_TRUE(holds_tokens(beside, start + left));
}

TEST_F(Sequences, ACacheOf16BitsIsHalfAsLargeAndNearlyAsExact) {
  const LanguageModel narrow =
      load_language_model(folder / "model.onnx", context, {.cache_type = DType::f16});
  EXPECT_EQ(2 * narrow.cache_bytes_per_token(), model.cache_bytes_per_token());
  const TokenSequence sequence = narrow.create_sequence();
  const Tokens tokens = seeded_tokens(8);
  sequence.append(tokens);
  EXPECT_TRUE(holds_tokens(sequence, tokens, 1e-2));
  EXPECT_FAILS(load_language_model(folder.path(), context, {.cache_type = DType::i8}),
               invalid_argument, "cache_type", "i8");
}

TEST_F(Sequences, BadRequestsThrowAtTheCallAndChangeNothing) {
  const TokenSequence sequence = model.create_sequence(stream);
  EXPECT_FAILS(sequence.generate(), invalid_argument, "empty");
  EXPECT_FAILS(sequence.logits(), invalid_argument, "empty");
  sequence.append({1, 2, 3});
  EXPECT_FAILS(sequence.append({4, 40}), invalid_argument, "token 1 of the prompt is 40",
               "0 to 39");
  EXPECT_FAILS(sequence.append({-1}), invalid_argument, "is -1");
  EXPECT_FAILS(sequence.append(seeded_tokens(298)), invalid_argument, "makes 301", "length of 300");
  EXPECT_FAILS(sequence.rewind(4), invalid_argument, "rewind to 4", "has 3");
  EXPECT_FAILS(sequence.generate({.temperature = -1}), invalid_argument, "temperature");
  EXPECT_FAILS(sequence.generate({.stop_tokens = {40}}), invalid_argument, "a stop token is 40");
  EXPECT_TRUE(holds_tokens(sequence, {1, 2, 3}));
  stream.synchronize();
}

TEST_F(Sequences, AGenerationThatReachesTheContextLengthGivesItsTokensAndThenFails) {
  Tokens tokens = seeded_tokens(298);
  const TokenSequence sequence = prompted(tokens);
  const Generation reply = sequence.generate(exactly(3));
  for (int count = 0; count < 2; ++count) tokens.push_back(reply.next().get().value_or(-1));
  EXPECT_FAILS(reply.next().get(), invalid_argument, "301", "context length of 300");
  EXPECT_TRUE(holds_tokens(sequence, tokens));
  sequence.rewind(298);
  EXPECT_EQ(read_all(sequence.generate(exactly(2))).size(), 2);
}

TEST_F(Sequences, APromptThatIsRefusedLateIsNotAnsweredAsIfItWereThere) {
  const TokenSequence sequence = prompted(seeded_tokens(280));
  const Signal gate;
  stream.wait(gate, 1);
  sequence.generate(exactly(10));
  const Future<void> refused = sequence.append(seeded_tokens(15));
  gate.signal(1);
  EXPECT_FAILS(refused.get(), invalid_argument, "makes 305");
  EXPECT_FAILS(sequence.generate(exactly(1)).next().get(), invalid_argument, "makes 305");
  EXPECT_EQ(sequence.length(), 290);
  EXPECT_EQ(read_all(sequence.generate(exactly(1))).size(), 1);
}

TEST_F(Sequences, RequestsTakeTheirPlaceInTheStream) {
  const TokenSequence first = model.create_sequence(stream), second = model.create_sequence(stream);
  const test::Gate gate;
  first.append({1, 2});
  const Generation before = first.generate(exactly(5));
  stream.enqueue(gate);
  const Future<void> after = second.append({3});
  gate.await_arrivals();
  EXPECT_EQ(first.length(), 7);
  EXPECT_EQ(read_all(before).size(), 5);
  // The batcher has run another step since, and still has not taken the request behind the gate.
  model.create_sequence().append({1}).get();
  EXPECT_FALSE(after.ready());
  gate.open();
  stream.synchronize();
  EXPECT_TRUE(after.ready());
}

TEST_F(Sequences, AStreamThatIsFullRefusesARequestWhole) {
  const Stream narrow = context.create_stream({.max_pending = 1});
  const TokenSequence sequence = model.create_sequence(narrow);
  sequence.append({1, 2});
  narrow.synchronize();
  const Signal gate;
  narrow.wait(gate, 1);
  EXPECT_FAILS(sequence.append({3}), unavailable);
  gate.signal(1);
  EXPECT_EQ(sequence.length(), 2);
}

TEST_F(Sequences, OnAFailedStreamNothingIsComputedAndNoTokenIsLost) {
  const TokenSequence sequence = model.create_sequence(stream);
  stream.enqueue([] { throw Error(ErrorCode::io_error, "the camera is gone"); });
  EXPECT_FAILS(sequence.append({1, 2}).get(), io_error, "camera");
  EXPECT_FAILS(sequence.generate().next().get(), io_error, "camera");
  EXPECT_FAILS(stream.synchronize(), io_error, "camera");
  stream.clear_error();
  EXPECT_TRUE(holds_tokens(sequence, {1, 2}));
}

TEST_F(Sequences, WorkOutlivesTheHandles) {
  const Generation reply = [&] {
    const TokenSequence sequence = load_language_model(folder.path(), context).create_sequence();
    sequence.append({1, 2, 3});
    return sequence.generate(exactly(4));
  }();
  EXPECT_EQ(read_all(reply), read_all(prompted({1, 2, 3}).generate(exactly(4))));
}

TEST_F(SequenceMemory, IsFlatOverAThousandConversations) {
  const MemoryPool pool = context.memory_pool();
  const auto is_free = [&] { return pool.statistics().bytes_in_use == 0; };
  std::size_t settled = 0;
  for (unsigned count = 0; count < 1000; ++count) {
    {
      const TokenSequence sequence = prompted(seeded_tokens(1 + count % 80, count));
      read_all(sequence.generate(exactly(2)));
      sequence.copy().append({1}).get();
    }
    ASSERT_TRUE(test::eventually(is_free)) << count;
    if (count < 200) settled = std::max(settled, pool.statistics().bytes_reserved);
  }
  EXPECT_LE(pool.statistics().bytes_reserved, settled);
}

TEST_F(SequenceMemory, ACopySharesTheCacheUntilItIsWritten) {
  const TokenSequence original = prompted(seeded_tokens(250));
  const auto in_use = [&] { return context.memory_pool().statistics().bytes_in_use; };
  const std::size_t cache = 250 * model.cache_bytes_per_token();
  const TokenSequence copy = original.copy();
  copy.logits().get();
  EXPECT_LT(in_use(), 2 * cache);
  copy.append({1}).get();
  EXPECT_GT(in_use(), 2 * cache);
}

TEST_F(SequenceMemory, ACacheThatDoesNotFitFailsOnlyItsOwnSequence) {
  const Context tight("cpu", {.memory_limit = 200 * model.cache_bytes_per_token()});
  const Stream own = tight.create_stream();
  const TokenSequence large = model.create_sequence(own), small = model.create_sequence(own);
  const Future<void> failed = large.append(seeded_tokens(290));
  small.append({1, 2});
  EXPECT_FAILS(failed.get(), out_of_memory);
  EXPECT_TRUE(holds_tokens(small, {1, 2}));
  large.rewind(3);
  EXPECT_TRUE(holds_tokens(large, seeded_tokens(3)));
}

}  // namespace
}  // namespace headrace::test
