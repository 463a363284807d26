#include "headrace/execution_context.hpp"

#include "execution/health.hpp"
#include "execution/task_scheduler.hpp"
#include "platform/process.hpp"
#include "platform/processor.hpp"
#include "runtime/context_state.hpp"
#include "runtime/handles.hpp"

namespace headrace {
namespace {

// A thread's own objects are destroyed before the static ones, so this tells that the process is
// exiting to a static ExecutionContext that the same thread made or used.
constinit thread_local bool thread_is_ending = false;
constexpr auto patience_at_exit = std::chrono::seconds(1);

void watch_for_thread_end() {
  struct Watch {
    ~Watch() { thread_is_ending = true; }
  };
  thread_local const Watch watch;
}

// Where static objects are destroyed first, an exit handler tells instead. Handlers and static
// destructors run in reverse order, so it is added at the first submission after a context was
// made.
constinit std::atomic<bool> has_new_context = false, exit_has_begun = false;

void watch_for_exit() {
  if constexpr (!platform::exit_ends_thread_first) {
    // Handlers are never freed, and a program that makes so many contexts makes no static ones.
    static constinit std::atomic<int> handlers_left = 100'000;
    if (has_new_context && has_new_context.exchange(false) && handlers_left > 0) {
      --handlers_left;
      platform::at_exit([] { exit_has_begun = true; });
    }
  }
}

/// Owned by the handles alone, whereas work in progress owns the scheduler too.
struct Owner {
  Owner(Context context, ExecutionOptions options)
      : scheduler(std::make_shared<detail::TaskScheduler>(std::move(context), std::move(options))) {
    detail::Handles::state(scheduler->services.context)->add_stall_source(scheduler);
  }
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;

  ~Owner() {
    // A forked child has none of the threads that were running the operations.
    if (generation != process_generation()) return;
    const Future<void> closed = scheduler->lifecycle.shutdown();
    // One of Headrace's threads may be running the very operation that the shutdown waits for.
    if (on_library_thread() || detail::Transaction::disposing_here()) return;
    closed.wait_for(thread_is_ending || exit_has_begun ? Timeout(patience_at_exit) : Timeout());
  }

  const std::shared_ptr<detail::TaskScheduler> scheduler;
  const std::uint32_t generation = process_generation();
};

}  // namespace

ExecutionContext::ExecutionContext(Context context, ExecutionOptions options) {
  watch_for_thread_end();
  const auto owner = std::make_shared<Owner>(std::move(context), std::move(options));
  scheduler_ = {owner, owner->scheduler.get()};
  has_new_context = true;
}

void ExecutionContext::submit(std::string id, std::unique_ptr<detail::OperationBody> body,
                              const OperationOptions& options) const {
  watch_for_thread_end();
  watch_for_exit();
  scheduler_->submit(std::move(id), std::move(body), options);
}

void ExecutionContext::add_dependency(const std::string& dependent,
                                      const std::string& dependency) const {
  scheduler_->add_dependency(dependent, dependency);
}

Future<void> ExecutionContext::pause(std::stop_token stop_token) const {
  return scheduler_->lifecycle.pause(stop_token);
}

void ExecutionContext::resume() const { scheduler_->lifecycle.resume(); }
bool ExecutionContext::is_paused() const {
  const std::unique_lock lock = scheduler_->lock();
  return scheduler_->lifecycle.paused();
}

void ExecutionContext::track_resource(std::string id, void* handle, std::string type,
                                      std::size_t bytes, std::function<void(void*)> deleter) const {
  scheduler_->resources.track({std::move(id), handle, std::move(type), bytes, std::move(deleter)});
}

void* ExecutionContext::use_resource(const std::string& id) const {
  return scheduler_->resources.use(id);
}

Future<void> ExecutionContext::untrack_resource(const std::string& id, bool release) const {
  return scheduler_->resources.untrack(id, release);
}

Future<HealthReport> ExecutionContext::check_health(std::stop_token stop_token) const {
  return detail::check_health(*scheduler_, stop_token);
}

std::string ExecutionContext::describe_stalls() const {
  return scheduler_->services.context.describe_stalls();
}
ExecutionStatistics ExecutionContext::statistics() const { return scheduler_->statistics(); }
Context ExecutionContext::context() const { return scheduler_->services.context; }
StreamPool ExecutionContext::stream_pool() const { return scheduler_->services.streams; }
EventManager ExecutionContext::event_manager() const { return scheduler_->services.events; }
ErrorHandler ExecutionContext::error_handler() const { return scheduler_->services.errors; }

bool ExecutionContext::is_apple_silicon() const {
  return platform::is_apple_silicon() ||
         scheduler_->services.context.properties().name.starts_with("Apple M");
}

Future<void> ExecutionContext::shutdown() const { return scheduler_->lifecycle.shutdown(); }

}  // namespace headrace
