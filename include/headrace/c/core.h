// Handles, statuses, and the rules that hold for the whole C API.
//
// Errors. A function that returns `hr_status*` gives null on success. Otherwise the caller owns the
// status. A null or wrong argument is such an error, and no exception ever leaves a function.
//
// Ownership. `HR_OWN` marks each place where ownership passes: the receiver must give that handle
// to `hr_release`. All other handles, arrays and strings are only borrowed for the call, and may be
// released or changed once it returns. A function that lends a pointer says for how long. Objects
// keep alive what they need, and so does queued work, so handles may be released in any order.
//
// Handles are numbers that the library checks, not addresses. A released handle, or one of another
// type, gives `HR_INVALID_ARGUMENT`. Any thread may use any handle.
//
// Structs that start with `struct_size` only ever grow at the end. Set that member to the size of
// the struct and zero the rest, as `{.struct_size = sizeof options}` does: zero always means the
// default. Null options are all defaults. A binding may declare only a struct's first members.
//
// Text is UTF-8 and ends with a zero, paths too. Flags are `int32_t`, 0 or 1. Sizes are in bytes.

#ifndef HEADRACE_C_CORE_H
#define HEADRACE_C_CORE_H

#include <stddef.h>
#include <stdint.h>

#ifndef HR_API
#define HR_API
#endif
#define HR_OWN
#ifdef __cplusplus
#define HR_BEGIN extern "C" {
#define HR_END }
#else
#define HR_BEGIN
#define HR_END
#endif

HR_BEGIN

typedef struct hr_status hr_status;
typedef struct hr_text hr_text;
typedef struct hr_context hr_context;
typedef struct hr_buffer hr_buffer;
typedef struct hr_stream hr_stream;
typedef struct hr_event hr_event;
typedef struct hr_signal hr_signal;
typedef struct hr_future hr_future;
typedef struct hr_stop_token hr_stop_token;
typedef struct hr_tensor hr_tensor;

/// The kind of a failure. Later releases may add codes.
typedef int32_t hr_code;
enum {
  HR_OK = 0,
  HR_INVALID_ARGUMENT = 1,
  HR_NOT_FOUND = 2,
  HR_UNSUPPORTED = 3,
  HR_OUT_OF_MEMORY = 4,
  HR_CANCELLED = 5,
  HR_TIMEOUT = 6,
  HR_PAUSED = 7,
  HR_DEPENDENCY_FAILED = 8,
  HR_DEADLOCK = 9,
  HR_UNAVAILABLE = 10,
  HR_DEVICE_LOST = 11,
  HR_IO_ERROR = 12,
  HR_BUILD_FAILED = 13,
  HR_INTERNAL = 14,
  HR_UNKNOWN = 15
};

/// A wait for work takes `timeout_ns` and `in_time`. A limit of 0 only looks, and `HR_FOREVER` is
/// none. If the time runs out, the wait succeeds and sets `*in_time` to 0, or, if `in_time` is
/// null, fails with `HR_TIMEOUT`.
#define HR_FOREVER INT64_C(-1)

/// All are 0 where nothing was measured.
typedef struct hr_percentiles {
  int64_t p50_ns, p95_ns, p99_ns, max_ns;
} hr_percentiles;

/// Called exactly once, on one of Headrace's host threads, unless the call that took it failed.
/// `status` is null on success, and is borrowed until the callback returns. It may call Headrace.
typedef void (*hr_callback)(void* user, hr_status* status);

/// Comes with each function that may be called many times or never, and may be null. Headrace calls
/// it once, on any thread, when it has finished with `user`. It must not block, and of Headrace it
/// may call only `hr_release`. If the call that took it fails, it is not called.
typedef void (*hr_cleanup)(void* user);

/// The library's version, such as "1.2.3". The text is static.
HR_API const char* hr_version(void);

/// Gives up one reference to a handle of any type. Null is ignored. The result is
/// `HR_INVALID_ARGUMENT` if the handle is not live. It neither waits for work nor cancels it, but
/// see `hr_execution_create` and `hr_monitor_create`.
HR_API hr_code hr_release(HR_OWN void* handle);
/// Adds a reference, which the caller owns. This is how a callback keeps a borrowed handle.
HR_API hr_code hr_retain(void* handle);
/// How many handles are live in the process, for finding leaks.
HR_API size_t hr_live_handles(void);

/// A status for a function of yours to fail with. The message is copied. It is never null: wrong
/// arguments give a status that says so.
HR_API HR_OWN hr_status* hr_status_create(hr_code code, const char* message);
/// `HR_OK` for null.
HR_API hr_code hr_status_code(hr_status* status);
/// Empty for null. The text lives as long as the status.
HR_API const char* hr_status_message(hr_status* status);
/// "invalid_argument" and so on, or "unknown". The text is static.
HR_API const char* hr_code_name(hr_code code);

/// The characters live as long as the handle. `length`, which leaves out the zero, may be null.
HR_API HR_OWN hr_status* hr_text_get(hr_text* text, const char** characters, size_t* length);

typedef int32_t hr_log_level;
enum { HR_LOG_DEBUG = 0, HR_LOG_INFO = 1, HR_LOG_WARNING = 2, HR_LOG_ERROR = 3 };

/// Called from any thread, possibly from several at once. `message` is borrowed for the call.
typedef void (*hr_logger)(void* user, hr_log_level level, const char* message);
/// Sets the process's logger, which is kept until the next call. A null logger removes it.
HR_API HR_OWN hr_status* hr_set_logger(hr_log_level least, hr_logger logger, void* user,
                                       hr_cleanup cleanup);

HR_END

#endif
