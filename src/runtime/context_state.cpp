#include "runtime/context_state.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "base/timer.hpp"
#include "base/worker_pool.hpp"
#include "platform/process.hpp"
#include "runtime/diagnosis/stalls.hpp"
#include "runtime/memory/pool.hpp"
#include "runtime/stream/device_watcher.hpp"
#include "runtime/stream/legacy_order.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {
namespace {

constexpr std::size_t max_kept_races = 100;

struct Registry {
  SpinLock lock;  // Guards `contexts`.
  std::vector<std::weak_ptr<ContextState>> contexts;
};

Registry& registry() {
  return made_once([] { return Registry(); });
}

/// Sweeps out the dead entries whenever the list would have to grow.
template <class T>
void add_weak(std::vector<std::weak_ptr<T>>& list, const std::shared_ptr<T>& entry) {
  if (list.size() == list.capacity()) {
    std::erase_if(list, [](const std::weak_ptr<T>& weak) { return weak.expired(); });
    list.reserve(2 * list.size());
  }
  list.push_back(entry);
}

template <class T>
std::vector<std::shared_ptr<T>> lock_all(const std::vector<std::weak_ptr<T>>& list) {
  std::vector<std::shared_ptr<T>> alive;
  alive.reserve(list.size());
  for (const std::weak_ptr<T>& weak : list) {
    if (auto entry = weak.lock()) alive.push_back(std::move(entry));
  }
  return alive;
}

ContextOptions with_environment(ContextOptions options) {
  const std::string check = platform::environment_variable("HEADRACE_CHECK").value_or("");
  if (!check.empty()) {
    if (check != "races") {
      reject(R"(HEADRACE_CHECK: expected "races" or nothing, got "{}")", check);
    }
    options.check_races = true;
  }
  return options;
}

}  // namespace

std::shared_ptr<ContextState> ContextState::create(std::shared_ptr<driver::Device> device,
                                                   const ContextOptions& options) {
  start_timer_thread();
  if (device->workers() == nullptr) start_device_watcher();
  auto context = std::make_shared<ContextState>(std::move(device), with_environment(options));
  {
    const std::lock_guard guard(registry().lock);
    add_weak(registry().contexts, context);
  }
  if (context->options_.check_races) races::start_tracking();
  if (options.watchdog.limited()) start_watchdog(context, options.watchdog.duration());
  return context;
}

ContextState::ContextState(std::shared_ptr<driver::Device> device, const ContextOptions& options)
    : device_(std::move(device)), options_(options), properties_(device_->properties()) {
  properties_.free_memory = device_->free_memory();
  pool_ =
      std::make_shared<Pool>(device_, Pool::Options{.limit = options.memory_limit,
                                                    .release_threshold = options.release_threshold,
                                                    .release_after = options.release_after,
                                                    .allocation_wait = options.allocation_wait,
                                                    .tap = tap_});
  if (const WorkerPool* const workers = device_->workers()) {
    worker_share_ = std::make_shared<WorkerShare>();
    worker_share_->limit =
        options.threads == 0 ? workers->size() : std::min(options.threads, workers->size());
    pinned_pool_ = pool_;
  } else {
    pinned_pool_ =
        std::make_shared<Pool>(device_, Pool::Options{.kind = driver::MemoryKind::pinned,
                                                      .release_after = options.release_after,
                                                      .allocation_wait = options.allocation_wait});
  }
}

std::vector<std::shared_ptr<ContextState>> ContextState::all() {
  const std::lock_guard guard(registry().lock);
  return lock_all(registry().contexts);
}

// The status alone proves nothing: it may have come through an event from another device.
void ContextState::abort_all_if_lost(const driver::Device& device, const Status& status) noexcept {
  if (!device.lost()) return;
  for (const auto& context : all()) {
    if (context->device_.get() != &device) continue;
    for (const auto& stream : context->streams()) stream->abort(status);
  }
}

std::shared_ptr<StreamState> ContextState::create_stream(const driver::QueueOptions& options,
                                                         std::size_t max_pending) {
  std::shared_ptr<StreamState> stream = StreamState::create(*this, options, max_pending);
  const std::lock_guard guard(lock_);
  add_weak(streams_, stream);
  return stream;
}

std::shared_ptr<StreamState> ContextState::legacy_stream() {
  if (const StreamState* const current = legacy_; current == nullptr || current->orphaned()) {
    const auto stream = StreamState::create(*this, {.legacy = true, .name = "legacy"}, 0);
    const std::lock_guard guard(lock_);
    // An orphan is kept alive by its work, for those who still have its address.
    if (legacy_owner_.get() == current) {
      add_weak(streams_, stream);
      legacy_owner_ = stream;
      legacy_ = stream.get();
    }
  }
  return legacy_.load()->shared_from_this();
}

std::shared_ptr<StreamState> ContextState::per_thread_stream() {
  struct Entry {
    std::weak_ptr<ContextState> context;
    std::shared_ptr<StreamState> stream;
  };
  thread_local std::vector<Entry> entries;
  static std::atomic<int> last_number = 0;

  std::erase_if(entries, [](const Entry& entry) {
    return entry.context.expired() || entry.stream->orphaned();
  });
  for (const Entry& entry : entries) {
    if (entry.context.lock().get() == this) return entry.stream;
  }
  const std::string name = fmt::format("per-thread {}", ++last_number);
  entries.push_back({weak_from_this(), create_stream({.name = name}, 0)});
  return entries.back().stream;
}

std::vector<std::shared_ptr<StreamState>> ContextState::streams() {
  std::unique_lock lock(lock_);
  std::vector<std::shared_ptr<StreamState>> alive = lock_all(streams_);
  lock.unlock();
  std::erase_if(alive, [](const auto& stream) { return stream->orphaned(); });
  return alive;
}

void ContextState::add_stall_source(const std::shared_ptr<StallSource>& source) {
  const std::lock_guard guard(lock_);
  add_weak(stall_sources_, source);
}

std::vector<std::shared_ptr<StallSource>> ContextState::stall_sources() {
  const std::lock_guard guard(lock_);
  return lock_all(stall_sources_);
}

bool ContextState::is_legacy_stream_idle() const {
  const StreamState* const legacy = legacy_;
  return legacy == nullptr || legacy->progress()->completed.reached(legacy->submitted());
}

void ContextState::add_legacy_dependencies(StreamState& stream, StreamOperation& operation) {
  const auto come_after = [&](const StreamState& other, std::uint64_t end, const char* reason) {
    // The race checker needs the edge even if this run's timing has made it moot.
    if (end == 0 || (other.progress()->completed.reached(end) && !races::tracking())) return;
    if (other.orphaned()) return;
    operation.make_extras().after.push_back({{other.progress(), end}, reason});
  };
  if (stream.legacy_order() == nullptr) {
    const StreamState& legacy = *legacy_;
    std::uint64_t end = legacy.submitted();
    if (stream.priority() < legacy.priority() && !legacy.progress()->completed.reached(end))
      end = std::min(end, legacy.legacy_order()->last_before(operation));
    return come_after(legacy, end, "earlier work in the legacy stream");
  }
  for (const auto& other : streams()) {
    if (other.get() != &stream && !other->non_blocking()) {
      come_after(*other, other->submitted(),
                 "earlier work in blocking streams, as all legacy work does");
    }
  }
}

void ContextState::throw_closed() const {
  fail(ErrorCode::unavailable, "the context on {} has been shut down", properties_.id);
}

ContextCounters ContextState::counters() const {
  return {.launches = launches_,
          .bytes_moved = bytes_moved_,
          .stream_time = Clock::duration(stream_time_),
          .uptime = Clock::now() - created_};
}

void ContextState::add_race(const std::string& report) {
  const std::lock_guard guard(lock_);
  if (races_.size() < max_kept_races) races_.push_back(report);
}

std::vector<std::string> ContextState::races() {
  const std::lock_guard guard(lock_);
  return races_;
}

}  // namespace headrace::detail
