// The monitor and its reports.

#include "headrace/monitor.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "base/fail.hpp"
#include "interpreter.hpp"

namespace headrace::python {
namespace {

using Seconds = std::chrono::nanoseconds;
using ReportHandler = Hinted<"collections.abc.Callable[[PerformanceReport], object]">;

/// Its last handle waits for a running `on_report`, which needs the GIL.
struct PythonMonitor : Monitor {
  using Monitor::Monitor;
  PythonMonitor(const PythonMonitor&) = delete;
  PythonMonitor& operator=(const PythonMonitor&) = delete;
  ~PythonMonitor() {
    const WithoutGil unlocked;
    const Monitor last = std::move(*static_cast<Monitor*>(this));
  }
};

std::function<void(const PerformanceReport&)> to_report_handler(nb::handle function) {
  if (function.is_none()) return {};
  return [function = hold_callable(function)](const PerformanceReport& report) {
    with_gil([&] {
      call(imported("headrace._futures", "call_and_report"),
           nb::make_tuple(function.get(), PerformanceReport(report)));
    });
  };
}

OperationHandle start_operation(const PythonMonitor& self, const std::string& name,
                                const Context& context, const std::string& type,
                                std::size_t memory_bytes, std::vector<std::uint32_t> workgroup,
                                const std::vector<std::size_t>& buffer_sizes,
                                const std::optional<std::map<std::string, std::string>>& metadata,
                                const std::optional<Stream>& stream, double flops) {
  SpanOptions options{.type = type,
                      .memory_bytes = memory_bytes,
                      .buffer_sizes = buffer_sizes,
                      .stream = stream,
                      .flops = flops};
  if (metadata) options.metadata = *metadata;
  if (workgroup.size() > 3) reject("a workgroup has up to 3 sizes, not {}", workgroup.size());
  if (!workgroup.empty()) {
    workgroup.resize(3, 1);
    options.workgroup_size = {workgroup[0], workgroup[1], workgroup[2]};
  }
  return self.start_operation(name, context, options);
}

void bind_findings(nb::module_& module) {
  nb::enum_<FindingKind>(module, "FindingKind")
      .value("idle_device", FindingKind::idle_device)
      .value("launch_bound", FindingKind::launch_bound)
      .value("transfer_bound", FindingKind::transfer_bound)
      .value("low_bandwidth", FindingKind::low_bandwidth)
      .value("synchronization", FindingKind::synchronization)
      .value("imbalance", FindingKind::imbalance)
      .value("poor_workgroup_size", FindingKind::poor_workgroup_size)
      .value("memory_pressure", FindingKind::memory_pressure)
      .value("missed_deadline", FindingKind::missed_deadline)
      .value("failure", FindingKind::failure)
      .value("under_roofline", FindingKind::under_roofline)
      .value("fallback", FindingKind::fallback);
  nb::enum_<Severity>(module, "Severity")
      .value("info", Severity::info)
      .value("warning", Severity::warning)
      .value("critical", Severity::critical);
  Record<Finding::Evidence>(module, "Evidence", "The name ends in its unit.")
      .field("name", &Finding::Evidence::name)
      .field("value", &Finding::Evidence::value);
  Record<Finding>(module, "Finding", "Mending this alone saves at most `saving` seconds.")
      .field("kind", &Finding::kind)
      .field("severity", &Finding::severity)
      .field("device", &Finding::device)
      .field("message", &Finding::message)
      .field("advice", &Finding::advice)
      .field("evidence", &Finding::evidence)
      .field("saving", &Finding::saving)
      .field("gain", &Finding::gain);
}

void bind_report_parts(nb::module_& module) {
  Record<TimePercentiles>(module, "TimePercentiles", "All are zero where nothing was measured.")
      .field("p50", &TimePercentiles::p50)
      .field("p95", &TimePercentiles::p95)
      .field("p99", &TimePercentiles::p99)
      .field("max", &TimePercentiles::max);
  Record<TypeReport>(module, "TypeReport", "The finished work of one type on one device.")
      .field("type", &TypeReport::type)
      .field("count", &TypeReport::count)
      .field("total", &TypeReport::total)
      .field("latency", &TypeReport::latency);
  Record<DeviceReport>(module, "DeviceReport", "What one device did in the window.")
      .field("device", &DeviceReport::device)
      .field("name", &DeviceReport::name)
      .field("utilization", &DeviceReport::utilization)
      .field("observed", &DeviceReport::observed)
      .field("busy", &DeviceReport::busy)
      .field("waiting", &DeviceReport::waiting)
      .field("operations", &DeviceReport::operations)
      .field("running", &DeviceReport::running)
      .field("failed", &DeviceReport::failed)
      .field("queue_wait", &DeviceReport::queue_wait)
      .field("types", &DeviceReport::types)
      .field("transfer_share", &DeviceReport::transfer_share)
      .field("gigabytes_per_second", &DeviceReport::gigabytes_per_second)
      .field("gigaflops", &DeviceReport::gigaflops)
      .field("peak_gigabytes_per_second", &DeviceReport::peak_gigabytes_per_second)
      .field("peak_gigaflops", &DeviceReport::peak_gigaflops)
      .field("pool", &DeviceReport::pool)
      .field("peak_bytes_in_use", &DeviceReport::peak_bytes_in_use)
      .field("temperature_celsius", &DeviceReport::temperature_celsius)
      .field("power_watts", &DeviceReport::power_watts)
      .field("peaks_contended", &DeviceReport::peaks_contended);
  Record<OperatorReport>(module, "OperatorReport", "The finished work of one name on one device.")
      .field("device", &OperatorReport::device)
      .field("name", &OperatorReport::name)
      .field("type", &OperatorReport::type)
      .field("kernel", &OperatorReport::kernel)
      .field("count", &OperatorReport::count)
      .field("total", &OperatorReport::total)
      .field("max", &OperatorReport::max)
      .field("flops", &OperatorReport::flops)
      .field("bytes", &OperatorReport::bytes)
      .field("share", &OperatorReport::share);
  Record<CriticalPath::Part>(module, "CriticalPathPart", "The path's work of one name.")
      .field("device", &CriticalPath::Part::device)
      .field("name", &CriticalPath::Part::name)
      .field("count", &CriticalPath::Part::count)
      .field("total", &CriticalPath::Part::total);
  Record<CriticalPath>(module, "CriticalPath",
                       "The chain of work that decided when the last ended.")
      .field("duration", &CriticalPath::duration)
      .field("busy", &CriticalPath::busy)
      .field("operations", &CriticalPath::operations)
      .field("parts", &CriticalPath::parts);
}

void bind_run_reports(nb::module_& module) {
  Record<RunCounts>(module, "RunCounts", "How runs ended. Each run is in one count.")
      .field("succeeded", &RunCounts::succeeded)
      .field("failed", &RunCounts::failed)
      .field("cancelled", &RunCounts::cancelled)
      .field("missed_deadline", &RunCounts::missed_deadline)
      ->def("total", &RunCounts::total);
  Record<RunReport>(module, "RunReport", "The runs of one stream, or of one name, on one device.")
      .field("device", &RunReport::device)
      .field("name", &RunReport::name)
      .field("counts", &RunReport::counts)
      .field("latency", &RunReport::latency);
  nb::enum_<DelayCause>(module, "DelayCause", "What a run's time went to.")
      .value("own_work", DelayCause::own_work)
      .value("earlier_work", DelayCause::earlier_work)
      .value("wait", DelayCause::wait)
      .value("other_streams", DelayCause::other_streams)
      .value("submission", DelayCause::submission)
      .value("memory", DelayCause::memory)
      .value("unrecorded", DelayCause::unrecorded);
  Record<MissedDeadline>(module, "MissedDeadline", "A late run, and what took most of its time.")
      .field("device", &MissedDeadline::device)
      .field("stream", &MissedDeadline::stream)
      .field("name", &MissedDeadline::name)
      .field("allowed", &MissedDeadline::allowed)
      .field("latency", &MissedDeadline::latency)
      .field("cause", &MissedDeadline::cause)
      .field("delay", &MissedDeadline::delay)
      .field("behind", &MissedDeadline::behind)
      .field("behind_stream", &MissedDeadline::behind_stream);
}

void bind_report(nb::module_& module) {
  nb::enum_<ReportFormat>(module, "ReportFormat")
      .value("text", ReportFormat::text)
      .value("json", ReportFormat::json)
      .value("chrome_trace", ReportFormat::chrome_trace)
      .value("prometheus", ReportFormat::prometheus)
      .value("html", ReportFormat::html);
  Record<DevicePeriods>(module, "DevicePeriods",
                        "Starts and ends, as time.monotonic() has them on Linux.")
      .field("observed", &DevicePeriods::observed)
      .field("busy", &DevicePeriods::busy);
  using Report = PerformanceReport;
  Record<Report>(module, "PerformanceReport", "What a monitor has found in a window of time.")
      .field("window", &Report::window)
      .field("active", &Report::active)
      .field("events", &Report::events)
      .field("dropped_events", &Report::dropped_events)
      .field("verdict", &Report::verdict)
      .field("findings", &Report::findings)
      .field("devices", &Report::devices)
      .field("operators", &Report::operators)
      .field("balance", &Report::balance)
      .field("scaling_efficiency", &Report::scaling_efficiency)
      .field("waiting_on_each_other", &Report::waiting_on_each_other)
      .field("critical_path", &Report::critical_path)
      .field("runs", &Report::runs)
      .field("runs_by_stream", &Report::runs_by_stream)
      .field("runs_by_name", &Report::runs_by_name)
      .field("missed_deadlines", &Report::missed_deadlines)
      .field("lifetime_runs", &Report::lifetime_runs)
      ->def("format", &Report::format, "format"_a, nb::call_guard<WithoutGil>())
      .def("periods", &Report::periods, "device"_a, "Of the one of the devices at that place.")
      .def("summary", &Report::summary)
      .def("save", &Report::save, "path"_a, "format"_a, nb::call_guard<WithoutGil>());
}

}  // namespace

void bind_monitor(nb::module_& module) {
  bind_findings(module);
  bind_report_parts(module);
  bind_run_reports(module);
  bind_report(module);
  nb::class_<OperationHandle>(module, "OperationHandle",
                              "A span. It ends with end(), or with its with block.")
      .def("end", [](const OperationHandle& self) { self.end(); })
      .def(
          "__enter__", [](nb::handle_t<OperationHandle> self) -> Hinted<"typing.Self"> {
            return nb::borrow(self);
          })
      .def("__exit__", [](const OperationHandle& self, const nb::args&) { self.end(); });

  const MonitorOptions defaults;
  nb::class_<PythonMonitor>(module, "Monitor",
                            "Records what devices do, and says where the time went.")
      .def(
          "__init__",
          [](PythonMonitor* self, std::size_t max_events, Seconds interval,
             const ReportHandler& on_report, bool calibrate) {
            new (self)
                PythonMonitor({max_events, interval, to_report_handler(on_report), calibrate});
          },
          nb::kw_only(), "max_events"_a = defaults.max_events,
          "analysis_interval"_a = defaults.analysis_interval, "on_report"_a = nb::none(),
          "calibrate"_a = defaults.calibrate)
      .def("add_device", &PythonMonitor::add_device, "context"_a, nb::call_guard<WithoutGil>(),
           "Records all work of the context that starts from now on.")
      .def("start_operation", &start_operation, "name"_a, "context"_a, nb::kw_only(), "type"_a = "",
           "memory_bytes"_a = 0, "workgroup_size"_a = nb::tuple(), "buffer_sizes"_a = nb::tuple(),
           "metadata"_a = nb::none(), "stream"_a = nb::none(), "flops"_a = 0.0)
      .def(
          "analyze",
          [](const PythonMonitor& self, std::optional<Seconds> window) {
            return window ? self.analyze(*window) : self.analyze();
          },
          "window"_a = nb::none(), nb::call_guard<WithoutGil>(),
          "The latest so many seconds, or all that is recorded.")
      .def("should_analyze", &PythonMonitor::should_analyze)
      .def_prop_rw("enabled", &PythonMonitor::enabled, &PythonMonitor::set_enabled);
}

}  // namespace headrace::python
