// Futures, host threads, timers and the core count.

#include <filesystem>
#include <fstream>

#include "base/host_pool.hpp"
#include "base/timer.hpp"
#include "headrace/future.hpp"
#include "platform/cores.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"

namespace headrace::test {
namespace {

using namespace std::chrono_literals;

TEST(Futures, TheFirstResultWinsAndCanBeReadAgain) {
  const Promise<std::string> promise;
  const Future<std::string> future = promise.future();
  EXPECT_FALSE(future.wait_for(0.001s));
  EXPECT_TRUE(promise.set_value("first"));
  EXPECT_FALSE(promise.set_value("second"));
  future.cancel();
  EXPECT_TRUE(future.wait_for(std::chrono::hours::max()));
  EXPECT_EQ(promise.future().get(), "first");
  EXPECT_EQ(future.get(), "first");
  EXPECT_FAILS(Future<int>().get(), invalid_argument, "empty");
}

TEST(Futures, CancellingOrDroppingThePromiseFailsThemUnlessAHookDecides) {
  const Future<int> abandoned = Promise<int>().future();
  EXPECT_FAILS(abandoned.get(), cancelled, "dropped");
  const Promise<int> plain;
  plain.future().cancel();
  EXPECT_FAILS(plain.future().get(), cancelled);

  const Promise<int> hooked;
  int calls = 0;
  hooked.on_cancel([&] { ++calls; });
  hooked.future().cancel();
  hooked.future().cancel();
  EXPECT_EQ(calls, 1);
  EXPECT_TRUE(hooked.set_value(1));
}

TEST(Futures, ContinuationsPassValuesAndFailuresAlong) {
  const Promise<int> promise;
  const Future<int> doubled = promise.future().then([](int value) {
    const Promise<int> inner;
    inner.set_value(2 * value);
    return inner.future();
  });
  const auto skipped =
      doubled.then([](int) { throw std::out_of_range("x"); }).then([] { return 1; });
  const auto handled =
      skipped.then([](const Future<int>& ended) { return ended.status().message(); });
  promise.set_value(4);
  EXPECT_EQ(doubled.get(), 8);
  EXPECT_THROW(skipped.get(), std::out_of_range);
  EXPECT_EQ(handled.get(), "x");
}

TEST(Futures, AWithdrawnSubscriberIsFreedAndTheOthersRunInOrder) {
  const Promise<void> promise;
  const Future<void> future = promise.future();
  const Journal journal;
  const auto token = std::make_shared<int>();
  std::vector<std::uint64_t> tickets;
  tickets.reserve(6);
  for (int entry = 0; entry < 6; ++entry) {
    tickets.push_back(future.core().subscribe([=, kept = token] { journal.note(entry); }));
  }
  for (const int entry : {4, 0, 2, 2, 3}) future.core().unsubscribe(tickets[entry]);
  EXPECT_EQ(token.use_count(), 3);
  promise.set_value();
  EXPECT_EQ(journal.entries(), (std::vector{1, 5}));
}

TEST(Futures, AnExecutorRunsTheContinuationOnTheApplicationsThread) {
  const Promise<void> promise;
  const Promise<std::function<void()>> loop;
  const auto where = promise.future().then([loop](auto task) { loop.set_value(std::move(task)); },
                                           [] { return std::this_thread::get_id(); });
  promise.set_value();
  loop.future().get()();
  EXPECT_EQ(where.get(), std::this_thread::get_id());
}

Future<int> add_one(Future<int> input) { co_return co_await input + 1; }

TEST(Futures, CoroutinesChainWithoutGrowingTheStack) {
  const Promise<int> start;
  Future<int> last = start.future();
  for (int link = 0; link < 50'000; ++link) last = add_one(last);
  start.set_value(0);
  EXPECT_EQ(last.get(), 50'000);
  const Future<int> abandoned = Promise<int>().future();
  EXPECT_FAILS(add_one(abandoned).get(), cancelled);
}

TEST(HostThreads, StartTasksByPriorityThenArrival) {
  static auto* const one_thread = new HostPool(1, 1);
  const Gate gate;
  const Gate done;
  const Journal journal;
  one_thread->post(0, gate);
  gate.await_arrivals();
  one_thread->post(1, [done] { done.open(); });
  one_thread->post(0, journal.noting(2));
  one_thread->post(0, journal.noting(3));
  one_thread->post(-1, journal.noting(1));
  gate.open();
  done.pass();
  EXPECT_EQ(journal.entries(), (std::vector{1, 2, 3}));
}

TEST(Timers, FireAtTheirTimeAndCancellingFreesTheFunction) {
  const auto token = std::make_shared<int>();
  Timer distant = call_at(Clock::now() + 1h, [token] {});
  const Promise<Clock::time_point> fired;
  const Clock::time_point due = Clock::now() + 1ms;
  call_at(due, [fired] { fired.set_value(Clock::now()); });
  EXPECT_GE(fired.future().get(), due);
  distant.cancel();
  EXPECT_EQ(token.use_count(), 1);
}

}  // namespace
}  // namespace headrace::test
