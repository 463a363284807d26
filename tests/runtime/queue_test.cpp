// What goes to a device's queue while that device has not moved.

#include <algorithm>
#include <array>
#include <thread>

#include "support/gate.hpp"
#include "support/manual_device.hpp"
#include "support/outcome.hpp"

namespace headrace::test {
namespace {

constexpr std::size_t mebibyte = 1 << 20;

class Queues : public ::testing::Test {
 protected:
  Queues() { flag.store_value(0); }
  void TearDown() override {
    device->run();
    EXPECT_TRUE(context.shutdown(ShutdownMode::cancel).wait_for(patience));
  }

  /// Whether the work that follows in the stream has reached the device's queue.
  static Future<void> issue_probe(const Stream& stream) {
    const Promise<void> issued;
    stream.enqueue_native([issued](NativeHandle) { issued.set_value(); });
    return issued.future();
  }

  const std::shared_ptr<ManualDevice> device = std::make_shared<ManualDevice>();
  const Context context = device->make_context();
  const Stream writer = context.create_stream();
  const Stream waiter = context.create_stream();
  const Buffer flag = writer.allocate(4);
};

/// Launches of a built kernel go straight to the queue, and retire together.
class DirectLaunches : public Queues {
 protected:
  DirectLaunches() {
    kernel.build(context).get();
    writer.launch(kernel, {});
  }

  const Kernel kernel{"ones", {.opencl = "ones"}};
};

TEST_F(DirectLaunches, KeepForeignMemoryUntilTheyHaveRun) {
  std::array<std::uint8_t, 50> bytes{};
  std::atomic<std::size_t> released = 0;
  for (std::uint8_t& byte : bytes)
    writer.launch(kernel, {}, {out(context.wrap_memory(&byte, 1, [&] { ++released; }))});
  EXPECT_EQ(writer.pending(), bytes.size() + 1);
  EXPECT_EQ(released, 0);
  device->run();
  writer.synchronize();
  EXPECT_EQ(released, bytes.size());
  EXPECT_EQ(std::ranges::count(bytes, 1), bytes.size());
}

TEST_F(DirectLaunches, CanBeWaitedForOnTheDeviceInTheMiddleOfSeveral) {
  const Buffer later = writer.allocate(4 * mebibyte);
  writer.launch(kernel, {}, {out(writer.allocate(4 * mebibyte))});
  const Buffer reused = writer.allocate(4 * mebibyte);
  writer.launch(kernel, {}, {out(later)});
  waiter.launch(kernel, {}, {in(reused)});
  EXPECT_TRUE(issue_probe(waiter).ready());
  EXPECT_EQ(device->marker_waits, 1);
}

TEST_F(DirectLaunches, EndAWaitThatComesAfterThemForAValueThatTheyWrite) {
  const Buffer word = writer.allocate(4);
  writer.launch(kernel, {}, {in(word)});
  writer.launch(kernel, {}, {out(word)});
  *static_cast<std::uint32_t*>(word.native_handle()) = 0;
  waiter.wait_value(word, 0x01010101, WaitCondition::equal);
  EXPECT_FALSE(waiter.finished());
  device->run();
  EXPECT_TRUE(waiter.synchronize_for(patience));
}

TEST_F(DirectLaunches, FailTheStreamIfRefusedAndNeverPassHeldWork) {
  const Buffer data = writer.allocate(1);
  device->run();
  writer.fill(data, std::uint8_t{0});
  device->refuses_launches = true;
  writer.launch(kernel, {}, {out(data)});
  device->refuses_launches = false;
  writer.launch(kernel, {}, {out(data)});
  EXPECT_FAILS(writer.synchronize(), invalid_argument, "refused");
  writer.clear_error();
  const Signal gate;
  writer.wait(gate, 1);
  writer.launch(kernel, {}, {out(data)});
  EXPECT_EQ(waiter.download<std::uint8_t>(data).get()[0], 0);
  gate.signal(1);
  EXPECT_EQ(writer.download<std::uint8_t>(data).get()[0], 1);
}

TEST_F(DirectLaunches, OfSeveralThreadsAreAllSeenToEndByWhoeverWaits) {
  constexpr int rounds = 300, launches = 5;
  device->run();
  const auto work = [&] {
    for (int round = 0; round < rounds; ++round) {
      const Buffer data = writer.allocate(128);
      for (int count = 0; count < launches; ++count) writer.launch(kernel, {}, {out(data)});
      ASSERT_TRUE(round % 2 == 0 ? writer.synchronize_for(patience)
                                 : writer.record().future().wait_for(patience));
      ASSERT_EQ(*static_cast<std::uint8_t*>(data.native_handle()), 1);
    }
  };
  std::array threads{std::thread(work), std::thread(work), std::thread(work)};
  for (std::thread& thread : threads) thread.join();
  writer.synchronize();
  EXPECT_EQ(writer.pending(), 0);
  EXPECT_EQ(context.counters().launches, threads.size() * rounds * launches + 1);
}

TEST_F(Queues, AWaitForAValueThatIsAlreadyIssuedGoesToTheDevice) {
  const Buffer data = writer.allocate(4);
  waiter.fill(waiter.allocate(4), 0);
  writer.fill(data, 7);
  writer.write_value(flag, 2);
  waiter.wait_value(flag, 1);
  const auto seen = waiter.download<int>(data);
  EXPECT_TRUE(issue_probe(waiter).ready());
  EXPECT_EQ(device->marker_waits, 1);
  device->run();
  EXPECT_EQ(seen.get(), std::vector{7});
}

TEST_F(Queues, AParkedWaitGoesToTheDeviceOnceAWriteThatMeetsItIsIssued) {
  waiter.wait_value(flag, 2);
  const Future<void> issued = issue_probe(waiter);
  writer.write_value(flag, 1);
  EXPECT_FALSE(issued.ready());
  writer.write_value(flag, 2);
  EXPECT_TRUE(issued.ready());
  EXPECT_EQ(device->marker_waits, 1);
}

TEST_F(Queues, AnIssuedValueThatWasOverwrittenBeforeTheWaitDoesNotEndIt) {
  writer.write_value(flag, 1);
  writer.fill(flag, 0);
  waiter.wait(writer.record());
  waiter.wait_value(flag, 1);
  const Future<void> issued = issue_probe(waiter);
  device->run();
  writer.synchronize();
  EXPECT_FALSE(issued.ready());
  flag.store_value(1);
  EXPECT_TRUE(issued.wait_for(patience));
}

TEST_F(Queues, AStreamReusesABlockBehindIssuedWorkAtOnce) {
  Buffer arena = writer.allocate(4 * mebibyte);
  const NativeHandle address = arena.native_handle();
  writer.fill(arena, 1);
  const Signal later;
  writer.wait(later, 1);
  arena = {};
  arena = writer.allocate(4 * mebibyte);
  EXPECT_EQ(arena.native_handle(), address);

  // Another stream follows the old fill on the device, and not the wait behind it.
  waiter.fill(arena, 2);
  EXPECT_TRUE(issue_probe(waiter).ready());
  EXPECT_EQ(device->marker_waits, 1);
}

TEST_F(Queues, UnderALimitSmallBuffersDoNotPinALargeSegment) {
  const Stream stream = device->make_context({.memory_limit = 64 * mebibyte}).create_stream();
  stream.allocate(48 * mebibyte);
  const Buffer small = stream.allocate(4096);
  const Buffer medium = stream.allocate(8 * mebibyte);
  EXPECT_EQ(stream.allocate(52 * mebibyte).size(), 52 * mebibyte);
}

TEST_F(Queues, AnAllocationWaitsForRunningWorkOnlyAsLongAsItMay) {
  const Context limited = device->make_context(
      {.memory_limit = 8 * mebibyte, .allocation_wait = std::chrono::milliseconds(1)});
  const Stream busy = limited.create_stream(), other = limited.create_stream();
  busy.fill(busy.allocate(6 * mebibyte), 1);
  EXPECT_FAILS(other.allocate(4 * mebibyte), out_of_memory, "6291456 held for queued work");
  EXPECT_FALSE(limited.synchronize_for(std::chrono::milliseconds(1)));
  device->run();
  EXPECT_TRUE(limited.synchronize_for(patience));
  EXPECT_EQ(other.allocate(4 * mebibyte).size(), 4 * mebibyte);
}

// The owner of an adopted queue may destroy it then.
TEST_F(Queues, AreLeftAloneOnceTheirWorkIsSeenToHaveFinished) {
  const auto second = std::make_shared<ManualDevice>();
  const Stream bystander = second->make_context().create_stream();
  device->run();
  second->run();
  for (int round = 0; round < 20; ++round) {
    writer.fill(flag, round);
    writer.synchronize();
    const int records = device->records;
    // Nobody waits for this work, so its buffer goes only when the watcher has been round.
    int word = 0;
    const Promise<void> swept;
    bystander.fill(
        bystander.context().wrap_memory(&word, sizeof word, [swept] { swept.set_value(); }), 1);
    ASSERT_TRUE(swept.future().wait_for(patience));
    ASSERT_EQ(device->records, records) << "round " << round;
  }
}

TEST_F(Queues, ALostDeviceFailsEverythingPendingOnItAndNothingElse) {
  const Stream elsewhere = device->make_context().create_stream();
  const Stream host = Context("cpu").create_stream();
  elsewhere.wait(Signal(), 1);
  waiter.wait_value(flag, 1);
  host.wait(waiter.record());
  device->lose();
  writer.fill(writer.allocate(4), 1);
  for (const Stream& stream : {writer, waiter, elsewhere, host}) {
    EXPECT_FAILS(stream.synchronize_for(patience), device_lost, "faulted");
  }
  host.clear_error();
  host.enqueue([] {});
  host.synchronize();
}

}  // namespace
}  // namespace headrace::test
