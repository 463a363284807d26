// Results that arrive later, and ways to stop the work behind them.

#ifndef HEADRACE_C_FUTURE_H
#define HEADRACE_C_FUTURE_H

#include "headrace/c/core.h"

HR_BEGIN

typedef struct hr_loop hr_loop;
typedef struct hr_promise hr_promise;

/// Whether the work has ended, in success or in failure.
HR_API HR_OWN hr_status* hr_future_ready(hr_future* future, int32_t* ready);
/// Blocks, and returns the work's failure. It may be repeated.
HR_API HR_OWN hr_status* hr_future_wait(hr_future* future, int64_t timeout_ns, int32_t* in_time);
/// Calls back once the future is ready, even if it is ready already or its handle is released.
/// This is what an `async` binding is built on.
HR_API HR_OWN hr_status* hr_future_on_ready(hr_future* future, hr_callback callback, void* user);
/// Asks for the work to stop. Unless it is too late, the future then fails with `HR_CANCELLED`.
HR_API HR_OWN hr_status* hr_future_cancel(hr_future* future);
/// Blocks, and gives the elements of a download (bytes), of `hr_sequence_tokens` (`int64_t`) or of
/// `hr_sequence_logits` (`float`). They live as long as the future's handle.
HR_API HR_OWN hr_status* hr_future_elements(hr_future* future, const void** elements,
                                            size_t* count);

/// A loop has callbacks called on a thread of yours: a user interface's, or one that your
/// language's runtime knows. Those that are left when it is released are still called, on any
/// thread.
HR_API HR_OWN hr_status* hr_loop_create(HR_OWN hr_loop** loop);
/// As `hr_future_on_ready`, but the callback waits for `hr_loop_run`.
HR_API HR_OWN hr_status* hr_loop_on_ready(hr_loop* loop, hr_future* future, hr_callback callback,
                                          void* user);
/// Waits until a callback is due or the time runs out, and calls those that are due.
HR_API HR_OWN hr_status* hr_loop_run(hr_loop* loop, int64_t timeout_ns, size_t* called);

/// The producing side of a future, for work of your own. If it is released without having been
/// completed, the future fails with `HR_CANCELLED`.
HR_API HR_OWN hr_status* hr_promise_create(HR_OWN hr_promise** promise);
HR_API HR_OWN hr_status* hr_promise_future(hr_promise* promise, HR_OWN hr_future** future);
/// `failure` is null for success, and stays yours. Only the first outcome counts.
HR_API HR_OWN hr_status* hr_promise_complete(hr_promise* promise, hr_status* failure);

/// One request to stop can cancel all the runs and operations that were given this token.
HR_API HR_OWN hr_status* hr_stop_token_create(HR_OWN hr_stop_token** token);
/// Fails for the token that an operation is given, which can only be read.
HR_API HR_OWN hr_status* hr_stop_token_request(hr_stop_token* token);
HR_API HR_OWN hr_status* hr_stop_token_requested(hr_stop_token* token, int32_t* requested);

HR_END

#endif
