// Streams, events and signals. A call that queues work returns at once, and queues nothing if it
// fails. After work has failed, a stream skips later work until `hr_stream_clear_error`.

#ifndef HEADRACE_C_STREAM_H
#define HEADRACE_C_STREAM_H

#include "headrace/c/core.h"

HR_BEGIN

typedef struct hr_stream_options {
  size_t struct_size;
  int32_t priority;      ///< Lower is more urgent. It is clamped to the device's range.
  int32_t non_blocking;  ///< Exempts the stream from ordering against the legacy stream.
  const char* name;      ///< For errors, stall reports and profiles.
  size_t max_pending;    ///< Unfinished operations past which more fail with `HR_UNAVAILABLE`.
} hr_stream_options;

typedef struct hr_stream_info {
  size_t struct_size;
  int32_t priority;
  int32_t non_blocking;
  const char* name;
  void* native_handle;  ///< The `CUstream`, `cl_command_queue` or `MTLCommandQueue`, or null.
  size_t pending;       ///< Operations that have not finished.
} hr_stream_info;

/// Queued work still completes after the handle is released.
HR_API HR_OWN hr_status* hr_stream_create(hr_context* context, const hr_stream_options* options,
                                          HR_OWN hr_stream** stream);
/// Queues work on your own native stream. That stays yours, and must live until
/// `hr_stream_synchronize` or `hr_stream_finished` has shown the work's end.
HR_API HR_OWN hr_status* hr_stream_adopt(hr_context* context, void* native,
                                         const hr_stream_options* options,
                                         HR_OWN hr_stream** stream);
/// Its work waits for earlier work in all blocking streams, and their later work waits for it.
HR_API HR_OWN hr_status* hr_stream_legacy(hr_context* context, HR_OWN hr_stream** stream);
/// The calling thread's own blocking stream.
HR_API HR_OWN hr_status* hr_stream_per_thread(hr_context* context, HR_OWN hr_stream** stream);
/// One of those two, as the context's options chose.
HR_API HR_OWN hr_status* hr_stream_default(hr_context* context, HR_OWN hr_stream** stream);
HR_API HR_OWN hr_status* hr_stream_context(hr_stream* stream, HR_OWN hr_context** context);
/// The name and the native handle live as long as the handle.
HR_API HR_OWN hr_status* hr_stream_get_info(hr_stream* stream, hr_stream_info* info);

HR_API HR_OWN hr_status* hr_stream_finished(hr_stream* stream, int32_t* finished);
/// Waits for the work submitted so far, and returns the stream's error. From the stream's own host
/// work it fails with `HR_DEADLOCK`.
HR_API HR_OWN hr_status* hr_stream_synchronize(hr_stream* stream, int64_t timeout_ns,
                                               int32_t* in_time);
/// The future is ready when the stream is below `max_pending`.
HR_API HR_OWN hr_status* hr_stream_when_room(hr_stream* stream, HR_OWN hr_future** room);
/// Returns the stream's first error, without waiting.
HR_API HR_OWN hr_status* hr_stream_error(hr_stream* stream);
HR_API HR_OWN hr_status* hr_stream_clear_error(hr_stream* stream);

/// Copies all of `source` to the start of `destination`. Either may be on any device.
HR_API HR_OWN hr_status* hr_stream_copy(hr_stream* stream, hr_buffer* destination,
                                        hr_buffer* source);
/// Repeats an integer of `width` bytes, which is 1, 2, 4 or 8, over the whole buffer.
HR_API HR_OWN hr_status* hr_stream_fill(hr_stream* stream, hr_buffer* buffer, uint64_t value,
                                        size_t width);
/// Copies `data` to the start of the buffer. It may be changed once this returns.
HR_API HR_OWN hr_status* hr_stream_upload(hr_stream* stream, hr_buffer* buffer, const void* data,
                                          size_t bytes);
/// The buffer's contents at this point of the stream, for `hr_future_elements`.
HR_API HR_OWN hr_status* hr_stream_download(hr_stream* stream, hr_buffer* buffer,
                                            HR_OWN hr_future** contents);

/// What host or native work touches. The buffers stay alive for it, waits for values in `writes`
/// are checked after it, and the race checker sees both.
typedef struct hr_work_options {
  size_t struct_size;
  const char* name;
  hr_buffer* const* reads;
  size_t read_count;
  hr_buffer* const* writes;
  size_t write_count;
} hr_work_options;

/// These return null, or a status from any function, which Headrace takes and fails the stream
/// with.
typedef HR_OWN hr_status* (*hr_host_function)(void* user);
typedef HR_OWN hr_status* (*hr_native_function)(void* user, void* native_stream);

/// Runs the function on a host thread, in stream order. It may block, and may call Headrace.
HR_API HR_OWN hr_status* hr_stream_enqueue(hr_stream* stream, hr_host_function function, void* user,
                                           hr_cleanup cleanup, const hr_work_options* options);
/// Lends the function the native stream, in stream order, to queue work on. It must not block.
HR_API HR_OWN hr_status* hr_stream_enqueue_native(hr_stream* stream, hr_native_function function,
                                                  void* user, hr_cleanup cleanup,
                                                  const hr_work_options* options);
/// Calls back after earlier work and before later work, also after a failure, with the stream's
/// error.
HR_API HR_OWN hr_status* hr_stream_callback(hr_stream* stream, hr_callback callback, void* user);

typedef int32_t hr_wait_condition;
enum {
  HR_WAIT_GREATER_EQUAL = 0,  ///< Memory minus value, read as signed, is not negative.
  HR_WAIT_EQUAL = 1,
  HR_WAIT_BIT_AND = 2,  ///< Some bit is set in both.
  HR_WAIT_BIT_NOR = 3   ///< Some bit is clear in both.
};

/// Writes the buffer's first `width` bytes, 4 or 8. With `no_barrier` the value may show before the
/// stream's earlier writes do.
HR_API HR_OWN hr_status* hr_stream_write_value(hr_stream* stream, hr_buffer* buffer, uint64_t value,
                                               size_t width, int32_t no_barrier);
/// Later work waits until those bytes meet the condition. The wait may be queued before its writer.
HR_API HR_OWN hr_status* hr_stream_wait_value(hr_stream* stream, hr_buffer* buffer, uint64_t value,
                                              size_t width, hr_wait_condition condition,
                                              int32_t flush_remote_writes);

/// An event that finishes when the work before it has, and carries the stream's error. Without
/// `timing` it is cheaper on a GPU.
HR_API HR_OWN hr_status* hr_stream_record(hr_stream* stream, int32_t timing,
                                          HR_OWN hr_event** event);
/// Later work waits for the event, which may be of any device. An error in it fails this stream.
HR_API HR_OWN hr_status* hr_stream_wait_event(hr_stream* stream, hr_event* event);
HR_API HR_OWN hr_status* hr_event_finished(hr_event* event, int32_t* finished);
/// Blocks, and returns the error that the event carries.
HR_API HR_OWN hr_status* hr_event_synchronize(hr_event* event, int64_t timeout_ns,
                                              int32_t* in_time);
HR_API HR_OWN hr_status* hr_event_future(hr_event* event, HR_OWN hr_future** future);
/// Device time. Both events must be finished, timed and of one device.
HR_API HR_OWN hr_status* hr_event_elapsed(hr_event* start, hr_event* end, int64_t* nanoseconds);

/// A rising 64-bit counter at 0, shared by the host and all devices. `name` may be null.
HR_API HR_OWN hr_status* hr_signal_create(const char* name, HR_OWN hr_signal** signal);
HR_API HR_OWN hr_status* hr_signal_value(hr_signal* signal, uint64_t* value);
/// Raises the counter now. A lower value changes nothing.
HR_API HR_OWN hr_status* hr_signal_raise(hr_signal* signal, uint64_t value);
/// Blocks until the counter is at least `value`, and returns the failure that came with that.
HR_API HR_OWN hr_status* hr_signal_wait(hr_signal* signal, uint64_t value, int64_t timeout_ns,
                                        int32_t* in_time);
HR_API HR_OWN hr_status* hr_signal_future(hr_signal* signal, uint64_t value,
                                          HR_OWN hr_future** future);
/// Raises the signal after earlier work. After a failure it still rises, and carries the error.
HR_API HR_OWN hr_status* hr_stream_signal(hr_stream* stream, hr_signal* signal, uint64_t value);
/// Later work waits until the signal is at least `value`.
HR_API HR_OWN hr_status* hr_stream_wait_signal(hr_stream* stream, hr_signal* signal,
                                               uint64_t value);

HR_END

#endif
