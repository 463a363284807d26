// write_value and wait_value, failure and shutdown.

#include <atomic>
#include <stdexcept>

#include "conformance/conformance.hpp"

namespace headrace::test {
namespace {

template <class T>
struct ConditionCase {
  WaitCondition condition;
  T value;
  T holds_back;
  T releases;
};

template <class T>
std::vector<ConditionCase<T>> condition_cases() {
  constexpr T top = T{1} << (8 * sizeof(T) - 1);
  constexpr T all = ~T{0};
  return {{WaitCondition::greater_equal, 5, 4, 5},
          {WaitCondition::greater_equal, 5, all, 6},
          {WaitCondition::greater_equal, all - 1, all - 2, 3},  // Across the wrap-around.
          {WaitCondition::greater_equal, top + 1, top, 0},
          {WaitCondition::equal, top + 7, 7, top + 7},
          {WaitCondition::bit_and, top + 2, top - 3, top},
          {WaitCondition::bit_nor, all - top, top, 1}};
}

TEST_P(Conformance, EachConditionHoldsBackAndReleasesAtBothWidths) {
  const Stream writer = make_stream();
  const Buffer flag = writer.allocate(8);
  const auto check = [&](const auto& cases) {
    for (const auto& [condition, value, holds_back, releases] : cases) {
      SCOPED_TRACE(std::to_string(value) + " in " + std::to_string(sizeof(value)) + " bytes");
      writer.write_value(flag, holds_back);
      writer.synchronize();
      stream.wait_value(flag, value, condition);
      EXPECT_TRUE(is_held(stream));
      writer.write_value(flag, releases, {.no_barrier = true});
      ASSERT_TRUE(stream.synchronize_for(patience));
      stream.wait_value(flag, value, condition, {.flush_remote_writes = true});
      ASSERT_TRUE(stream.synchronize_for(patience));
    }
  };
  check(condition_cases<std::uint32_t>());
  check(condition_cases<std::uint64_t>());
}

TEST_P(Conformance, WritesBeforeAValueAreVisibleAfterItsWait) {
  const Buffer data = make_words(Words(200'000, 0));
  const Buffer flags = make_words({0, 0});
  const Buffer produced = flags.slice(0, 4);
  const Buffer consumed = flags.slice(4, 4);
  const Stream producer = make_stream();
  std::vector<Future<Words>> seen;
  for (std::uint32_t round = 1; round <= 20; ++round) {
    stream.wait_value(produced, round);
    seen.push_back(stream.download<std::uint32_t>(data));
    stream.write_value(consumed, round);
  }
  for (std::uint32_t round = 1; round <= 20; ++round) {
    producer.wait_value(consumed, round - 1);
    multiply_add(producer, data, 1, 1);
    producer.write_value(produced, round);
  }
  for (std::uint32_t round = 1; round <= 20; ++round) {
    EXPECT_TRUE(seen[round - 1].get() == Words(200'000, round)) << "round " << round;
  }
}

TEST_P(Conformance, EveryKindOfDeclaredWriteReleasesAParkedWait) {
  const Buffer words = make_words({0, 0, 0});
  const Buffer flag = words.slice(4, 4);
  const Buffer threes = make_words({3, 3, 3});
  const Stream writer = make_stream();
  const std::vector<std::function<void()>> writes = {
      [&] { writer.fill(words, std::uint32_t{1}); }, [&] { writer.upload(words, Words{0, 2}); },
      [&] { writer.copy(words, threes); }, [&] { multiply_add(writer, words, 1, 1); },
      [&] { flag.store_value(std::uint32_t{5}); }};
  std::uint32_t value = 0;
  for (const auto& write : writes) {
    stream.wait_value(flag, ++value, WaitCondition::equal);
    EXPECT_TRUE(is_held(stream));
    write();
    ASSERT_TRUE(stream.synchronize_for(patience)) << "write " << value;
    EXPECT_EQ(flag.load_value<std::uint32_t>(), value);
    writer.synchronize();
  }
}

TEST_P(Conformance, HostWorkThatDeclaresAWriteReleasesAParkedWait) {
  const Buffer flag = context.memory_pool().allocate_pinned(4);
  flag.store_value(0);
  stream.wait_value(flag, 1);
  EXPECT_TRUE(is_held(stream));
  make_stream().enqueue([word = flag.host_span<int>()] { std::atomic_ref<int>{word[0]}.store(1); },
                        {.writes = {flag}});
  EXPECT_TRUE(stream.synchronize_for(patience));
}

TEST_P(Conformance, AWaitOnForeignMemoryNoticesAnUndeclaredWrite) {
  const auto word = std::make_shared<std::atomic<std::uint32_t>>(0);
  stream.wait_value(default_context().wrap_memory(word.get(), 4, [word] {}), 1);
  EXPECT_TRUE(is_held(stream));
  *word = 1;
  EXPECT_TRUE(stream.synchronize_for(patience));
}

TEST_P(Conformance, AValueMustBeAWholeAlignedWord) {
  const Buffer buffer = stream.allocate(16);
  EXPECT_FAILS(stream.write_value(buffer.slice(2, 4), 1), invalid_argument, "aligned to 4");
  EXPECT_FAILS(stream.wait_value(buffer.slice(4, 8), 1LL), invalid_argument, "aligned to 8");
  EXPECT_FAILS(stream.wait_value(buffer.slice(0, 4), 1LL), invalid_argument, "needs 8 bytes");
  EXPECT_FAILS(buffer.slice(1, 4).store_value(1), invalid_argument, "aligned");
  EXPECT_FAILS(stream.write_value(Buffer(), 1), invalid_argument, "null");
  EXPECT_EQ(stream.pending(), 0);
}

TEST_P(Conformance, AFailedStreamKeepsItsFirstErrorAndSkipsWorkUntilCleared) {
  const Buffer word = make_words({1});
  stream.enqueue([] { throw std::out_of_range("first"); });
  stream.enqueue(journal.noting(99));
  stream.callback([](const Status&) { throw std::logic_error("second"); });
  multiply_add(stream, word, 2, 0);
  stream.wait(Signal(), 1);
  const auto skipped = stream.download<int>(word);
  stream.callback([&](const Status& status) { journal.note(status.message() == "first"); });
  EXPECT_THROW(stream.synchronize(), std::out_of_range);
  EXPECT_THROW(stream.synchronize(), std::out_of_range);
  EXPECT_THROW(skipped.get(), std::out_of_range);
  EXPECT_THROW(context.synchronize(), std::out_of_range);
  EXPECT_EQ(words_of(word), Words{1});

  stream.clear_error();
  EXPECT_TRUE(stream.status().ok());
  stream.enqueue(journal.noting(2));
  stream.synchronize();
  EXPECT_EQ(journal.entries(), (Entries{1, 2}));
}

TEST_P(Conformance, AnEventCarriesTheErrorToItsWaiters) {
  const Stream waiter = make_stream();
  const Signal release = hold(stream);
  const Event before = stream.record();
  break_stream(stream);
  const Event after = stream.record();
  waiter.wait(after);
  waiter.enqueue(journal.noting(99));
  release.signal(1);
  EXPECT_FAILS(waiter.synchronize(), io_error, "broken");
  EXPECT_FAILS(after.synchronize(), io_error, "broken");
  EXPECT_FAILS(after.future().get(), io_error, "broken");
  EXPECT_TRUE(before.status().ok());
  EXPECT_EQ(journal.entries(), Entries{});
}

TEST_P(Conformance, ASkippedSignalAdvancesAndFailsOnlyTheWaitsForItsValues) {
  const Signal signal;
  const Stream waiter = make_stream();
  waiter.wait(signal, 2);
  stream.signal(signal, 1);
  break_stream(stream);
  stream.signal(signal, 3);
  EXPECT_FAILS(waiter.synchronize(), io_error, "broken");
  EXPECT_EQ(signal.value(), 3);
  signal.signal(4);
  signal.wait(1);
  signal.wait(4);
  EXPECT_FAILS(signal.wait(3), io_error);
  EXPECT_FAILS(signal.future(2).get(), io_error);
}

TEST_P(Conformance, ASkippedWriteFailsTheWaitsOnThoseBytes) {
  const Buffer flags = make_words({0, 0});
  const Buffer flag = flags.slice(0, 4);
  const Stream parked = make_stream();
  const Stream not_there_yet = make_stream();
  const Stream neighbour = make_stream();
  parked.wait_value(flag, 1);
  const Signal release = hold(not_there_yet);
  not_there_yet.wait_value(flag, 1);
  neighbour.wait_value(flags.slice(4, 4), 1);
  break_stream(stream);
  stream.write_value(flag, 1);
  EXPECT_FAILS(parked.synchronize(), io_error, "broken");
  EXPECT_FAILS(stream.synchronize(), io_error);

  const Stream late = make_stream();
  late.wait_value(flag, 1);
  EXPECT_FAILS(late.synchronize(), io_error, "broken");

  stream.clear_error();
  release.signal(1);
  EXPECT_FAILS(not_there_yet.synchronize(), io_error, "broken");
  const Stream afresh = make_stream();
  afresh.wait_value(flag, 1);
  EXPECT_TRUE(is_held(afresh));
  EXPECT_TRUE(is_held(neighbour));
  stream.fill(flags, 1);
  afresh.synchronize();
  neighbour.synchronize();
}

TEST_P(Conformance, ImplicitOrderCarriesNoError) {
  const Stream blocking = context.create_stream();
  const Signal release = hold(blocking);
  break_stream(blocking);
  context.legacy_stream().enqueue(journal.noting(1));
  release.signal(1);
  context.legacy_stream().synchronize();
  EXPECT_EQ(journal.entries(), Entries{1});
}

TEST_P(Conformance, DrainingFinishesQueuedWorkAndRefusesMore) {
  const Signal release = hold(stream);
  stream.enqueue(journal.noting(1));
  const Future<void> drained = context.shutdown();
  EXPECT_FAILS(stream.enqueue(journal.noting(99)), unavailable, "shut down");
  EXPECT_FAILS(context.create_stream(), unavailable, "shut down");
  EXPECT_FALSE(drained.ready());
  release.signal(1);
  drained.get();
  EXPECT_EQ(journal.entries(), Entries{1});
}

TEST_P(Conformance, CancellingEndsEveryKindOfWait) {
  const Signal signal;
  const Stream on_value = make_stream();
  const Stream on_event = make_stream();
  const Stream blocking = context.create_stream();
  on_value.wait_value(make_words({0}), 1);
  on_value.enqueue(journal.noting(99));
  on_value.signal(signal, 1);
  on_event.wait(on_value.record());
  hold(blocking);
  context.legacy_stream().callback(
      [&](const Status& status) { journal.note(status.code() == ErrorCode::cancelled); });
  context.shutdown(ShutdownMode::cancel).get();
  EXPECT_FAILS(on_value.synchronize(), cancelled, "shut down");
  EXPECT_FAILS(on_event.synchronize(), cancelled);
  EXPECT_FAILS(signal.wait(1), cancelled);
  EXPECT_EQ(journal.entries(), Entries{1});
}

}  // namespace
}  // namespace headrace::test
