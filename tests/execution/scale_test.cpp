// What must hold at scale, and across exit and fork.

#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>

#include "headrace/execution_context.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"

namespace headrace::testing {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool sanitized = true;
#else
constexpr bool sanitized = false;
#endif
constexpr int million = sanitized ? 20'000 : 1'000'000;

std::ptrdiff_t thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST(Scale, TenThousandParkedStreamsUseNoThreadAndNoCpu) {
  const Context context("cpu");
  const Stream writer = context.create_stream();
  const Buffer flags = writer.allocate(40'000);
  writer.fill(flags, 0);
  writer.enqueue([] {});
  writer.synchronize();
  const std::ptrdiff_t threads = thread_count();
  for (int index = 0; index < 10'000; ++index) {
    context.create_stream().wait_value(flags.slice(4 * index, 4), 1);
  }
  EXPECT_LE(thread_count(), threads + 2);
  const std::clock_t before = std::clock();
  EXPECT_FALSE(Signal().wait_for(1, std::chrono::milliseconds(500)));
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 2 / 100) << "over 1% of a core";
  EXPECT_EQ(context.streams().size(), 10'001);
  writer.fill(flags, 1);
  EXPECT_TRUE(context.synchronize_for(patience));
}

TEST(Scale, AMillionWaitsBetweenStreamsKeepTheStackFlat) {
  const Context context("cpu");
  const Signal start;
  std::vector<Stream> ring;
  ring.reserve(10'000);
  for (int index = 0; index < 10'000; ++index) ring.push_back(context.create_stream());
  for (int link = 0; link < million; ++link) {
    ring[link % ring.size()].wait(start, link + 1);
    ring[link % ring.size()].signal(start, link + 2);
  }
  start.signal(1);
  start.wait(million + 1);
}

// Quadratic time would run into the test's time limit.
Future<void> run_chain(const ExecutionContext& execution, bool fails) {
  Future<void> last;
  for (int link = 1; link < million; ++link) {
    execution.add_dependency(std::to_string(link), std::to_string(link - 1));
    last = execution.execute(std::to_string(link), [](OperationInfo&) {});
  }
  execution.execute("0", [fails](OperationInfo&) {
    if (fails) throw std::runtime_error("the root");
  });
  return last;
}

TEST(Scale, AChainOfAMillionOperationsRuns) {
  const ExecutionContext execution(Context("cpu"));
  run_chain(execution, false).get();
  EXPECT_EQ(execution.statistics().succeeded, million);
}

TEST(Scale, AChainOfAMillionOperationsFails) {
  const ExecutionContext execution(Context("cpu"));
  EXPECT_FAILS(run_chain(execution, true).get(), dependency_failed, "the root");
  EXPECT_EQ(execution.statistics().failed, million);
}

TEST(Scale, MemoryIsFlatOverTenMillionOperations) {
  if (sanitized) GTEST_SKIP() << "a sanitizer replaces the allocator that is measured";
  const Context context("cpu");
  const Stream stream = context.create_stream();
  const ExecutionContext execution(context, {.history = 100});
  const Signal signal;
  std::size_t warm = 0;
  for (int round = 0, serial = 0; round < 10'000; ++round) {
    for (int index = 0; index < 196; ++index) {
      stream.fill(stream.allocate(256), index);
      stream.wait(stream.record());
      stream.signal(signal, ++serial);
      stream.enqueue([] {});
    }
    Future<void> last;
    for (int index = 0; index < 20; ++index) {
      execution.add_dependency(std::to_string(serial + 1), std::to_string(serial));
      if (index == 0) execution.execute(std::to_string(serial), [](OperationInfo&) {});
      last = execution.execute(std::to_string(++serial), [](OperationInfo&) {});
    }
    last.get();
    stream.synchronize();
    if (round == 500) warm = mallinfo2().uordblks;
  }
  EXPECT_LT(mallinfo2().uordblks, warm + (4 << 20));
}

TEST(ProcessDeathTest, ExitDoesNotWaitForParkedStreamsOrBlockedHostWork) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto leave_work = [] {
    static const Stream parked = default_context().create_stream();
    static const Stream blocked = default_context().create_stream();
    const Buffer flag = parked.allocate(4);
    parked.fill(flag, 0);
    parked.wait_value(flag, 1);
    const Gate gate;
    blocked.enqueue([gate] {
      gate.open();
      Signal().wait(1);
    });
    gate.pass();
    std::exit(0);
  };
  EXPECT_EXIT(leave_work(), ::testing::ExitedWithCode(0), "");
}

TEST(Process, TheCpuWorksInAForkedChild) {
  if (sanitized) GTEST_SKIP() << "sanitizers do not support threads after a fork";
  const Stream stream = Context("cpu").create_stream();
  const auto work = [](const Stream& on) {
    const Buffer buffer = on.allocate(1 << 20);
    on.fill(buffer, 7);
    const bool right =
        on.download<int>(buffer).then([](const auto& all) { return all.back(); }).get() == 7;
    on.enqueue([] {});
    return on.synchronize_for(patience) && right;
  };
  for (int round = 0; round < 10; ++round) {
    ASSERT_TRUE(work(stream));
    const pid_t child = fork();
    if (child == 0) {
      alarm(30);
      _exit(work(stream) && work(Context("cpu").default_stream()) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace headrace::testing
