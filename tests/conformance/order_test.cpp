// Order within and between streams: host work, events, signals and the default streams.

#include <atomic>
#include <memory>
#include <optional>
#include <thread>

#include "conformance/conformance.hpp"

namespace headrace::test {
namespace {

TEST_P(Conformance, ContextDescribesItsDeviceAndStreams) {
  EXPECT_EQ(context.device(), GetParam().id);
  EXPECT_FALSE(context.properties().name.empty());
  EXPECT_GT(context.properties().compute_units, 0);
  EXPECT_GT(context.properties().total_memory.value(), context.free_memory().value_or(0));
  EXPECT_EQ(context.free_memory().has_value(), context.properties().kind != DeviceKind::opencl);
  EXPECT_EQ(context.native_handle() == nullptr, context.properties().kind == DeviceKind::cpu);
  EXPECT_EQ(stream.native_handle() == nullptr, context.properties().kind == DeviceKind::cpu);
  EXPECT_EQ(stream.context(), context);
  EXPECT_EQ(stream.name(), "main");
  EXPECT_TRUE(stream.non_blocking());
  EXPECT_FALSE(context.create_stream().non_blocking());
  EXPECT_EQ(context.streams(), std::vector{stream});
}

TEST_P(Conformance, PrioritiesAreClampedToTheRange) {
  const PriorityRange range = context.priority_range();
  EXPECT_EQ(stream.priority(), 0);
  EXPECT_EQ(context.create_stream({.priority = -1000}).priority(), range.most_urgent);
  EXPECT_EQ(context.create_stream({.priority = 1000}).priority(), range.least_urgent);
}

TEST_P(Conformance, DeviceWorkAndHostWorkRunInOrder) {
  const Buffer words = context.memory_pool().allocate_pinned(4000);
  stream.fill(words, std::uint32_t{1});
  std::uint32_t expected = 1;
  for (std::uint32_t round = 0; round < 50; ++round) {
    multiply_add(stream, words, 3, round);
    stream.enqueue([words] { words.host_span<std::uint32_t>().back() *= 5; });
    expected = (expected * 3 + round) * 5;
  }
  EXPECT_EQ(stream.download<std::uint32_t>(words).get().back(), expected);
}

TEST_P(Conformance, SubmittingNeverWaitsHoweverMuchIsHeld) {
  const Buffer word = make_words({0});
  const Signal release = hold(stream);
  for (int launch = 0; launch < 5000; ++launch) multiply_add(stream, word, 1, 1);
  EXPECT_EQ(stream.pending(), 5001);
  EXPECT_FALSE(stream.finished());
  release.signal(1);
  stream.synchronize();
  EXPECT_TRUE(stream.finished());
  EXPECT_EQ(words_of(word), Words{5000});
}

TEST_P(Conformance, ManyThreadsMaySubmitToOneStream) {
  const Buffer word = make_words({0});
  int host_count = 0;
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int round = 0; round < 300; ++round) {
          multiply_add(stream, word, 1, 1);
          if (round % 3 == 0) stream.enqueue([&] { ++host_count; });
          if (round % 50 == 0) stream.synchronize();
        }
      });
    }
  }
  stream.synchronize();
  EXPECT_EQ(host_count, 400);
  EXPECT_EQ(words_of(word), Words{1200});
}

TEST_P(Conformance, AFullStreamRefusesWorkAndTellsWhenThereIsRoom) {
  const Stream bounded = context.create_stream({.name = "bounded", .max_pending = 2});
  EXPECT_TRUE(bounded.when_room().ready());
  const Signal release = hold(bounded);
  bounded.enqueue(journal.noting(1));
  EXPECT_FAILS(bounded.enqueue(journal.noting(99)), unavailable, "bounded", "2");
  const Future<void> room = bounded.when_room();
  EXPECT_FALSE(room.ready());
  release.signal(1);
  room.get();
  bounded.enqueue(journal.noting(2));
  bounded.synchronize();
  EXPECT_EQ(journal.entries(), (Entries{1, 2}));
}

TEST_P(Conformance, WorkCompletesAfterEveryHandleIsGone) {
  const Signal release;
  Future<Words> result;
  {
    const Stream dropped = make_context().create_stream();
    const Buffer words = dropped.allocate(8);
    dropped.wait(release, 1);
    dropped.fill(words, std::uint32_t{7});
    result = dropped.download<std::uint32_t>(words);
  }
  release.signal(1);
  EXPECT_EQ(result.get(), (Words{7, 7}));
}

TEST_P(Conformance, AWaitForAnEventHoldsLaterWork) {
  const Buffer words = make_words(Words(100'000, 1));
  const Stream consumer = make_stream();
  const Signal release = hold(stream);
  multiply_add(stream, words, 2, 0);
  const Event doubled = stream.record();
  consumer.wait(doubled);
  multiply_add(consumer, words, 1, 3);
  EXPECT_TRUE(is_held(consumer));
  EXPECT_FALSE(doubled.finished());
  EXPECT_FALSE(doubled.synchronize_for(std::chrono::milliseconds(1)));
  EXPECT_TRUE(doubled.status().ok());
  const Future<void> future = doubled.future();
  release.signal(1);
  future.get();
  EXPECT_TRUE(doubled.finished());
  EXPECT_EQ(consumer.download<std::uint32_t>(words).get(), Words(100'000, 5));
}

TEST_P(Conformance, EventsTimeTheWorkBetweenThem) {
  const Buffer large = stream.allocate(16 << 20);
  const Event start = stream.record();
  stream.fill(large, std::uint8_t{1});
  const Event end = stream.record();
  const Signal release = hold(stream);
  const Event pending = stream.record();
  const Event untimed = stream.record({.timing = false});
  end.synchronize();
  EXPECT_GT(end.elapsed_since(start).count(), 0);
  EXPECT_FAILS(pending.elapsed_since(start), unavailable, "not finished");
  release.signal(1);
  stream.synchronize();
  EXPECT_GE(pending.elapsed_since(start), end.elapsed_since(start));
  EXPECT_FAILS(untimed.elapsed_since(start), invalid_argument, "without timing");
  EXPECT_FAILS(stream.wait(Event()), invalid_argument, "null");
}

TEST_P(Conformance, ASignalOnlyRisesAndReleasesWaitsUpToItsValue) {
  const Signal signal;
  const Stream later = make_stream();
  stream.wait(signal, 5);
  later.wait(signal, 6);
  const Future<void> seventh = signal.future(7);
  signal.signal(5);
  signal.signal(2);
  stream.synchronize();
  EXPECT_EQ(signal.value(), 5);
  EXPECT_TRUE(is_held(later));
  EXPECT_FALSE(signal.wait_for(6, std::chrono::milliseconds(1)));
  EXPECT_FALSE(seventh.ready());
  stream.signal(signal, std::uint64_t{1} << 40);
  signal.wait(6);
  seventh.get();
  later.synchronize();
}

TEST_P(Conformance, ACallbackRunsOnceBetweenItsNeighboursAndMayCallHeadrace) {
  const Buffer word = make_words({0});
  stream.fill(word, std::uint32_t{4});
  stream.callback([&, owned = std::make_unique<int>(1)](const Status& status) {
    journal.note(status.ok() ? *owned : -1);
    journal.note(static_cast<int>(words_of(word).at(0)));
  });
  stream.fill(word, std::uint32_t{9});
  stream.enqueue(journal.noting(5));
  stream.synchronize();
  EXPECT_EQ(journal.entries(), (Entries{1, 4, 5}));
}

TEST_P(Conformance, WaitingForItsOwnStreamFromHostWorkIsADeadlock) {
  const Buffer word = make_words({0});
  const Event earlier = stream.record();
  stream.callback([&](const Status&) {
    earlier.synchronize();
    EXPECT_FAILS(stream.synchronize(), deadlock, "main");
    EXPECT_FAILS(context.synchronize(), deadlock, "main");
    EXPECT_FAILS(stream.record().synchronize(), deadlock, "main");
    EXPECT_FAILS(stream.download<int>(word).get(), deadlock, "main");
    journal.note(1);
  });
  stream.synchronize();
  EXPECT_EQ(journal.entries(), Entries{1});
}

TEST_P(Conformance, EightBlockedCallbacksDoNotStopANinthStream) {
  const Gate gate;
  for (int index = 0; index < 8; ++index) {
    make_stream().callback([gate](const Status&) { gate.pass(); });
  }
  gate.await_arrivals(8);
  const Buffer words = make_words(Words(50'000, 1));
  multiply_add(stream, words, 2, 0);
  stream.enqueue(journal.noting(9));
  stream.synchronize();
  EXPECT_EQ(journal.entries(), Entries{9});
  gate.open();
  context.synchronize();
}

TEST_P(Conformance, TheLegacyStreamIsOrderedAgainstBlockingStreamsOnly) {
  const Buffer word = make_words({1});
  const Stream before = context.create_stream();
  const Stream after = context.create_stream();
  const Signal release = hold(before);
  multiply_add(before, word, 2, 0);
  multiply_add(context.legacy_stream(), word, 1, 5);
  multiply_add(after, word, 3, 0);
  stream.enqueue(journal.noting(1));
  stream.synchronize();
  EXPECT_TRUE(is_held(context.legacy_stream()));
  EXPECT_TRUE(is_held(after));
  release.signal(1);
  EXPECT_EQ(after.download<std::uint32_t>(word).get(), Words{21});

  const Signal never = hold(stream);
  context.legacy_stream().enqueue(journal.noting(2));
  context.legacy_stream().synchronize();
  EXPECT_EQ(journal.entries(), (Entries{1, 2}));
}

TEST_P(Conformance, EachThreadHasItsOwnBlockingStream) {
  const Stream mine = context.per_thread_stream();
  EXPECT_EQ(mine, context.per_thread_stream());
  EXPECT_NE(mine, make_context().per_thread_stream());
  const Signal release = hold(mine);
  std::jthread([&] {
    EXPECT_NE(context.per_thread_stream(), mine);
    context.per_thread_stream().enqueue(journal.noting(1));
    context.per_thread_stream().synchronize();
  }).join();
  context.legacy_stream().enqueue(journal.noting(2));
  EXPECT_TRUE(is_held(context.legacy_stream()));
  release.signal(1);
  context.synchronize();
  EXPECT_EQ(journal.entries(), (Entries{1, 2}));
}

TEST_P(Conformance, AnOptionChoosesTheDefaultStream) {
  EXPECT_EQ(context.default_stream(), context.legacy_stream());
  const Context other = make_context({.default_stream = DefaultStream::per_thread});
  EXPECT_EQ(other.default_stream(), other.per_thread_stream());
}

TEST_P(Conformance, NativeWorkGetsTheStreamsHandleInOrder) {
  const Signal release = hold(stream);
  std::optional<NativeHandle> seen;
  stream.enqueue_native([&](NativeHandle handle) {
    seen = handle;
    journal.note(2);
  });
  journal.note(1);
  release.signal(1);
  stream.synchronize();
  EXPECT_EQ(seen, stream.native_handle());
  EXPECT_EQ(journal.entries(), (Entries{1, 2}));
}

}  // namespace
}  // namespace headrace::test
