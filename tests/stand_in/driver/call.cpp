// The rules that every call is held to.

#include <unistd.h>

#include <algorithm>
#include <string_view>

#include "stand_in/driver/state.hpp"

namespace stand_in {
namespace {

thread_local const char* call_name = "";

bool works_before_init(std::string_view name) {
  return name == "cuInit" || name == "cuDriverGetVersion" || name.starts_with("cuGetError");
}

std::shared_ptr<Stream> per_thread_stream(Context& context) {
  thread_local std::map<Context*, std::shared_ptr<Stream>> streams;
  std::shared_ptr<Stream>& stream = streams[&context];
  if (!stream) (stream = std::make_shared<Stream>())->context = &context;
  return stream;
}

void ruin_captures(const std::function<bool(const Stream&)>& is_affected) {
  bool ruined = false;
  for (const auto& [handle, stream] : driver().streams.all()) {
    if (stream->capture && is_affected(*stream)) ruined = stream->capture->invalidated = true;
  }
  require(!ruined, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

}  // namespace

thread_local bool in_callback = false;
thread_local Stream* capturing = nullptr;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// Static destructors make calls after the main thread's variables have gone, so it is not one.
std::vector<CUcontext>& context_stack() {
  thread_local std::vector<CUcontext>* stack = nullptr;
  if (stack == nullptr) stack = &forever<std::deque<std::vector<CUcontext>>>().emplace_back();
  return *stack;
}

Call::Call(const char* name) {
  static const pid_t process = getpid();
  call_name = name;
  if (in_callback) violation("%s is called from a callback", name);
  if (getpid() != process) violation("%s is called in a forked child (unconfirmed)", name);
  driver().mutex.lock();
  if (!driver().initialized && !works_before_init(name)) {
    driver().mutex.unlock();
    throw CUDA_ERROR_NOT_INITIALIZED;
  }
  if (driver().draining) {
    block_until("another thread's call, which waits for the device (unconfirmed)",
                [] { return !driver().draining; });
  }
}

const char* Call::name() { return call_name; }

Context& current_context() {
  if (context_stack().empty()) violation("%s is called with no current context", call_name);
  Context& context = *driver().contexts.at(context_stack().back());
  if (context.references == 0) violation("%s is called in a released context", call_name);
  require(context.fault == CUDA_SUCCESS, context.fault);
  return context;
}

void require_current(const Context* owner, const char* kind) {
  if (&current_context() != owner)
    violation("%s is given a %s of another context", call_name, kind);
}

Stream& stream_of(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return *current_context().legacy;
  if (handle == CU_STREAM_PER_THREAD) return *per_thread_stream(current_context());
  Stream& stream = *driver().streams.at(handle);
  require_current(stream.context, "stream");
  return stream;
}

void forbid_in_capture() {
  if (capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  ruin_captures([](const Stream& stream) {
    if (&stream == capturing) return stream.capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           stream.capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

void forbid_captures_in(const Context& context) {
  ruin_captures([&](const Stream& stream) { return stream.context == &context; });
}

void block_until(const char* what, const std::function<bool()>& done) {
  Driver& all = driver();
  std::unique_lock lock(all.mutex, std::adopt_lock);
  for (std::uint64_t seen = all.finished;
       !all.progressed.wait_for(lock, std::chrono::seconds(switches().patience), done);
       seen = all.finished) {
    if (seen == all.finished) violation("deadlock: %s waits for %s", call_name, what);
  }
  lock.release();
}

bool is_idle(const Context& context) {
  return std::ranges::none_of(driver().busy,
                              [&](const auto& stream) { return stream->context == &context; });
}

void may_drain() {
  const Context& context = current_context();
  if (switches().harsh == 0) return;
  driver().draining = true;
  block_until("all work in its context (unconfirmed)", [&] { return is_idle(context); });
  driver().draining = false;
  driver().progressed.notify_all();
}

}  // namespace stand_in
