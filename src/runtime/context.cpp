#include "headrace/context.hpp"

#include <atomic>
#include <utility>

#include "base/fail.hpp"
#include "base/host_pool.hpp"
#include "base/locks.hpp"
#include "base/log.hpp"
#include "driver/cpu/cpu_device.hpp"
#include "driver/registry.hpp"
#include "runtime/context_state.hpp"
#include "runtime/diagnosis/stalls.hpp"
#include "runtime/handles.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace {
namespace {

using detail::ContextState;
using detail::ProgressPoint;

std::shared_ptr<driver::Device> open_device(std::string_view id, const ContextOptions& options) {
  std::shared_ptr<driver::Device> device = driver::open_device(id);
  if (options.cores.empty()) return device;
  if (device->workers() != nullptr) return driver::cpu_device_on_cores(options.cores);
  if (id != "auto") reject("ContextOptions::cores is for the CPU, but the device is \"{}\"", id);
  return device;
}

std::shared_ptr<ContextState> open_context(std::shared_ptr<driver::Device> device,
                                           const ContextOptions& options) {
  std::shared_ptr<ContextState> context = ContextState::create(std::move(device), options);
  if (ContextState::on_opened != nullptr) ContextState::on_opened(context);
  return context;
}

void call_deleter(const std::function<void()>& deleter) {
  try {
    deleter();
  } catch (...) {
    // Memory may be freed under a lock, where the logger must not run.
    post_to_host(continuation_priority, [message = Status(std::current_exception()).message()] {
      log_message(LogLevel::error, "the deleter of wrapped memory threw: {}", message);
    });
  }
}

driver::QueueOptions queue_options(const StreamOptions& options) {
  return {.priority = options.priority, .non_blocking = options.non_blocking, .name = options.name};
}

}  // namespace

Context::Context(std::string_view device, const ContextOptions& options)
    : state_(open_context(open_device(device, options), options)) {}

Context Context::adopt(DeviceKind kind, NativeHandle context, const ContextOptions& options) {
  return Context(open_context(driver::adopt_device(kind, context), options));
}

const std::string& Context::device() const { return state_->properties().id; }
const DeviceProperties& Context::properties() const { return state_->properties(); }
std::optional<std::size_t> Context::free_memory() const { return state_->device()->free_memory(); }
PriorityRange Context::priority_range() const { return properties().priority_range; }
NativeHandle Context::native_handle() const { return state_->device()->native_handle(); }
MemoryPool Context::memory_pool() const { return MemoryPool(state_); }
ContextCounters Context::counters() const { return state_->counters(); }

Stream Context::create_stream(const StreamOptions& options) const {
  state_->check_open();
  return state_->create_stream(queue_options(options), options.max_pending)->handle();
}

Stream Context::adopt_stream(NativeHandle stream, const StreamOptions& options) const {
  state_->check_open();
  if (!state_->has_queues()) reject("adopt_stream: the CPU has no native streams");
  // CUDA has two names for its legacy stream: null, and CU_STREAM_LEGACY, which is 1.
  if (reinterpret_cast<std::uintptr_t>(stream) <= 1) return legacy_stream();
  driver::QueueOptions adopted = queue_options(options);
  adopted.adopted = stream;
  return state_->create_stream(adopted, options.max_pending)->handle();
}

Stream Context::legacy_stream() const { return state_->legacy_stream()->handle(); }
Stream Context::per_thread_stream() const { return state_->per_thread_stream()->handle(); }

Stream Context::default_stream() const {
  const bool legacy = state_->options().default_stream == DefaultStream::legacy;
  return legacy ? legacy_stream() : per_thread_stream();
}

std::vector<Stream> Context::streams() const {
  std::vector<Stream> live;
  for (const auto& stream : state_->streams()) {
    if (stream->has_handle() || !stream->end().passed() || !stream->error().ok())
      live.push_back(stream->handle());
  }
  return live;
}

Buffer Context::wrap_memory(NativeHandle address, std::size_t bytes,
                            std::function<void()> deleter) const {
  if (address == nullptr && bytes > 0) reject("wrap_memory: {} bytes at a null address", bytes);
  const std::shared_ptr<driver::Memory> memory = state_->device()->wrap(address, bytes);
  Buffer buffer = detail::Allocation::from_memory(state_, memory, true);
  if (deleter) memory->release = [deleter = std::move(deleter)] { call_deleter(deleter); };
  return buffer;
}

void Context::synchronize() const { synchronize_for({}); }

bool Context::synchronize_for(Timeout limit) const {
  const Clock::time_point deadline = limit.deadline();
  const auto streams = state_->streams();
  std::vector<ProgressPoint> ends;
  for (const auto& stream : streams) ends.emplace_back(stream->end()).refuse_self_wait();
  for (const ProgressPoint& end : ends) {
    if (!end.wait(limit.limited() ? Timeout(deadline - Clock::now()) : limit)) return false;
    detail::races::caller_saw(end);
  }
  for (const auto& stream : streams) stream->error().throw_if_failed();
  return true;
}

std::string Context::describe_stalls() const { return detail::describe_stalls(*state_); }
std::vector<std::string> Context::races() const { return state_->races(); }

Future<void> Context::shutdown(ShutdownMode mode) const {
  state_->close();
  const auto streams = state_->streams();
  if (mode == ShutdownMode::cancel) {
    const Status cancelled(ErrorCode::cancelled,
                           fmt::format("the context on {} was shut down", device()));
    // All are failed before any moves, or one's skipped work could let another's run.
    for (const auto& stream : streams) {
      if (!stream->final_end().passed()) stream->fail(cancelled);
    }
    for (const auto& stream : streams) {
      if (!stream->error().ok()) stream->abort(cancelled);
    }
  }
  const Promise<void> promise;
  const auto left = std::make_shared<std::atomic<std::size_t>>(streams.size() + 1);
  const std::function<void()> count_down = [promise, left] {
    if (--*left == 0) promise.set_value();
  };
  for (const auto& stream : streams) stream->final_end().when_passed(count_down);
  count_down();
  return promise.future();
}

Context default_context() {
  return made_once([] { return Context("cpu"); });
}

}  // namespace headrace
