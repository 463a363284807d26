#include "c/calls.hpp"

using namespace headrace;
using namespace headrace::c;

namespace {

StreamOptions stream_options_of(const hr_stream_options* options) {
  const hr_stream_options given = options_of(options);
  return {.priority = given.priority,
          .non_blocking = given.non_blocking != 0,
          .name = string_or_empty(given.name),
          .max_pending = given.max_pending};
}

WorkOptions work_options_of(const hr_work_options* options) {
  const hr_work_options given = options_of(options);
  return {.name = string_or_empty(given.name),
          .reads = get_all(given.reads, given.read_count, "reads"),
          .writes = get_all(given.writes, given.write_count, "writes")};
}

}  // namespace

hr_status* hr_stream_create(hr_context* context, const hr_stream_options* options,
                            hr_stream** stream) {
  return give(__func__, stream,
              [&] { return get(context).create_stream(stream_options_of(options)); });
}

hr_status* hr_stream_adopt(hr_context* context, void* native, const hr_stream_options* options,
                           hr_stream** stream) {
  return give(__func__, stream,
              [&] { return get(context).adopt_stream(native, stream_options_of(options)); });
}

hr_status* hr_stream_legacy(hr_context* context, hr_stream** stream) {
  return give(__func__, stream, [&] { return get(context).legacy_stream(); });
}

hr_status* hr_stream_per_thread(hr_context* context, hr_stream** stream) {
  return give(__func__, stream, [&] { return get(context).per_thread_stream(); });
}

hr_status* hr_stream_default(hr_context* context, hr_stream** stream) {
  return give(__func__, stream, [&] { return get(context).default_stream(); });
}

hr_status* hr_stream_context(hr_stream* stream, hr_context** context) {
  return give(__func__, context, [&] { return get(stream).context(); });
}

hr_status* hr_stream_get_info(hr_stream* stream, hr_stream_info* info) {
  return fill(__func__, info, [&] {
    const Stream queue = get(stream);
    return hr_stream_info{.priority = queue.priority(),
                          .non_blocking = queue.non_blocking(),
                          .name = queue.name().c_str(),
                          .native_handle = queue.native_handle(),
                          .pending = queue.pending()};
  });
}

hr_status* hr_stream_finished(hr_stream* stream, int32_t* finished) {
  return give(__func__, finished, [&] { return get(stream).finished(); });
}

hr_status* hr_stream_synchronize(hr_stream* stream, int64_t timeout_ns, int32_t* in_time) {
  return timed(__func__, timeout_ns, in_time,
               [&](Timeout limit) { return get(stream).synchronize_for(limit); });
}

hr_status* hr_stream_when_room(hr_stream* stream, hr_future** room) {
  return give(__func__, room, [&] { return get(stream).when_room(); });
}

hr_status* hr_stream_error(hr_stream* stream) {
  return call(__func__, [&] { get(stream).status().throw_if_failed(); });
}

hr_status* hr_stream_clear_error(hr_stream* stream) {
  return call(__func__, [&] { get(stream).clear_error(); });
}

hr_status* hr_stream_copy(hr_stream* stream, hr_buffer* destination, hr_buffer* source) {
  return call(__func__, [&] { get(stream).copy(get(destination), get(source)); });
}

hr_status* hr_stream_fill(hr_stream* stream, hr_buffer* buffer, uint64_t value, size_t width) {
  return call(__func__, [&] {
    const Stream queue = get(stream);
    with_width<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>(
        value, width, [&](auto word) { queue.fill(get(buffer), word); });
  });
}

hr_status* hr_stream_upload(hr_stream* stream, hr_buffer* buffer, const void* data, size_t bytes) {
  return call(__func__, [&] { get(stream).upload(get(buffer), bytes_of(data, bytes)); });
}

hr_status* hr_stream_download(hr_stream* stream, hr_buffer* buffer, hr_future** contents) {
  return give(__func__, contents, [&] { return get(stream).download<std::byte>(get(buffer)); });
}

hr_status* hr_stream_enqueue(hr_stream* stream, hr_host_function function, void* user,
                             hr_cleanup cleanup, const hr_work_options* options) {
  return call(__func__, [&] {
    const Stream queue = get(stream);
    required(function, "the function");
    UserData::hand_over(user, cleanup, [&](const User& data) {
      queue.enqueue([function, data] { throw_if_failed(function(data->get())); },
                    work_options_of(options));
    });
  });
}

hr_status* hr_stream_enqueue_native(hr_stream* stream, hr_native_function function, void* user,
                                    hr_cleanup cleanup, const hr_work_options* options) {
  return call(__func__, [&] {
    const Stream queue = get(stream);
    required(function, "the function");
    UserData::hand_over(user, cleanup, [&](const User& data) {
      queue.enqueue_native(
          [function, data](NativeHandle native) { throw_if_failed(function(data->get(), native)); },
          work_options_of(options));
    });
  });
}

hr_status* hr_stream_callback(hr_stream* stream, hr_callback callback, void* user) {
  return call(__func__, [&] { get(stream).callback(calling(callback, user)); });
}

hr_status* hr_stream_write_value(hr_stream* stream, hr_buffer* buffer, uint64_t value, size_t width,
                                 int32_t no_barrier) {
  return call(__func__, [&] {
    const Stream queue = get(stream);
    with_width<std::uint32_t, std::uint64_t>(value, width, [&](auto word) {
      queue.write_value(get(buffer), word, {.no_barrier = no_barrier != 0});
    });
  });
}

hr_status* hr_stream_wait_value(hr_stream* stream, hr_buffer* buffer, uint64_t value, size_t width,
                                hr_wait_condition condition, int32_t flush_remote_writes) {
  return call(__func__, [&] {
    const Stream queue = get(stream);
    const Buffer memory = get(buffer);
    with_width<std::uint32_t, std::uint64_t>(value, width, [&](auto word) {
      queue.wait_value(memory, word,
                       enum_of(condition, WaitCondition::bit_nor, "hr_wait_condition"),
                       {.flush_remote_writes = flush_remote_writes != 0});
    });
  });
}

hr_status* hr_stream_record(hr_stream* stream, int32_t timing, hr_event** event) {
  return give(__func__, event, [&] { return get(stream).record({.timing = timing != 0}); });
}

hr_status* hr_stream_wait_event(hr_stream* stream, hr_event* event) {
  return call(__func__, [&] { get(stream).wait(get(event)); });
}

hr_status* hr_event_finished(hr_event* event, int32_t* finished) {
  return give(__func__, finished, [&] { return get(event).finished(); });
}

hr_status* hr_event_synchronize(hr_event* event, int64_t timeout_ns, int32_t* in_time) {
  return timed(__func__, timeout_ns, in_time,
               [&](Timeout limit) { return get(event).synchronize_for(limit); });
}

hr_status* hr_event_future(hr_event* event, hr_future** future) {
  return give(__func__, future, [&] { return get(event).future(); });
}

hr_status* hr_event_elapsed(hr_event* start, hr_event* end, int64_t* nanoseconds) {
  return give(__func__, nanoseconds, [&] { return get(end).elapsed_since(get(start)).count(); });
}

hr_status* hr_signal_create(const char* name, hr_signal** signal) {
  return give(__func__, signal, [&] { return name != nullptr ? Signal(name) : Signal(); });
}

hr_status* hr_signal_value(hr_signal* signal, uint64_t* value) {
  return give(__func__, value, [&] { return get(signal).value(); });
}

hr_status* hr_signal_raise(hr_signal* signal, uint64_t value) {
  return call(__func__, [&] { get(signal).signal(value); });
}

hr_status* hr_signal_wait(hr_signal* signal, uint64_t value, int64_t timeout_ns, int32_t* in_time) {
  return timed(__func__, timeout_ns, in_time,
               [&](Timeout limit) { return get(signal).wait_for(value, limit); });
}

hr_status* hr_signal_future(hr_signal* signal, uint64_t value, hr_future** future) {
  return give(__func__, future, [&] { return get(signal).future(value); });
}

hr_status* hr_stream_signal(hr_stream* stream, hr_signal* signal, uint64_t value) {
  return call(__func__, [&] { get(stream).signal(get(signal), value); });
}

hr_status* hr_stream_wait_signal(hr_stream* stream, hr_signal* signal, uint64_t value) {
  return call(__func__, [&] { get(stream).wait(get(signal), value); });
}
