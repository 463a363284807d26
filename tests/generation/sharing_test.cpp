// Sequences that run beside each other, and requests that are stopped.

#include <thread>

#include "generation/fixture.hpp"

namespace headrace::test {
namespace {

using SharedSteps = LanguageModelTest;
using Stopping = LanguageModelTest;

TEST_F(SharedSteps, SequencesOfOneStreamTakeEachStepTogetherAndGiveTheirOwnTokens) {
  constexpr std::size_t count = 8, steps = 6;
  std::vector<TokenSequence> sequences;
  std::vector<Tokens> alone;
  for (unsigned index = 0; index < count; ++index) {
    sequences.push_back(prompted(seeded_tokens(1 + 9 * index, index)));
    alone.push_back(read_all(sequences.back().copy().generate(exactly(steps))));
  }
  stream.synchronize();
  Monitor monitor;
  monitor.add_device(context);
  const Signal gate;
  stream.wait(gate, 1);
  std::vector<Generation> replies;
  replies.reserve(count);
  for (const TokenSequence& sequence : sequences)
    replies.push_back(sequence.generate(exactly(steps)));
  gate.signal(1);
  for (std::size_t index = 0; index < count; ++index)
    EXPECT_EQ(read_all(replies[index]), alone[index]);
  context.synchronize();
  // The first token comes from the prompt's logits.
  EXPECT_EQ(steps_named(monitor, "decode"), steps - 1);
}

TEST_F(SharedSteps, PromptsAndMoreSequencesThanAStepHoldsAllGetTheirOwnLogits) {
  std::vector<TokenSequence> sequences;
  std::vector<Generation> replies;
  for (unsigned index = 0; index < 20; ++index) {
    sequences.push_back(
        model.create_sequence(context.create_stream({.priority = index % 7 == 0 ? -1 : 0})));
    sequences.back().append(seeded_tokens(1 + 4 * index, index));
    replies.push_back(sequences.back().generate(exactly(1 + index % 9)));
  }
  for (unsigned index = 0; index < 20; ++index)
    EXPECT_TRUE(holds_tokens(sequences[index],
                             seeded_tokens(1 + 4 * index, index) + read_all(replies[index])));
}

TEST_F(SharedSteps, AnUrgentOriginalDoesNotOverwriteACacheThatACopyHasYetToRead) {
  if (!on_cpu() || context.properties().compute_units < 2)
    GTEST_SKIP() << "it holds up one of several CPU workers";
  const Tokens start = seeded_tokens(280);
  const Context held("cpu", {.threads = 1});
  const TokenSequence original = prompted(start);
  const TokenSequence copy = original.copy(held.create_stream({.non_blocking = true}));
  copy.logits().get();
  // The copy's step is formed, but the context's one worker is away until the gate opens.
  const test::Gate gate;
  const Kernel hold("hold", {.cpu = [gate](const KernelBlock&) { gate.pass(); }});
  held.create_stream({.non_blocking = true}).launch(hold, {});
  gate.await_arrivals();
  copy.append({1});
  ASSERT_TRUE(test::eventually([&] { return held.memory_pool().statistics().bytes_in_use > 0; }));
  original.rewind(2);
  original.append(seeded_tokens(200, 1)).get();
  gate.open();
  EXPECT_TRUE(holds_tokens(copy, start + Tokens{1}));
}

TEST_F(SharedSteps, ALongPromptGoesInChunks) {
  Monitor monitor;
  monitor.add_device(context);
  prompted(seeded_tokens(100));
  context.synchronize();
  EXPECT_EQ(steps_named(monitor, "prompt"), 4);
}

TEST_F(Stopping, ACancelLeavesExactlyTheTokensThatWereRead) {
  // Whether the generation is still running, or has run ahead to its end.
  for (const std::size_t most : {250, 5}) {
    Tokens tokens = seeded_tokens(10);
    const TokenSequence sequence = prompted(tokens);
    const Generation neighbour = prompted(tokens).generate(exactly(12));
    const Generation reply = sequence.generate(exactly(most));
    for (int count = 0; count < 3; ++count) tokens.push_back(reply.next().get().value_or(-1));
    if (most == 5) stream.synchronize();
    reply.cancel();
    EXPECT_EQ(sequence.length(), 13);
    EXPECT_FAILS(reply.next().get(), cancelled);
    EXPECT_TRUE(holds_tokens(sequence, tokens));
    EXPECT_EQ(read_all(neighbour).size(), 12);
    stream.synchronize();
  }
}

TEST_F(Stopping, ACancelComesTooLateOnceLaterWorkBuildsOnTheTokens) {
  const TokenSequence sequence = prompted({1});
  const Generation reply = sequence.generate(exactly(3));
  sequence.append({2}).get();
  reply.cancel();
  EXPECT_TRUE(holds_tokens(sequence, Tokens{1} + read_all(reply) + Tokens{2}));
}

TEST_F(Stopping, ARequestThatIsCancelledInTheQueueEndsAtOnceAndAddsNothing) {
  const TokenSequence sequence = prompted({1, 2});
  const Signal gate;
  stream.wait(gate, 1);
  const Future<void> appended = sequence.append({3, 4});
  const Generation reply = sequence.generate();
  const auto token = reply.next();
  sequence.append({5});
  appended.cancel();
  token.cancel();
  EXPECT_FAILS(appended.get(), cancelled, "the prompt");
  EXPECT_FAILS(token.get(), cancelled, "the generation");
  gate.signal(1);
  EXPECT_TRUE(holds_tokens(sequence, {1, 2, 5}));
}

TEST_F(Stopping, APromptThatIsCancelledMidwayIsTakenBackWhole) {
  const Tokens start = seeded_tokens(5), rest = seeded_tokens(280, 1);
  const TokenSequence sequence = prompted(start), beside = model.create_sequence();
  for (int round = 0; round < 4; ++round) {
    const Future<void> appended = sequence.append(rest);
    // Each of these takes a step, in which the prompt advances too.
    for (int step = 0; step < round; ++step) beside.append({1}).get();
    appended.cancel();
    appended.wait();
    EXPECT_TRUE(holds_tokens(sequence, appended.status().ok() ? start + rest : start));
    sequence.rewind(start.size());
  }
}

TEST_F(Stopping, AMissedDeadlineStopsTheWorkAndLosesNoToken) {
  const TokenSequence sequence = prompted({1, 2});
  const Signal gate;
  stream.wait(gate, 1);
  const auto soon = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  const Future<void> appended = sequence.append({3}, {.deadline = soon});
  const Generation reply = sequence.generate({.deadline = soon});
  EXPECT_FAILS(appended.get(), timeout, "the prompt missed its deadline");
  EXPECT_FAILS(reply.next().get(), timeout, "the generation missed its deadline");
  gate.signal(1);
  EXPECT_TRUE(holds_tokens(sequence, {1, 2, 3}));
  stream.synchronize();
}

TEST_F(Stopping, ThreadsThatGenerateCancelAndCopyAtOnceKeepTheirSequencesRight) {
  const TokenSequence common = prompted(seeded_tokens(30));
  const auto converse = [&](unsigned seed) {
    std::mt19937 random(seed);
    TokenSequence sequence = common.copy(context.create_stream({.priority = seed == 0 ? -1 : 0}));
    Tokens tokens = seeded_tokens(30);
    for (int turn = 0; turn < (on_cpu() ? 40 : 4); ++turn) {
      const Tokens more = seeded_tokens(random() % 12, random());
      sequence.append(more);
      tokens = tokens + more;
      const Generation reply = sequence.generate(exactly(30));
      for (auto left = random() % 4; left > 0; --left)
        tokens.push_back(reply.next().get().value_or(-1));
      reply.cancel();
      if (turn % 3 == 0) sequence = sequence.copy();
      if (tokens.size() < 150) continue;
      tokens.resize(40);
      sequence.rewind(40);
    }
    EXPECT_TRUE(holds_tokens(sequence, tokens));
  };
  std::array<std::jthread, 4> threads;
  for (unsigned seed = 0; seed < threads.size(); ++seed)
    threads[seed] = std::jthread(converse, seed);
}

TEST_F(Stopping, ShuttingTheContextDownEndsAGeneration) {
  const TokenSequence sequence = prompted({1});
  stream.wait(Signal(), 1);
  const Generation reply = sequence.generate();
  context.shutdown(ShutdownMode::cancel).get();
  EXPECT_FAILS(reply.next().get(), cancelled);
}

}  // namespace
}  // namespace headrace::test
