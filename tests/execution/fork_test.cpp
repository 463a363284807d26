// Windows has no fork.

#ifndef _WIN32

#include <gmock/gmock.h>

#include "base/locks.hpp"
#include "execution/group/serial_queue.hpp"
#include "headrace/execution_context.hpp"
#include "support/forked_child.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"

namespace headrace::test {
namespace {

class Fork : public ::testing::Test {
 protected:
  void SetUp() override {
#ifdef HEADRACE_SANITIZED
    GTEST_SKIP() << "sanitizers do not support threads after a fork";
#endif
  }
  void TearDown() override {
    gate.open();
    context.synchronize();
  }

  /// Uses the workers and the host threads, and ends with a download.
  static void expect_working(const Stream& stream) {
    const Buffer buffer = stream.allocate(1 << 20);
    stream.fill(buffer, 7);
    stream.enqueue([] {});
    EXPECT_EQ(stream.download<int>(buffer).then([](const auto& all) { return all.back(); }).get(),
              7);
  }

  /// Keeps the context's one worker in a kernel of this stream.
  void occupy(const Stream& stream, const Buffer& buffer) const {
    stream.launch(Kernel("occupy", {.cpu = [held = gate](auto&) { held.pass(); }}), {},
                  {in_out(buffer)});
    gate.await_arrivals();
  }

  /// Forks while another thread is half way through a change under this lock.
  template <class Lock>
  static void expect_whole_in_child() {
    Lock lock;
    int first = 0, second = 0;
    const Gate half_way;
    const std::jthread changer([&] {
      const std::lock_guard guard(lock);
      first = 1;
      half_way.open();
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      second = 1;
    });
    half_way.pass();
    EXPECT_TRUE(passes_in_child([&] {
      const std::lock_guard guard(lock);
      EXPECT_EQ(first, second);
    }));
  }

  const Gate gate;
  const Context context{"cpu", {.memory_limit = 4 << 20, .threads = 1}};
};

TEST_F(Fork, TheCpuWorksInTheChild) {
  const Stream stream = context.create_stream();
  for (int round = 0; round < 10; ++round) {
    expect_working(stream);
    ASSERT_TRUE(passes_in_child([&] {
      expect_working(stream);
      expect_working(Context("cpu").default_stream());
    }));
  }
}

TEST_F(Fork, TheChildFindsEveryKindOfLockFreeAndItsDataWhole) {
  expect_whole_in_child<Mutex>();
  expect_whole_in_child<RecursiveMutex>();
  expect_whole_in_child<SpinLock>();
}

TEST_F(Fork, ALockThatIsNeverLetGoStopsNeitherTheForkNorTheChild) {
  RecursiveMutex mutex;
  const std::jthread holder([&] {
    const std::lock_guard guard(mutex);
    gate.pass();
  });
  gate.await_arrivals();
  EXPECT_TRUE(passes_in_child([&] { const std::lock_guard guard(mutex); }));
  gate.open();
}

TEST_F(Fork, TheChildCanCompleteAFutureThatTheParentWaitsFor) {
  const Promise<int> promise;
  const std::jthread waiter([future = promise.future(), arrived = gate] {
    arrived.open();
    future.wait();
  });
  gate.pass();
  EXPECT_TRUE(passes_in_child([&] {
    promise.set_value(1);
    EXPECT_EQ(promise.future().get(), 1);
  }));
  promise.set_value(2);
}

TEST_F(Fork, AGroupsQueueDoesNotWaitForTheParentsThread) {
  const detail::SerialQueue queue(0);
  queue.post(gate);
  gate.await_arrivals();
  EXPECT_TRUE(passes_in_child([&] {
    const Promise<void> done;
    queue.post([done] { done.set_value(); });
    done.future().get();
  }));
}

TEST_F(Fork, TheChildDoesNotCountTheParentsBusyWorkers) {
  const Stream busy = context.create_stream({.non_blocking = true});
  occupy(busy, busy.allocate(4));
  EXPECT_TRUE(passes_in_child([&] { expect_working(context.create_stream()); }));
}

TEST_F(Fork, NothingInTheChildWaitsForTheParentsWork) {
  const Stream busy = context.create_stream({.name = "busy"});
  occupy(busy, busy.allocate(4 << 20));
  const Event pending = busy.record();
  EXPECT_TRUE(passes_in_child([&] {
    expect_working(context.legacy_stream());
    context.synchronize();
    EXPECT_FAILS(busy.enqueue([] {}), unavailable, "busy", "fork");
    EXPECT_FAILS(busy.synchronize(), unavailable, "fork");
    const Stream waiter = context.create_stream();
    waiter.wait(pending);
    EXPECT_FAILS(waiter.synchronize(), unavailable, "fork");
    context.shutdown().get();
  }));
}

TEST_F(Fork, TheChildGetsNewDefaultStreamsInPlaceOfBusyOnes) {
  occupy(context.legacy_stream(), context.legacy_stream().allocate(4));
  context.per_thread_stream().enqueue([] {});
  EXPECT_TRUE(passes_in_child([&] {
    expect_working(context.create_stream());
    expect_working(context.per_thread_stream());
    expect_working(context.legacy_stream());
  }));
}

TEST_F(Fork, AnExecutionContextWorksInTheChildOnlyIfItWasIdle) {
  const ExecutionContext idle(context);
  const ExecutionContext busy(context, {.concurrency = 1});
  const auto one = [](OperationInfo&) { return 1; };
  idle.execute("a", one).get();
  busy.execute("a", [held = gate](OperationInfo&) { held.pass(); });
  gate.await_arrivals();
  EXPECT_TRUE(passes_in_child([&] {
    EXPECT_EQ(idle.execute("b", one).get(), 1);
    EXPECT_FAILS(busy.execute("b", one), unavailable, "fork");
  }));
  gate.open();
}

}  // namespace
}  // namespace headrace::test

#endif
