// The ExecutionContext: named operations with dependencies, retries and tracked resources.

#ifndef HEADRACE_C_EXECUTION_H
#define HEADRACE_C_EXECUTION_H

#include "headrace/c/core.h"

HR_BEGIN

typedef struct hr_execution hr_execution;

/// A member that is 0 has the default in brackets.
typedef struct hr_execution_options {
  size_t struct_size;
  size_t concurrency;           ///< The most operations that run at once [8, or one for each core].
  size_t history;               ///< Finished operations that can be depended on by id [10,000].
  size_t max_pending_edges;     ///< From `hr_execution_add_dependency` [100,000].
  int64_t health_timeout_ns;    ///< [5 s]
  int64_t stuck_after_ns;       ///< The age at which an operation is unhealthy [30 s].
  int64_t unused_after_ns;      ///< The idle time at which a resource is listed [5 minutes].
  int64_t backoff_ns;           ///< The wait before the first retry, which then doubles [10 ms].
  int64_t max_backoff_ns;       ///< [5 s]
  int64_t breaker_threshold;    ///< Device errors in a row that open the circuit breaker [5].
  int64_t breaker_cooldown_ns;  ///< After which one trial runs [10 s].
  hr_context* fallback;         ///< Where an operation runs again after a device error [nowhere].
} hr_execution_options;

/// Releasing the last reference shuts it down and waits for that, except on Headrace's own threads.
/// A garbage collector's thread should not do that: wait for `hr_execution_shutdown` first.
HR_API HR_OWN hr_status* hr_execution_create(hr_context* context,
                                             const hr_execution_options* options,
                                             HR_OWN hr_execution** execution);

/// One attempt at an operation. All of it is borrowed until the function returns.
typedef struct hr_attempt {
  size_t struct_size;  ///< Set by Headrace.
  const char* id;
  int64_t number;     ///< Counted from 1.
  hr_stream* stream;  ///< The attempt ends only when this has drained.
  hr_stop_token* stop_token;
} hr_attempt;

/// Runs on a host thread, and leaves its result where `user` points. It returns null, or a status
/// that Headrace takes, and whose code decides whether to try again.
typedef HR_OWN hr_status* (*hr_operation)(void* user, const hr_attempt* attempt);
/// The same, but on success it hands Headrace a future, which is awaited without holding a slot.
typedef HR_OWN hr_status* (*hr_async_operation)(void* user, const hr_attempt* attempt,
                                                HR_OWN hr_future** awaited);

typedef struct hr_operation_options {
  size_t struct_size;
  const char* const* depends_on;  ///< Ids that are live or in the history.
  size_t depends_on_count;
  hr_future* const* futures;  ///< These must succeed first too.
  size_t future_count;
  int32_t priority;    ///< Lower starts first. It is also the priority of the stream.
  int32_t retries;     ///< Further attempts after transient and memory errors.
  int64_t timeout_ns;  ///< From submission, over all attempts.
  hr_stop_token* stop_token;
} hr_operation_options;

/// A cancellation or a timeout fails `done` at once, while the function may still be running. So
/// free what `user` points to in `cleanup`, and not when `done` is ready.
HR_API HR_OWN hr_status* hr_execution_execute(hr_execution* execution, const char* id,
                                              hr_operation operation, void* user,
                                              hr_cleanup cleanup,
                                              const hr_operation_options* options,
                                              HR_OWN hr_future** done);
HR_API HR_OWN hr_status* hr_execution_execute_async(hr_execution* execution, const char* id,
                                                    hr_async_operation operation, void* user,
                                                    hr_cleanup cleanup,
                                                    const hr_operation_options* options,
                                                    HR_OWN hr_future** done);
/// Makes the queued or next submission of `dependent` wait for `dependency`. Neither has to exist
/// yet. A cycle gives `HR_DEADLOCK`.
HR_API HR_OWN hr_status* hr_execution_add_dependency(hr_execution* execution, const char* dependent,
                                                     const char* dependency);

/// New submissions fail with `HR_PAUSED`. The future is ready when nothing runs. `stop_token` may
/// be null.
HR_API HR_OWN hr_status* hr_execution_pause(hr_execution* execution, hr_stop_token* stop_token,
                                            HR_OWN hr_future** idle);
HR_API HR_OWN hr_status* hr_execution_resume(hr_execution* execution);
HR_API HR_OWN hr_status* hr_execution_is_paused(hr_execution* execution, int32_t* paused);
/// Refuses new operations. The future is ready when the rest have ended and the resources are
/// released.
HR_API HR_OWN hr_status* hr_execution_shutdown(hr_execution* execution, HR_OWN hr_future** done);

/// Takes over a resource of yours. `deleter`, which may be null, gets it when it is released.
HR_API HR_OWN hr_status* hr_execution_track(hr_execution* execution, const char* id, void* resource,
                                            const char* type, size_t bytes, hr_cleanup deleter);
/// Lends the resource, and tells the health check that it is in use.
HR_API HR_OWN hr_status* hr_execution_use(hr_execution* execution, const char* id, void** resource);
/// With `release`, the deleter runs once the operations submitted so far have ended, and the future
/// follows that. Without it, the resource is yours again.
HR_API HR_OWN hr_status* hr_execution_untrack(hr_execution* execution, const char* id,
                                              int32_t release, HR_OWN hr_future** done);

typedef struct hr_health {
  size_t struct_size;
  int32_t healthy;
  int32_t issue_count;  ///< A healthy context may have some too, as advice.
  int64_t round_trip_ns;
  const char* stalls;
} hr_health;

/// Sends data through the device and inspects each component. `stop_token` may be null.
HR_API HR_OWN hr_status* hr_execution_check_health(hr_execution* execution,
                                                   hr_stop_token* stop_token,
                                                   HR_OWN hr_future** check);
/// These block until the check has ended. The strings live as long as the future's handle.
HR_API HR_OWN hr_status* hr_health_get(hr_future* check, hr_health* health);
HR_API HR_OWN hr_status* hr_health_issue(hr_future* check, size_t index, const char** issue);

typedef struct hr_execution_statistics {
  size_t struct_size;
  size_t waiting, queued, running, awaiting;  ///< Operations now.
  uint64_t submitted, succeeded, failed, cancelled, timed_out, retries, fallbacks;
  double success_rate;
  hr_percentiles queue_time, run_time;
  uint64_t resources, resource_bytes;  ///< Tracked now.
  uint64_t errors, breaker_openings;
  int64_t uptime_ns;
} hr_execution_statistics;

HR_API HR_OWN hr_status* hr_execution_get_statistics(hr_execution* execution,
                                                     hr_execution_statistics* statistics);

HR_END

#endif
