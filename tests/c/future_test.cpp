#include "c/fixture.hpp"

namespace headrace::test {
namespace {

using CFutures = CTest;

TEST_F(CFutures, APromiseCompletesItsFutureOnceAndFailsItIfReleased) {
  hr_promise* const kept = make(hr_promise_create);
  hr_future* const future = ask(hr_promise_future, kept);
  Calls calls;
  EXPECT_OK(hr_future_on_ready(future, Calls::callback, &calls));
  hr_release(future);
  EXPECT_OK(hr_promise_complete(kept, keep(hr_status_create(HR_IO_ERROR, "no answer"))));
  EXPECT_OK(hr_promise_complete(kept, nullptr));
  EXPECT_TRUE(eventually([&] { return calls.count == 1; }));
  EXPECT_EQ(calls.code, HR_IO_ERROR);

  hr_promise* const dropped = ask(hr_promise_create);
  hr_future* const orphan = make(hr_promise_future, dropped);
  hr_release(dropped);
  EXPECT_CODE(finish(orphan), HR_CANCELLED);
  std::int64_t token = 0;
  EXPECT_CODE(hr_future_token(orphan, &token), HR_INVALID_ARGUMENT, "the future is not");
}

TEST_F(CFutures, ALoopCallsBackOnTheThreadThatRunsIt) {
  hr_loop* const loop = make(hr_loop_create);
  hr_signal* const signal = make(hr_signal_create, "rounds");
  const auto note = [](void* user, hr_status*) {
    *static_cast<std::thread::id*>(user) = std::this_thread::get_id();
  };
  for (const int round : {1, 2, 3}) {
    std::thread::id caller;
    EXPECT_OK(hr_loop_on_ready(loop, make(hr_signal_future, signal, round), note, &caller));
    EXPECT_EQ(ask(hr_loop_run, loop, 0), 0);
    EXPECT_OK(hr_signal_raise(signal, round));
    EXPECT_EQ(ask(hr_loop_run, loop, patience_ns), 1);
    EXPECT_EQ(caller, std::this_thread::get_id());
  }
}

TEST_F(CFutures, ALoopThatIsReleasedStillCallsEachCallback) {
  hr_loop* const loop = ask(hr_loop_create);
  hr_promise* const promise = make(hr_promise_create);
  Calls calls;
  hr_future* const ready = make(hr_signal_future, make(hr_signal_create, nullptr), 0);
  EXPECT_OK(hr_loop_on_ready(loop, ready, Calls::callback, &calls));
  EXPECT_OK(hr_loop_on_ready(loop, make(hr_promise_future, promise), Calls::callback, &calls));
  hr_release(loop);
  EXPECT_TRUE(eventually([&] { return calls.count == 1; }));
  EXPECT_OK(hr_promise_complete(promise, nullptr));
  EXPECT_TRUE(eventually([&] { return calls.count == 2; }));
}

}  // namespace
}  // namespace headrace::test
