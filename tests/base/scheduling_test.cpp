// Which job a worker takes next, and how many host threads there are.

#include "base/host_pool.hpp"
#include "base/worker_pool.hpp"
#include "headrace/future.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"

namespace headrace::test {
namespace {

/// One phase of tiles that all call one function.
class OnePhase final : public TileJob {
 public:
  OnePhase(std::size_t tiles, std::chrono::nanoseconds expected, std::function<void()> tile)
      : tiles_(tiles), expected_(expected), tile_(std::move(tile)) {}

  std::size_t next_phase() override { return std::exchange(tiles_, 0); }
  void run_tile(std::size_t /*tile*/) override { tile_(); }
  std::chrono::nanoseconds expected_time() const override { return expected_; }

  Future<Status> submit(WorkerPool& pool, const std::shared_ptr<WorkerShare>& share) {
    const Promise<Status> done;
    pool.submit(*this, 0, share, [done](Status status) { done.set_value(std::move(status)); });
    return done.future();
  }

 private:
  std::size_t tiles_;
  std::chrono::nanoseconds expected_;
  std::function<void()> tile_;
};

// The second job comes while the first is in its first tile. Gives the tiles in the order they ran.
std::vector<int> order_of_tiles(std::chrono::nanoseconds first_time,
                                std::chrono::nanoseconds second_time) {
  WorkerPool pool(1);
  const auto share = std::make_shared<WorkerShare>();
  const Gate gate;
  const Journal journal;
  OnePhase first(3, first_time, [&] {
    gate.pass();
    journal.note(1);
  });
  OnePhase second(2, second_time, journal.noting(2));
  const Future<Status> first_done = first.submit(pool, share);
  gate.await_arrivals();
  const Future<Status> second_done = second.submit(pool, share);
  gate.open();
  first_done.get();
  second_done.get();
  return journal.entries();
}

TEST(Workers, LetAMuchShorterJobOfTheSamePriorityOvertake) {
  const std::vector<int> order = order_of_tiles(std::chrono::hours(1), std::chrono::seconds(1));
  EXPECT_EQ(order[1], 2);
}

TEST(Workers, SkipTheRestOfAFailedJobAllAtOnce) {
  WorkerPool pool(2);
  // One by one, these would take longer than the test may.
  for (int round = 0; round < 20; ++round) {
    OnePhase job(4'000'000'000, {}, [] { throw Error(ErrorCode::cancelled, "stop"); });
    const Future<Status> done = job.submit(pool, std::make_shared<WorkerShare>(WorkerShare{2}));
    EXPECT_EQ(done.get().code(), ErrorCode::cancelled);
  }
}

// How many threads of a new pool run these tasks.
std::size_t threads_for(int tasks, const std::function<void()>& task) {
  auto* const pool = new HostPool(2, 1000);
  static auto* const kept = new std::vector<HostPool*>;
  kept->push_back(pool);
  const auto threads = std::make_shared<std::atomic<std::size_t>>(0);
  const Gate done;
  done.open();
  for (int count = 0; count < tasks; ++count) {
    pool->post(0, [=] {
      thread_local bool is_counted = false;
      if (!std::exchange(is_counted, true)) ++*threads;
      task();
      done.pass();
    });
  }
  done.await_arrivals(tasks);
  return *threads;
}

TEST(HostThreads, StayFewWhileTasksWaitInLineForOneLock) {
  std::mutex interpreter;
  const auto task = [&] {
    std::unique_lock lock(interpreter, std::defer_lock);
    {
      const WaitInLine in_line;
      lock.lock();
    }
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  };
  EXPECT_LE(threads_for(300, task), 12U);
}

TEST(HostThreads, StayFewWhileTasksCompute) {
  const auto task = [] {
    const auto used = [] {
      timespec time{};
      clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
      return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
    };
    for (const auto end = used() + std::chrono::milliseconds(2); used() < end;) {
    }
  };
  EXPECT_LE(threads_for(150, task), 30U);
}

TEST(HostThreads, AreAddedForTasksThatWaitForEachOtherAsleepOrNot) {
  std::atomic<int> arrived = 0;
  const auto meet = [&](int count, const std::function<void()>& pause) {
    arrived = 0;
    return threads_for(count, [&] {
      for (++arrived; arrived < count;) pause();
    });
  };
  EXPECT_EQ(meet(40, [] { std::this_thread::sleep_for(std::chrono::milliseconds(5)); }), 40U);
  EXPECT_EQ(meet(4, [] {}), 4U);
}

}  // namespace
}  // namespace headrace::test
