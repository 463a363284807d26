#include "execution/health.hpp"

#include <numeric>
#include <utility>

#include "base/host_pool.hpp"
#include "base/text.hpp"
#include "execution/task_scheduler.hpp"

namespace headrace::detail {
namespace {

constexpr std::size_t max_listed = 20;
constexpr double memory_pressure = 0.9;
constexpr std::size_t probe_words = 64;

double in_seconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

/// Up to the device, across it and back. The pattern differs each time, so stale memory fails.
Future<void> round_trip(const Context& context) {
  std::vector<std::uint32_t> pattern(probe_words);
  std::iota(pattern.begin(), pattern.end(),
            static_cast<std::uint32_t>(Clock::now().time_since_epoch().count()));
  const std::size_t bytes = probe_words * sizeof(std::uint32_t);
  const Stream stream = context.create_stream({.priority = context.priority_range().most_urgent,
                                               .non_blocking = true,
                                               .name = "health check"});
  const Buffer buffer = stream.allocate(2 * bytes);
  stream.upload(buffer, pattern);
  stream.copy(buffer.slice(bytes, bytes), buffer.slice(0, bytes));
  // A copy this small never reaches the CPU's workers, so a kernel shows that they respond.
  if (context.properties().kind == DeviceKind::cpu) {
    stream.launch(Kernel("health check", {.cpu = [](const KernelBlock&) {}}), {});
  }
  return stream.download<std::uint32_t>(buffer.slice(bytes, bytes))
      .then([pattern](const std::vector<std::uint32_t>& back) {
        if (back != pattern) fail(ErrorCode::internal, "it gave back other data than it was sent");
      });
}

std::string describe_state(const Task& task) {
  if (task.phase == Task::Phase::running) return "is running";
  if (task.abandoned()) return "was stopped, but the future that it returned is not ready";
  if (task.phase == Task::Phase::awaiting) {
    const bool known = !task.awaits().empty() && !task.awaits().back()->settled;
    return "awaits the future that it returned" +
           (known ? fmt::format(", which is that of \"{}\"", task.awaits().back()->id) : "");
  }
  if (task.phase == Task::Phase::queued) return "is queued for a free slot";
  if (task.started()) return "waits for its next attempt";
  std::string text;
  std::size_t tasks = 0;
  for (const TaskPtr& need : task.needs) {
    if (need->settled || ++tasks > max_listed) continue;
    text += fmt::format("{}\"{}\"{}", text.empty() ? "" : ", ", need->id,
                        need->phase == Task::Phase::expected ? " (not submitted yet)" : "");
  }
  for (const TaskPtr& source : task.awaits()) {
    if (source->settled || ++tasks > max_listed) continue;
    text += fmt::format("{}the future of \"{}\"", text.empty() ? "" : ", ", source->id);
  }
  if (tasks < task.unmet) text += text.empty() ? "a future" : ", a future";
  return "waits for " + text;
}

void add_issue(HealthReport& report, const char* component, std::string issue,
               bool harmful = true) {
  ComponentHealth& health = report.components[component];
  if (harmful) health.healthy = report.healthy = false;
  if (health.issues.size() == max_listed) return;
  health.issues.push_back(issue);
  report.issues.push_back(std::move(issue));
}

void inspect_memory(HealthReport& report, const Context& context) {
  const PoolStatistics pool = context.memory_pool().statistics();
  const std::size_t needed = pool.bytes_in_use + pool.bytes_pending;
  const std::optional<std::size_t> most =
      pool.limit ? pool.limit : context.properties().total_memory;
  if (most && needed > memory_pressure * *most) {
    add_issue(report, "memory",
              fmt::format("memory pressure: {} of {} bytes are in use", needed, *most));
  }
}

HealthReport inspect(TaskScheduler& scheduler, const Status& trip, Clock::duration trip_time) {
  const Context& context = scheduler.services.context;
  const ExecutionOptions& options = scheduler.services.options;
  HealthReport report;
  for (const char* name : {"device", "streams", "operations", "breaker", "memory", "resources"}) {
    report.components[name];
  }
  report.round_trip = trip_time;
  if (!trip.ok()) {
    add_issue(report, trip.code() == ErrorCode::out_of_memory ? "memory" : "device",
              fmt::format("a round trip on {} failed: {}", context.device(), trip.message()));
  }
  report.stalls = context.describe_stalls();
  if (const std::size_t cycle = report.stalls.find("\ndeadlock: "); cycle != std::string::npos) {
    add_issue(report, "streams",
              report.stalls.substr(cycle + 1, report.stalls.find('\n', cycle + 1) - cycle - 1));
  }
  if (const BreakerState breaker = scheduler.services.errors.breaker_state();
      breaker != BreakerState::closed) {
    add_issue(report, "breaker",
              fmt::format("the circuit breaker is {} after device errors",
                          breaker == BreakerState::open ? "open" : "half open"));
  }
  inspect_memory(report, context);

  const Clock::time_point time = scheduler.services.now();
  const std::unique_lock lock = scheduler.lock();
  std::size_t stuck = 0;
  for (const TaskPtr& task : scheduler.active()) {
    const Clock::duration age = time - task->submitted_at;
    if (age < options.stuck_after.duration() || stuck == max_listed) break;
    if (scheduler.lifecycle.paused() && !task->in_attempt()) continue;
    ++stuck;
    add_issue(report, "operations",
              fmt::format("operation \"{}\" is stuck: after {:.1f} s it {}", task->id,
                          in_seconds(age), describe_state(*task)));
  }
  for (const auto& [id, resource] : scheduler.resources.all()) {
    const Clock::duration idle = time - resource.last_used;
    if (idle < options.unused_after.duration()) continue;
    add_issue(report, "resources",
              fmt::format("resource \"{}\" ({}, {} bytes) has been unused for {:.0f} s", id,
                          resource.type, resource.bytes, in_seconds(idle)),
              false);
  }
  return report;
}

}  // namespace

std::string describe_blocked_tasks(const TaskList& active,
                                   const StallSource::BlockedStreams& blocked) {
  std::string text;
  std::size_t listed = 0;
  for (const TaskPtr& task : active) {
    const auto stream = task->in_attempt() ? blocked.find(task->stream_id) : blocked.end();
    const bool waits = task->phase == Task::Phase::waiting || task->phase == Task::Phase::awaiting;
    if ((!waits && stream == blocked.end()) || ++listed > max_listed) continue;
    text += printable(fmt::format("operation \"{}\" {}", task->id,
                                  stream != blocked.end()
                                      ? fmt::format("waits for its stream \"{}\"", stream->second)
                                      : describe_state(*task))) +
            '\n';
  }
  if (listed > max_listed) text += fmt::format("and {} more operations\n", listed - max_listed);
  return text;
}

Future<HealthReport> check_health(TaskScheduler& scheduler, const std::stop_token& stop_token) {
  const ExecutionOptions& options = scheduler.services.options;
  const Promise<void> trip;
  const Clock::time_point start = Clock::now();
  const auto limit = std::make_shared<Timer>();
  if (options.health_timeout.limited()) {
    *limit = call_at(options.health_timeout.deadline(), [trip, wait = options.health_timeout] {
      const std::string message = fmt::format("no answer within {} s", in_seconds(wait.duration()));
      trip.set_exception(Status(ErrorCode::timeout, message).exception());
    });
  }
  Future<HealthReport> report = trip.future().then(
      [alive = scheduler.shared_from_this(), start, limit](const Future<void>& ended) {
        limit->cancel();
        return inspect(*alive, ended.status(), Clock::now() - start);
      });
  cancel_on_stop(report, stop_token);
  // Even submitting may hang on a sick driver, so it is not done on the caller's thread.
  post_to_host(continuation_priority, [trip, probed = scheduler.services.context] {
    fulfil(trip, [&] { return round_trip(probed); });
  });
  return report;
}

}  // namespace headrace::detail
