#include "c/calls.hpp"

using namespace headrace;
using namespace headrace::c;

namespace {

SpanOptions span_options_of(const hr_span_options* options) {
  const hr_span_options given = options_of(options);
  SpanOptions known{
      .type = string_or_empty(given.type),
      .memory_bytes = given.memory_bytes,
      .buffer_sizes = vector_of(given.buffer_sizes, given.buffer_count, "buffer_sizes"),
      .stream = get_optional(given.stream),
      .flops = given.flops};
  if (const std::uint32_t* const size = given.workgroup_size) {
    known.workgroup_size = Dim3{size[0], size[1], size[2]};
  }
  const auto keys = strings_of(given.metadata_keys, given.metadata_count, "metadata_keys");
  const auto values = strings_of(given.metadata_values, given.metadata_count, "metadata_values");
  for (std::size_t index = 0; index < keys.size(); ++index)
    known.metadata[keys[index]] = values[index];
  return known;
}

ReportFormat to_format(hr_format format) {
  return enum_of(format, ReportFormat::html, "hr_format");
}

}  // namespace

hr_status* hr_monitor_create(const hr_monitor_options* options, hr_monitor** monitor) {
  return give(__func__, monitor, [&] {
    const hr_monitor_options given = options_of(options);
    MonitorOptions known{.calibrate = given.no_calibration == 0};
    set_if_given(known.max_events, given.max_events);
    set_if_given(known.analysis_interval, given.analysis_interval_ns);
    return UserData::hand_over(given.user, given.cleanup, [&](const User& data) {
      if (given.on_report != nullptr) {
        known.on_report = [handler = given.on_report, data](const PerformanceReport& report) {
          handler(data->get(), lend<hr_report>(share(report)).get());
        };
      }
      return Monitor(std::move(known));
    });
  });
}

hr_status* hr_monitor_add_device(hr_monitor* monitor, hr_context* context) {
  return call(__func__, [&] { get(monitor).add_device(get(context)); });
}

hr_status* hr_monitor_set_enabled(hr_monitor* monitor, int32_t enabled) {
  return call(__func__, [&] { get(monitor).set_enabled(enabled != 0); });
}

hr_status* hr_monitor_is_enabled(hr_monitor* monitor, int32_t* enabled) {
  return give(__func__, enabled, [&] { return get(monitor).enabled(); });
}

hr_status* hr_monitor_should_analyze(hr_monitor* monitor, int32_t* due) {
  return give(__func__, due, [&] { return get(monitor).should_analyze(); });
}

hr_status* hr_monitor_start_span(hr_monitor* monitor, const char* name, hr_context* context,
                                 const hr_span_options* options, hr_span** span) {
  return give(__func__, span, [&] {
    return get(monitor).start_operation(string_of(name, "the name"), get(context),
                                        span_options_of(options));
  });
}

hr_status* hr_span_end(hr_span* span) {
  return call(__func__, [&] { get(span).end(); });
}

hr_status* hr_monitor_analyze(hr_monitor* monitor, int64_t window_ns, hr_report** report) {
  return give(__func__, report, [&] {
    const Monitor recorder = get(monitor);
    const Timeout window = timeout_of(window_ns);
    return share(window.limited() ? recorder.analyze(window.duration()) : recorder.analyze());
  });
}

hr_status* hr_report_get_summary(hr_report* report, hr_report_summary* summary) {
  return fill(__func__, summary, [&] {
    const Shared<PerformanceReport> all = get(report);
    const RunCounts& runs = all->runs.counts;
    return hr_report_summary{.verdict = all->verdict.c_str(),
                             .window_ns = all->window.count(),
                             .events = all->events,
                             .dropped_events = all->dropped_events,
                             .device_count = all->devices.size(),
                             .finding_count = all->findings.size(),
                             .runs_succeeded = runs.succeeded,
                             .runs_failed = runs.failed,
                             .runs_cancelled = runs.cancelled,
                             .runs_missed_deadline = runs.missed_deadline,
                             .run_latency = to_c(all->runs.latency)};
  });
}

hr_status* hr_report_device(hr_report* report, size_t index, hr_device_report* device) {
  return fill(__func__, device, [&] {
    const Shared<PerformanceReport> all = get(report);
    const DeviceReport& found = element_at(all->devices, index);
    return hr_device_report{.device = found.device.c_str(),
                            .utilization = found.utilization,
                            .busy_ns = found.busy.count(),
                            .operations = found.operations,
                            .queue_wait = to_c(found.queue_wait),
                            .transfer_share = found.transfer_share,
                            .gigabytes_per_second = found.gigabytes_per_second,
                            .gigaflops = found.gigaflops,
                            .peak_bytes_in_use = found.peak_bytes_in_use};
  });
}

hr_status* hr_report_finding(hr_report* report, size_t index, hr_finding* finding) {
  return fill(__func__, finding, [&] {
    const Shared<PerformanceReport> all = get(report);
    const Finding& found = element_at(all->findings, index);
    return hr_finding{.kind = name_in_c(found.kind),
                      .severity = name_in_c(found.severity),
                      .device = found.device.c_str(),
                      .message = found.message.c_str(),
                      .advice = found.advice.c_str(),
                      .gain = found.gain};
  });
}

hr_status* hr_report_format(hr_report* report, hr_format format, hr_text** text) {
  return give(__func__, text, [&] { return share(get(report)->format(to_format(format))); });
}

hr_status* hr_report_save(hr_report* report, const char* path, hr_format format) {
  return call(__func__, [&] { get(report)->save(path_of(path), to_format(format)); });
}
