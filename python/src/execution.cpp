// ExecutionContext, its parts and its reports.

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "base/host_pool.hpp"
#include "future.hpp"
#include "headrace/execution_context.hpp"
#include "logging.hpp"

namespace headrace::python {
namespace {

using Seconds = std::chrono::nanoseconds;
using AnyObject = Hinted<"typing.Any">;

/// Is dropped on a host thread, where the shutdown goes on in the background. The collector could
/// be anywhere, and must not wait for operations that need the GIL.
struct Execution : ExecutionContext {
  using ExecutionContext::ExecutionContext;
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  ~Execution() {
    auto last = std::make_shared<std::optional<ExecutionContext>>(
        std::move(*static_cast<ExecutionContext*>(this)));
    post_to_host(continuation_priority, [last] { last->reset(); });
  }
};

template <class T>
FutureOf<T> to_future(const Future<T>& future) {
  return AnyFuture(future, [](const T& value) { return nb::cast(value, nb::rv_policy::copy); });
}

FutureOf<AnyObject> execute(
    const Execution& self, const std::string& id,
    const Hinted<"collections.abc.Callable[[OperationInfo], object]">& function,
    const Hinted<"collections.abc.Sequence[str | Future[typing.Any]]">& depends_on, int priority,
    Timeout timeout, int retries, const OptionalStopToken& stop_token) {
  OperationOptions options{{}, priority, timeout, retries, stop_token.value_or(std::stop_token())};
  if (nb::isinstance<nb::str>(depends_on)) throw nb::type_error("depends_on must be a list");
  for (const nb::handle each : depends_on) {
    if (std::string name; nb::try_cast(each, name)) {
      options.depends_on.emplace_back(name);
    } else if (nb::isinstance<AnyFuture>(each)) {
      options.depends_on.emplace_back(nb::cast<const AnyFuture&>(each).typed());
    } else {
      throw nb::type_error("a dependency is an operation's id or a Future");
    }
  }
  const auto body = [function = hold_callable(function)](OperationInfo& info) {
    return with_gil(
        [&] { return as_future(call(function.get(), nb::make_tuple(OperationInfo(info)))); });
  };
  return AnyFuture(self.execute(id, body, options));
}

void track_resource(const Execution& self, const std::string& id, const Hinted<"object">& resource,
                    const std::string& type, std::size_t size,
                    const Hinted<"collections.abc.Callable[[typing.Any], object]">& deleter) {
  const Held function = deleter.is_none() ? Held() : hold_callable(deleter);
  self.track_resource(id, resource.ptr(), type, size, [function, resource = Held(resource)] {
    if (!function.get()) return;
    with_gil([&] { call(function.get(), nb::make_tuple(resource.get())); });
  });
}

Hinted<"dict[headrace.errors.ErrorCode, int]"> errors_by_code(const ErrorStatistics& self) {
  const nb::object counts = nb::dict();
  for (const auto& [code, count] : self.by_code) {
    counts[imported("headrace.errors", "ErrorCode")(static_cast<int>(code))] = count;
  }
  return counts;
}

void bind_parts(nb::module_& module) {
  Record<StreamPoolStatistics>(module, "StreamPoolStatistics",
                               "The streams that are lent to operations.")
      .field("in_use", &StreamPoolStatistics::in_use)
      .field("idle", &StreamPoolStatistics::idle)
      .field("created", &StreamPoolStatistics::created)
      .field("reused", &StreamPoolStatistics::reused);
  nb::class_<StreamPool>(module, "StreamPool", "Lends non-blocking streams of one context.")
      .def("acquire", &StreamPool::acquire, "priority"_a = 0)
      .def("release", &StreamPool::release, "stream"_a)
      .def("statistics", &StreamPool::statistics);

  Record<EventStatistics>(module, "EventStatistics", "The events and timings of an EventManager.")
      .field("created", &EventStatistics::created)
      .field("pending", &EventStatistics::pending)
      .field("timings", &EventStatistics::timings)
      .field("total_time", &EventStatistics::total_time)
      .field("longest_time", &EventStatistics::longest_time);
  Record<NamedEvent>(module, "NamedEvent", "An event of an EventManager.")
      .field("name", &NamedEvent::name)
      .field("event", &NamedEvent::event);
  nb::class_<EventManager>(module, "EventManager", "Names events and times work with them.")
      .def("create", &EventManager::create, "stream"_a, "name"_a = "")
      .def("statistics", &EventManager::statistics)
      .def(
          "time",
          [](const EventManager& self, const Stream& stream,
             const Hinted<"collections.abc.Callable[[], object]">& submit) {
            return to_future(self.time(stream, [&] { call(submit, nb::tuple()); }));
          },
          "stream"_a, "submit"_a, "Calls submit now, and gives the device time of what it queues.")
      .def("list", &EventManager::list, "The events that have not finished, oldest first.");

  nb::enum_<BreakerState>(module, "BreakerState")
      .value("closed", BreakerState::closed)
      .value("open", BreakerState::open)
      .value("half_open", BreakerState::half_open);
  Record<ErrorStatistics>(module, "ErrorStatistics", "Failed attempts, and the circuit breaker.")
      .field("total", &ErrorStatistics::total)
      .field("breaker_openings", &ErrorStatistics::breaker_openings)
      .field("refusals", &ErrorStatistics::refusals)
      .field("breaker", &ErrorStatistics::breaker)
      ->def_prop_ro("by_code", &errors_by_code);
  nb::class_<ErrorHandler>(module, "ErrorHandler", "Counts failures and keeps the circuit breaker.")
      .def("breaker_state", &ErrorHandler::breaker_state)
      .def("reset_breaker", &ErrorHandler::reset_breaker)
      .def("statistics", &ErrorHandler::statistics);
}

void bind_reports(nb::module_& module) {
  Record<ResourceTotals>(module, "ResourceTotals", "Tracked resources.")
      .field("count", &ResourceTotals::count)
      .field("bytes", &ResourceTotals::bytes);
  using Statistics = ExecutionStatistics;
  Record<Statistics>(module, "ExecutionStatistics",
                     "Operations now, and over the context's lifetime.")
      .field("waiting", &Statistics::waiting)
      .field("queued", &Statistics::queued)
      .field("running", &Statistics::running)
      .field("awaiting", &Statistics::awaiting)
      .field("submitted", &Statistics::submitted)
      .field("succeeded", &Statistics::succeeded)
      .field("failed", &Statistics::failed)
      .field("cancelled", &Statistics::cancelled)
      .field("timed_out", &Statistics::timed_out)
      .field("retries", &Statistics::retries)
      .field("fallbacks", &Statistics::fallbacks)
      .field("success_rate", &Statistics::success_rate)
      .field("queue_time", &Statistics::queue_time)
      .field("run_time", &Statistics::run_time)
      .field("resources", &Statistics::resources)
      .field("resources_ever", &Statistics::resources_ever)
      .field("uptime", &Statistics::uptime)
      .field("streams", &Statistics::streams)
      .field("events", &Statistics::events)
      .field("errors", &Statistics::errors);
  Record<ComponentHealth>(module, "ComponentHealth",
                          "A healthy one may have issues too, as advice.")
      .field("healthy", &ComponentHealth::healthy)
      .field("issues", &ComponentHealth::issues);
  Record<HealthReport>(module, "HealthReport", "The outcome of check_health.")
      .field("healthy", &HealthReport::healthy)
      .field("components", &HealthReport::components)
      .field("issues", &HealthReport::issues)
      .field("stalls", &HealthReport::stalls)
      .field("round_trip", &HealthReport::round_trip);
}

}  // namespace

void bind_execution(nb::module_& module) {
  bind_parts(module);
  bind_reports(module);
  nb::class_<OperationInfo>(module, "OperationInfo",
                            "The stream is lent for this attempt, which ends when it has drained.")
      .def_ro("id", &OperationInfo::id)
      .def_ro("attempt", &OperationInfo::attempt)
      .def_ro("stream", &OperationInfo::stream, nb::rv_policy::copy)
      .def_ro("stop_token", &OperationInfo::stop_token, nb::rv_policy::copy);

  const ExecutionOptions defaults;
  const RecoveryOptions& recovery = defaults.recovery;
  nb::class_<Execution>(module, "ExecutionContext",
                        "Runs named operations, with dependencies, retries and tracked resources. "
                        "Leaving a with block shuts it down and waits.")
      .def(
          "__init__",
          [](Execution* self, const Context& context, const PythonLogger& logger,
             std::size_t concurrency, std::size_t history, Seconds backoff, Seconds max_backoff,
             double jitter, int breaker_threshold, Seconds breaker_cooldown,
             const std::optional<Context>& fallback, std::size_t max_pending_edges,
             Timeout health_timeout, Timeout stuck_after, Timeout unused_after) {
            new (self) Execution(context, {to_logger(logger),
                                           concurrency,
                                           history,
                                           {backoff, max_backoff, jitter, breaker_threshold,
                                            breaker_cooldown, fallback},
                                           max_pending_edges,
                                           health_timeout,
                                           stuck_after,
                                           unused_after});
          },
          "context"_a, nb::kw_only(), "logger"_a = nb::none(),
          "concurrency"_a = defaults.concurrency, "history"_a = defaults.history,
          "backoff"_a = recovery.backoff, "max_backoff"_a = recovery.max_backoff,
          "jitter"_a = recovery.jitter, "breaker_threshold"_a = recovery.breaker_threshold,
          "breaker_cooldown"_a = recovery.breaker_cooldown, "fallback"_a = nb::none(),
          "max_pending_edges"_a = defaults.max_pending_edges,
          "health_timeout"_a.none() = defaults.health_timeout.duration(),
          "stuck_after"_a.none() = defaults.stuck_after.duration(),
          "unused_after"_a.none() = defaults.unused_after.duration())
      .def("execute", &execute, "id"_a, "function"_a, nb::kw_only(), "depends_on"_a = nb::tuple(),
           "priority"_a = 0, "timeout"_a = nb::none(), "retries"_a = 0, "stop_token"_a = nb::none(),
           "Calls the function on a host thread. A Future that it returns is awaited.")
      .def("add_dependency", &Execution::add_dependency, "dependent"_a, "dependency"_a)
      .def(
          "pause",
          [](const Execution& self, const OptionalStopToken& token) -> VoidFuture {
            return AnyFuture(self.pause(token.value_or(std::stop_token())));
          },
          "stop_token"_a = nb::none(), "Refuses new operations. Done when nothing runs.")
      .def("resume", &Execution::resume)
      .def("is_paused", &Execution::is_paused)
      .def("track_resource", &track_resource, "id"_a, "resource"_a, "type"_a, "size"_a,
           "deleter"_a = nb::none(),
           "Keeps any object, of that size in bytes. The deleter is called with it.")
      .def(
          "use_resource",
          [](const Execution& self, const std::string& id) -> AnyObject {
            // No reference is dropped while this thread has the GIL.
            return nb::borrow(static_cast<PyObject*>(self.use_resource(id)));
          },
          "id"_a)
      .def(
          "untrack_resource",
          [](const Execution& self, const std::string& id, bool release) -> VoidFuture {
            return AnyFuture(self.untrack_resource(id, release));
          },
          "id"_a, "release"_a = true, "The deleter runs once the operations so far have ended.")
      .def(
          "check_health",
          [](const Execution& self, const OptionalStopToken& token) {
            return to_future(self.check_health(token.value_or(std::stop_token())));
          },
          "stop_token"_a = nb::none())
      .def("describe_stalls", &Execution::describe_stalls)
      .def("statistics", &Execution::statistics)
      .def_prop_ro("context", &Execution::context)
      .def_prop_ro("stream_pool", &Execution::stream_pool)
      .def_prop_ro("event_manager", &Execution::event_manager)
      .def_prop_ro("error_handler", &Execution::error_handler)
      .def("is_apple_silicon", &Execution::is_apple_silicon)
      .def(
          "shutdown",
          [](const Execution& self) -> VoidFuture { return AnyFuture(self.shutdown()); },
          "Refuses new operations. Done when the rest have ended and the resources are released.")
      .def(
          "__enter__",
          [](nb::handle_t<Execution> self) -> Hinted<"typing.Self"> { return nb::borrow(self); })
      .def("__exit__",
           [](const Execution& self, const nb::args&) { AnyFuture(self.shutdown()).result(); });
}

}  // namespace headrace::python
