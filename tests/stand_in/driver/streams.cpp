// Streams, events, callbacks and values.

#include <algorithm>
#include <chrono>

#include "stand_in/driver/devices.hpp"
#include "stand_in/driver/memory.hpp"

namespace stand_in {
namespace {

using Clock = std::chrono::steady_clock;

// Events are taken to come from a pool, whose growth is an allocation.
constexpr std::size_t event_pool_step = 64;

struct Recording {
  Point point;
  std::vector<Point> known;
  std::shared_ptr<Clock::time_point> time;
};

struct Event {
  Context* context = nullptr;
  bool timed = false;
  Recording recording = {};
};
auto& events() { return forever<Handles<CUevent, Event>>("event"); }

Event& event_of(CUevent handle) {
  Event& event = *events().at(handle);
  require_current(event.context, "event");
  return event;
}

/// For the calls that need no current context.
const Stream& any_stream(CUstream handle) {
  return handle > CU_STREAM_PER_THREAD ? *driver().streams.at(handle) : stream_of(handle);
}

Stream& observed_stream(CUstream handle) {
  Stream& stream = stream_of(handle);
  if (stream.capture) stream.capture->invalidated = true;
  require(!stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  forbid_in_capture();
  return stream;
}

void call_back(const std::function<void()>& function) {
  const Unlocked unlocked;
  in_callback = true;
  function();
  in_callback = false;
}

template <class Word>
Span word_at(CUdeviceptr address) {
  require(sizeof(Word) == 4 || switches().no_attributes == 0, CUDA_ERROR_NOT_SUPPORTED);
  if (address % sizeof(Word) != 0)
    violation("%s: the word is misaligned (unconfirmed)", Call::name());
  return addressable(address, sizeof(Word));
}

template <class Word>
std::atomic_ref<Word> word_of(const Span& span) {
  return std::atomic_ref(*reinterpret_cast<Word*>(span.use()));
}

template <class Word>
CUresult write_value(CUstream handle, CUdeviceptr address, Word value, unsigned flags) {
  Stream& stream = stream_of(handle);
  require(flags == CU_STREAM_WRITE_VALUE_DEFAULT);
  submit(stream, {[span = word_at<Word>(address), value] { word_of<Word>(span) = value; }});
  return CUDA_SUCCESS;
}

template <class Word>
CUresult wait_value(CUstream handle, CUdeviceptr address, Word value, unsigned flags) {
  Stream& stream = stream_of(handle);
  const unsigned condition = flags & ~CU_STREAM_WAIT_VALUE_FLUSH;
  require(condition <= CU_STREAM_WAIT_VALUE_NOR);
  require(switches().no_attributes == 0 || flags < CU_STREAM_WAIT_VALUE_NOR,
          CUDA_ERROR_NOT_SUPPORTED);
  const auto holds = [span = word_at<Word>(address), value, condition] {
    const Word word = word_of<Word>(span);
    if (condition == CU_STREAM_WAIT_VALUE_GEQ) return std::make_signed_t<Word>(word - value) >= 0;
    if (condition == CU_STREAM_WAIT_VALUE_EQ) return word == value;
    return (condition == CU_STREAM_WAIT_VALUE_AND ? word & value : ~(word | value)) != 0;
  };
  submit(stream, {.ready = holds});
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuStreamCreateWithPriority, 5050)(CUstream* handle, unsigned flags, int priority) {
  require(flags <= CU_STREAM_NON_BLOCKING);
  may_drain();
  const auto stream = std::make_shared<Stream>();
  stream->context = &current_context();
  stream->flags = flags;
  stream->priority = std::clamp(priority, most_urgent_priority, 0);
  *handle = driver().streams.add(stream);
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuStreamDestroy, 4000)(CUstream handle) {
  if (stream_of(handle).capture) violation("a stream is destroyed while it is capturing");
  driver().streams.remove(handle);
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuStreamGetPriority, 5050)(CUstream handle, int* priority) {
  *priority = any_stream(handle).priority;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuStreamGetFlags, 5050)(CUstream handle, unsigned* flags) {
  *flags = any_stream(handle).flags;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuStreamGetCtx, 9020)(CUstream handle, CUcontext* owner) {
  for (const auto& [name, context] : driver().contexts.all()) {
    if (context.get() == any_stream(handle).context) *owner = name;
  }
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuStreamQuery, 2000)(CUstream handle) {
  return observed_stream(handle).queue.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUDA_FUNCTION(cuStreamSynchronize, 2000)(CUstream handle) {
  const Point end = observed_stream(handle).end();
  block_until("its stream", [&] { return end.passed(); });
  return end.stream->context->fault;
}

CUDA_FUNCTION(cuStreamWaitEvent, 3020)(CUstream handle, CUevent event, unsigned flags) {
  Stream& stream = stream_of(handle);
  require(flags == 0);
  const Recording& recording = events().at(event)->recording;
  if (stream.capture) stream.capture->invalidated = true;
  require(!stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  Work wait = {.after = recording.known};
  wait.after.push_back(recording.point);
  submit(stream, std::move(wait));
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuLaunchHostFunc, 10000)(CUstream handle, CUhostFn function, void* data) {
  submit(stream_of(handle),
         {.run = [=] { call_back([&] { function(data); }); }, .is_callback = true});
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuStreamAddCallback, 5000)
(CUstream handle, CUstreamCallback function, void* data, unsigned flags) {
  Stream& stream = observed_stream(handle);
  require(flags == 0);
  const auto run = [=, context = stream.context] {
    call_back([&, fault = context->fault] { function(handle, fault, data); });
  };
  submit(stream, {.run = run, .survives_faults = true, .is_callback = true});
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuStreamWriteValue32, 11070)
(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  return write_value(stream, address, value, flags);
}

CUDA_FUNCTION(cuStreamWriteValue64, 11070)
(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  return write_value(stream, address, value, flags);
}

CUDA_FUNCTION(cuStreamWaitValue32, 11070)
(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  return wait_value(stream, address, value, flags);
}

CUDA_FUNCTION(cuStreamWaitValue64, 11070)
(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  return wait_value(stream, address, value, flags);
}

CUDA_FUNCTION(cuEventCreate, 2000)(CUevent* handle, unsigned flags) {
  Context& context = current_context();
  if (++context.events > context.event_capacity) {
    may_drain();
    context.event_capacity += event_pool_step;
  }
  *handle = events().add(
      std::make_shared<Event>(Event{&context, (flags & CU_EVENT_DISABLE_TIMING) == 0}));
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuEventDestroy, 4000)(CUevent handle) {
  --event_of(handle).context->events;
  events().remove(handle);
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuEventRecord, 2000)(CUevent handle, CUstream queue) {
  Stream& stream = stream_of(queue);
  Event& event = event_of(handle);
  const auto time = std::make_shared<Clock::time_point>();
  submit(stream, {.run = [time] { *time = Clock::now(); }, .can_be_captured = false});
  event.recording = {stream.end(), stream.known, time};
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuEventQuery, 2000)(CUevent handle) {
  forbid_in_capture();
  return event_of(handle).recording.point.passed() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUDA_FUNCTION(cuEventElapsedTime, 2000)(float* milliseconds, CUevent start, CUevent end) {
  for (CUevent handle : {start, end}) {
    require(event_of(handle).timed && event_of(handle).recording.time, CUDA_ERROR_INVALID_HANDLE);
    require(event_of(handle).recording.point.passed(), CUDA_ERROR_NOT_READY);
  }
  const auto time = *event_of(end).recording.time - *event_of(start).recording.time;
  *milliseconds = std::chrono::duration<float, std::milli>(time).count();
  return CUDA_SUCCESS;
}

}  // namespace
}  // namespace stand_in
