#include "c/fixture.hpp"

namespace headrace::test {
namespace {

class CExecution : public CTest {
 protected:
  static hr_status* count(void* user, const hr_attempt* attempt) {
    return hr_stream_enqueue(attempt->stream, Calls::succeed, user, nullptr, nullptr);
  }

  hr_execution_options quick = sized<hr_execution_options>({.concurrency = 1, .backoff_ns = 1});
  hr_execution* execution = make(hr_execution_create, context, &quick);
};

TEST_F(CExecution, OperationsWaitForIdsAndFuturesAndShareTheirFailures) {
  Calls calls;
  hr_promise* const opened = make(hr_promise_create);
  hr_future* const open = make(hr_promise_future, opened);
  EXPECT_OK(hr_execution_add_dependency(execution, "infer", "load"));
  EXPECT_CODE(hr_execution_add_dependency(execution, "load", "infer"), HR_DEADLOCK);
  hr_future* const infer =
      make(hr_execution_execute, execution, "infer", count, &calls, nullptr, nullptr);
  const auto after_open = sized<hr_operation_options>({.futures = &open, .future_count = 1});
  make(hr_execution_execute, execution, "load", count, &calls, nullptr, &after_open);
  EXPECT_EQ(ask(hr_execution_get_statistics, execution).waiting, 2);
  EXPECT_OK(hr_promise_complete(opened, nullptr));
  EXPECT_OK(finish(infer));
  EXPECT_EQ(calls.count, 2);

  const hr_operation fail = [](void*, const hr_attempt* attempt) {
    return hr_status_create(HR_UNSUPPORTED, attempt->id);
  };
  const char* const id = "broken";
  make(hr_execution_execute, execution, id, fail, nullptr, nullptr, nullptr);
  const auto after_broken = sized<hr_operation_options>({.depends_on = &id, .depends_on_count = 1});
  EXPECT_CODE(finish(make(hr_execution_execute, execution, "late", count, &calls, Calls::cleanup,
                          &after_broken)),
              HR_DEPENDENCY_FAILED, "broken");
  EXPECT_TRUE(calls.cleaned_up());
}

TEST_F(CExecution, TheCodeOfAStatusDecidesOnARetry) {
  const hr_operation flaky = [](void*, const hr_attempt* attempt) {
    return attempt->number < 3 ? hr_status_create(HR_UNAVAILABLE, "not yet") : nullptr;
  };
  const auto options = sized<hr_operation_options>({.retries = 2});
  EXPECT_OK(
      finish(make(hr_execution_execute, execution, "flaky", flaky, nullptr, nullptr, &options)));
  const hr_execution_statistics statistics = ask(hr_execution_get_statistics, execution);
  EXPECT_EQ(statistics.retries, 2);
  EXPECT_EQ(statistics.succeeded, 1);
  EXPECT_GT(statistics.run_time.max_ns, 0);
}

TEST_F(CExecution, AnAwaitedFutureHoldsNoSlot) {
  hr_promise* const promise = make(hr_promise_create);
  const hr_async_operation await = [](void* user, const hr_attempt*, hr_future** awaited) {
    return hr_promise_future(static_cast<hr_promise*>(user), awaited);
  };
  hr_future* const slow =
      make(hr_execution_execute_async, execution, "slow", await, promise, nullptr, nullptr);
  Calls calls;
  EXPECT_OK(
      finish(make(hr_execution_execute, execution, "quick", count, &calls, nullptr, nullptr)));
  EXPECT_EQ(ask(hr_future_ready, slow), 0);
  EXPECT_OK(hr_promise_complete(promise, keep(hr_status_create(HR_NOT_FOUND, "no answer"))));
  EXPECT_CODE(finish(slow), HR_NOT_FOUND, "no answer");
}

TEST_F(CExecution, ACancelledOperationSeesItsTokenAndKeepsItsPointerUntilItReturns) {
  struct State : Calls {
    Gate gate;
  } state;
  const hr_operation wait = [](void* user, const hr_attempt* attempt) -> hr_status* {
    static_cast<State&>(Calls::of(user)).gate.pass();
    EXPECT_CODE(hr_stop_token_request(attempt->stop_token), HR_INVALID_ARGUMENT, "only be read");
    Calls::of(user).count =
        eventually([&] { return ask(hr_stop_token_requested, attempt->stop_token) == 1; });
    return nullptr;
  };
  hr_future* const done = make(hr_execution_execute, execution, "wait", wait,
                               static_cast<Calls*>(&state), Calls::cleanup, nullptr);
  state.gate.await_arrivals();
  EXPECT_OK(hr_future_cancel(done));
  EXPECT_CODE(finish(done), HR_CANCELLED);
  EXPECT_EQ(state.cleanups, 0);
  state.gate.open();
  EXPECT_TRUE(state.cleaned_up());
  EXPECT_EQ(state.count, 1);
}

TEST_F(CExecution, APausedContextRefusesWorkAndStillChecksItsHealth) {
  EXPECT_OK(finish(make(hr_execution_pause, execution, nullptr)));
  EXPECT_EQ(ask(hr_execution_is_paused, execution), 1);
  Calls calls;
  hr_future* done = nullptr;
  EXPECT_CODE(hr_execution_execute(execution, "a", count, &calls, Calls::cleanup, nullptr, &done),
              HR_PAUSED);
  const hr_health health = ask(hr_health_get, make(hr_execution_check_health, execution, nullptr));
  EXPECT_EQ(health.healthy, 1);
  EXPECT_GT(health.round_trip_ns, 0);
  EXPECT_OK(hr_execution_resume(execution));
  EXPECT_OK(finish(make(hr_execution_shutdown, execution)));
  EXPECT_EQ(calls.count + calls.cleanups, 0);
}

TEST_F(CExecution, AResourceIsDeletedOnceUnlessItIsTakenBack) {
  const auto watchful = sized<hr_execution_options>({.unused_after_ns = 1});
  hr_execution* const keeper = make(hr_execution_create, context, &watchful);
  Calls deleted, kept;
  EXPECT_OK(hr_execution_track(keeper, "frame", &deleted, "image", 100, Calls::cleanup));
  EXPECT_OK(hr_execution_track(keeper, "table", &kept, "lookup", 20, Calls::cleanup));
  EXPECT_EQ(ask(hr_execution_use, keeper, "frame"), &deleted);
  EXPECT_EQ(ask(hr_execution_get_statistics, keeper).resource_bytes, 120);
  hr_future* const check = make(hr_execution_check_health, keeper, nullptr);
  ASSERT_GT(ask(hr_health_get, check).issue_count, 0);
  EXPECT_STRNE(ask(hr_health_issue, check, 0), "");
  EXPECT_OK(finish(make(hr_execution_untrack, keeper, "frame", 1)));
  EXPECT_OK(finish(make(hr_execution_untrack, keeper, "table", 0)));
  EXPECT_OK(finish(make(hr_execution_shutdown, keeper)));
  EXPECT_EQ(deleted.cleanups, 1);
  EXPECT_EQ(kept.cleanups, 0);
}

}  // namespace
}  // namespace headrace::test
