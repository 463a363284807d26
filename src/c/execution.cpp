#include "c/calls.hpp"

using namespace headrace;
using namespace headrace::c;

namespace {

ExecutionOptions execution_options_of(const hr_execution_options* options) {
  const hr_execution_options given = options_of(options);
  ExecutionOptions known{.concurrency = given.concurrency};
  set_if_given(known.history, given.history);
  set_if_given(known.max_pending_edges, given.max_pending_edges);
  set_if_given(known.health_timeout, given.health_timeout_ns);
  set_if_given(known.stuck_after, given.stuck_after_ns);
  set_if_given(known.unused_after, given.unused_after_ns);
  RecoveryOptions& recovery = known.recovery;
  set_if_given(recovery.backoff, given.backoff_ns);
  set_if_given(recovery.max_backoff, given.max_backoff_ns);
  set_if_given(recovery.breaker_threshold,
               static_cast<int>(std::clamp<std::int64_t>(given.breaker_threshold, -1, INT32_MAX)));
  set_if_given(recovery.breaker_cooldown, given.breaker_cooldown_ns);
  recovery.fallback = get_optional(given.fallback);
  return known;
}

OperationOptions operation_options_of(const hr_operation_options* options) {
  const hr_operation_options given = options_of(options);
  OperationOptions known{
      .depends_on = strings_of(given.depends_on, given.depends_on_count, "depends_on"),
      .priority = given.priority,
      .retries = given.retries,
      .stop_token = stop_token_of(given.stop_token)};
  for (const AnyFuture& future : get_all(given.futures, given.future_count, "futures"))
    std::visit([&](const auto& typed) { known.depends_on.emplace_back(typed); }, future);
  set_if_given(known.timeout, given.timeout_ns);
  return known;
}

/// Calls an operation of the application's with an `hr_attempt`, and throws its failure.
template <class Operation, class... More>
void attempt(Operation operation, void* user, const OperationInfo& info, More... more) {
  const Owned<hr_stream> stream = lend<hr_stream>(info.stream);
  const Owned<hr_stop_token> token = lend<hr_stop_token>({info.stop_token});
  const hr_attempt lent{.struct_size = sizeof(hr_attempt),
                        .id = info.id.c_str(),
                        .number = info.attempt,
                        .stream = stream.get(),
                        .stop_token = token.get()};
  throw_if_failed(operation(user, &lent, more...));
}

void run_operation(hr_operation operation, void* user, const OperationInfo& info) {
  attempt(operation, user, info);
}

Future<void> run_operation(hr_async_operation operation, void* user, const OperationInfo& info) {
  hr_future* awaited = nullptr;
  attempt(operation, user, info, &awaited);
  const AnyFuture future = get(awaited);
  hr_release(awaited);
  return when_ready(future, [](const Status& status) { status.throw_if_failed(); });
}

template <class Operation>
Future<void> execute(hr_execution* execution, const char* id, Operation operation, void* user,
                     hr_cleanup cleanup, const hr_operation_options* options) {
  const ExecutionContext scheduler = get(execution);
  required(operation, "the operation");
  return UserData::hand_over(user, cleanup, [&](const User& data) {
    const auto run = [operation, data](const OperationInfo& info) {
      return run_operation(operation, data->get(), info);
    };
    return scheduler.execute(string_of(id, "the id"), run, operation_options_of(options));
  });
}

Future<HealthReport> health_check_of(hr_future* check) {
  return future_as<Future<HealthReport>>(check, "a health check");
}

}  // namespace

hr_status* hr_execution_create(hr_context* context, const hr_execution_options* options,
                               hr_execution** execution) {
  return give(__func__, execution,
              [&] { return ExecutionContext(get(context), execution_options_of(options)); });
}

hr_status* hr_execution_execute(hr_execution* execution, const char* id, hr_operation operation,
                                void* user, hr_cleanup cleanup, const hr_operation_options* options,
                                hr_future** done) {
  return give(__func__, done,
              [&] { return execute(execution, id, operation, user, cleanup, options); });
}

hr_status* hr_execution_execute_async(hr_execution* execution, const char* id,
                                      hr_async_operation operation, void* user, hr_cleanup cleanup,
                                      const hr_operation_options* options, hr_future** done) {
  return give(__func__, done,
              [&] { return execute(execution, id, operation, user, cleanup, options); });
}

hr_status* hr_execution_add_dependency(hr_execution* execution, const char* dependent,
                                       const char* dependency) {
  return call(__func__, [&] {
    get(execution).add_dependency(string_of(dependent, "the dependent"),
                                  string_of(dependency, "the dependency"));
  });
}

hr_status* hr_execution_pause(hr_execution* execution, hr_stop_token* stop_token,
                              hr_future** idle) {
  return give(__func__, idle, [&] { return get(execution).pause(stop_token_of(stop_token)); });
}

hr_status* hr_execution_resume(hr_execution* execution) {
  return call(__func__, [&] { get(execution).resume(); });
}

hr_status* hr_execution_is_paused(hr_execution* execution, int32_t* paused) {
  return give(__func__, paused, [&] { return get(execution).is_paused(); });
}

hr_status* hr_execution_shutdown(hr_execution* execution, hr_future** done) {
  return give(__func__, done, [&] { return get(execution).shutdown(); });
}

hr_status* hr_execution_track(hr_execution* execution, const char* id, void* resource,
                              const char* type, size_t bytes, hr_cleanup deleter) {
  return call(__func__, [&] {
    get(execution).track_resource(string_of(id, "the id"), resource, string_of(type, "the type"),
                                  bytes, std::function<void(void*)>(deleter));
  });
}

hr_status* hr_execution_use(hr_execution* execution, const char* id, void** resource) {
  return give(__func__, resource,
              [&] { return get(execution).use_resource(string_of(id, "the id")); });
}

hr_status* hr_execution_untrack(hr_execution* execution, const char* id, int32_t release,
                                hr_future** done) {
  return give(__func__, done, [&] {
    return get(execution).untrack_resource(string_of(id, "the id"), release != 0);
  });
}

hr_status* hr_execution_check_health(hr_execution* execution, hr_stop_token* stop_token,
                                     hr_future** check) {
  return give(__func__, check,
              [&] { return get(execution).check_health(stop_token_of(stop_token)); });
}

hr_status* hr_health_get(hr_future* check, hr_health* health) {
  return fill(__func__, health, [&] {
    const Future<HealthReport> future = health_check_of(check);
    const HealthReport& report = future.get();
    return hr_health{.healthy = report.healthy,
                     .issue_count = static_cast<std::int32_t>(report.issues.size()),
                     .round_trip_ns = report.round_trip.count(),
                     .stalls = report.stalls.c_str()};
  });
}

hr_status* hr_health_issue(hr_future* check, size_t index, const char** issue) {
  return give(__func__, issue, [&] {
    const Future<HealthReport> future = health_check_of(check);
    return element_at(future.get().issues, index).c_str();
  });
}

hr_status* hr_execution_get_statistics(hr_execution* execution,
                                       hr_execution_statistics* statistics) {
  return fill(__func__, statistics, [&] {
    const ExecutionStatistics now = get(execution).statistics();
    hr_execution_statistics figures{.waiting = now.waiting,
                                    .queued = now.queued,
                                    .running = now.running,
                                    .awaiting = now.awaiting,
                                    .submitted = now.submitted,
                                    .succeeded = now.succeeded,
                                    .failed = now.failed,
                                    .cancelled = now.cancelled,
                                    .timed_out = now.timed_out,
                                    .retries = now.retries,
                                    .fallbacks = now.fallbacks,
                                    .success_rate = now.success_rate,
                                    .queue_time = to_c(now.queue_time),
                                    .run_time = to_c(now.run_time),
                                    .errors = now.errors.total,
                                    .breaker_openings = now.errors.breaker_openings,
                                    .uptime_ns = now.uptime.count()};
    for (const auto& [type, totals] : now.resources) {
      figures.resources += totals.count;
      figures.resource_bytes += totals.bytes;
    }
    return figures;
  });
}
