// Prometheus's text format. Labels are devices, kinds of finding, and bounded sets of types,
// streams and names of runs. Names of nodes and spans never become labels.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/text.hpp"
#include "monitor/analysis/analysis.hpp"
#include "monitor/exports/exports.hpp"

namespace headrace::monitor {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char byte : valid_utf8(value)) {
    if (byte == '"' || byte == '\\' || byte == '\n') text += '\\';
    text += byte == '\n' ? 'n' : byte;
  }
  return text + '"';
}

/// Gathers samples in any order, since the format wants each metric's together.
class Metrics {
 public:
  /// The values of one metric, by their labels.
  using Samples = std::map<std::string, double>;

  Samples& operator()(std::string_view name, std::string_view help) {
    Metric& metric = metrics_[name];
    metric.help = help;
    return metric.samples;
  }

  std::string text() const {
    std::string text;
    for (const auto& [name, metric] : metrics_) {
      text += fmt::format("# HELP headrace_{0} {1}\n# TYPE headrace_{0} {2}\n", name, metric.help,
                          name.ends_with("_total") ? "counter" : "gauge");
      for (const auto& [labels, value] : metric.samples) {
        text += fmt::format("headrace_{}{} {}\n", name, labels.empty() ? "" : '{' + labels + '}',
                            value);
      }
    }
    return text;
  }

 private:
  struct Metric {
    std::string_view help;
    Samples samples;
  };
  std::map<std::string_view, Metric> metrics_;
};

void add_percentiles(Metrics::Samples& samples, const std::string& labels,
                     const TimePercentiles& times) {
  for (const auto& [percentile, time] :
       {std::pair("50", times.p50), {"95", times.p95}, {"99", times.p99}, {"100", times.max}}) {
    samples[labels + ',' + label("percentile", percentile)] = seconds(time);
  }
}

void add_device(Metrics& metrics, const DeviceReport& device) {
  const std::string labels = label("device", device.device);
  const auto set = [&](std::string_view name, std::string_view help, std::optional<double> value,
                       double unit = 1) {
    if (value) metrics(name, help)[labels] = *value * unit;
  };
  set("device_utilization_ratio", "The share of the window in which the device was busy.",
      device.utilization);
  set("device_waiting_seconds", "Idle time in which a stream was waiting.",
      seconds(device.waiting));
  set("device_operations", "Operations in the window.", device.operations);
  set("device_running_operations", "Operations that had not ended.", device.running);
  set("device_failed_operations", "Operations that failed in the window.", device.failed);
  set("device_transfer_ratio", "The share of busy time in which a copy ran.",
      device.transfer_share);
  set("device_flops_per_second", "Arithmetic while busy.", device.gigaflops, 1e9);
  set("device_peak_flops_per_second", "The measured peak of arithmetic.", device.peak_gigaflops,
      1e9);
  set("device_bytes_per_second", "Memory traffic while busy.", device.gigabytes_per_second, 1e9);
  set("device_peak_bytes_per_second", "The measured peak of memory traffic.",
      device.peak_gigabytes_per_second, 1e9);
  if (device.peak_gigaflops || device.peak_gigabytes_per_second) {
    set("device_peaks_contended", "1 if other work competed with the measurement of the peaks.",
        device.peaks_contended ? 1 : 0);
  }
  set("device_temperature_celsius", "The device's temperature.", device.temperature_celsius);
  set("device_power_watts", "The device's power draw.", device.power_watts);
  set("pool_used_bytes", "Pool memory in buffers.", device.pool.bytes_in_use);
  set("pool_peak_used_bytes", "The most pool memory in buffers within the window.",
      device.peak_bytes_in_use);
  set("pool_reserved_bytes", "Memory that the pool has taken from the device.",
      device.pool.bytes_reserved);
  set("pool_limit_bytes", "The most that the pool may take.", device.pool.limit);
  set("pool_allocations_total", "Allocations since the context was made.", device.pool.allocations);
  add_percentiles(metrics("queue_wait_seconds", "From submission to start."), labels,
                  device.queue_wait);
}

void add_types(Metrics& metrics, const DeviceReport& device,
               const std::set<std::string>& admitted) {
  for (const TypeReport& type : device.types) {
    const bool own = admitted.contains(type.type);
    const std::string labels =
        label("device", device.device) + ',' + label("type", own ? type.type : "other");
    metrics("work_operations", "Finished operations and kernels in the window.")[labels] +=
        static_cast<double>(type.count);
    metrics("work_seconds", "Their total time.")[labels] += seconds(type.total);
    if (own)
      add_percentiles(metrics("work_latency_seconds", "From start to end."), labels, type.latency);
  }
}

// The counts come from the tally, not the window, so that they never fall. The tally also decides
// which names are labels.
void add_run_series(Metrics::Samples& counters, Metrics::Samples& latencies, std::string_view key,
                    const std::string& device, const trace::RunTally& tally,
                    const std::vector<RunReport>& window) {
  const auto labels_of = [&](std::string_view name) {
    return label("device", device) + ',' + label(key, name);
  };
  const auto count = [&](std::string_view name, const trace::RunTally::Counts& counts) {
    constexpr std::array outcomes = {"succeeded", "failed", "cancelled", "missed_deadline"};
    for (std::size_t index = 0; index < outcomes.size(); ++index)
      counters[labels_of(name) + ',' + label("outcome", outcomes[index])] +=
          static_cast<double>(counts[index]);
  };
  for (const auto& [name, counts] : tally.named) count(name, counts);
  if (tally.others != trace::RunTally::Counts()) count("other", tally.others);
  for (const RunReport& runs : window) {
    if (runs.device == device && has_latency(runs.counts) && tally.named.contains(runs.name))
      add_percentiles(latencies, labels_of(runs.name), runs.latency);
  }
}

void add_run_metrics(Metrics& metrics, const RecordedDevice& device,
                     const PerformanceReport& report) {
  add_run_series(metrics("runs_total", "Runs that have ended, by name."),
                 metrics("run_latency_seconds", "From a run's submission to its end, by name."),
                 "name", device.id, device.runs.by_name, report.runs_by_name);
  add_run_series(
      metrics("stream_runs_total", "Runs that have ended, by stream."),
      metrics("stream_run_latency_seconds", "From a run's submission to its end, by stream."),
      "stream", device.id, device.runs.by_stream, report.runs_by_stream);
  for (int number = 0; number <= static_cast<int>(DelayCause::unrecorded); ++number) {
    const auto cause = static_cast<DelayCause>(number);
    const auto count =
        std::ranges::count_if(report.missed_deadlines, [&](const MissedDeadline& miss) {
          return miss.cause == cause && miss.device == device.id;
        });
    metrics("missed_deadline_causes",
            "The window's latest 100 missed deadlines, by what took most of the time.")
        [label("device", device.id) + ',' + label("cause", to_string(cause))] =
            static_cast<double>(count);
  }
}

// Every kind is there, so that a series does not vanish when its fault is mended.
void add_findings(Metrics& metrics, const DeviceReport& device,
                  const std::vector<Finding>& findings) {
  for (int number = 0; number <= static_cast<int>(FindingKind::fallback); ++number) {
    const auto kind = static_cast<FindingKind>(number);
    const auto found = std::ranges::find_if(findings, [&](const Finding& each) {
      return each.kind == kind && each.device == device.device;
    });
    const std::string labels =
        label("device", device.device) + ',' + label("kind", to_string(kind));
    metrics("finding_severity",
            "0 for no finding, 1 for info, 2 for warning, 3 for critical.")[labels] =
        found != findings.end() ? static_cast<int>(found->severity) + 1 : 0;
    metrics("finding_gain_ratio",
            "The most that mending the fault saves, as a share of the time.")[labels] =
        found != findings.end() ? found->gain : 0;
  }
}

}  // namespace

std::string to_prometheus(const PerformanceReport& report) {
  Metrics metrics;
  metrics("window_seconds", "The time that the gauges cover.")[""] = seconds(report.window);
  metrics("dropped_events_total", "Events that the record had no room for.")[""] =
      static_cast<double>(report.dropped_events);
  metrics("balance_ratio", "The devices' mean utilisation over the highest.")[""] = report.balance;
  metrics("scaling_efficiency_ratio", "The mean share of busy devices, while any was busy.")[""] =
      report.scaling_efficiency;
  metrics("waiting_on_each_other_seconds", "Idle time spent waiting for another device.")[""] =
      seconds(report.waiting_on_each_other);
  metrics("critical_path_seconds", "The length of the critical path.")[""] =
      seconds(report.critical_path.duration);
  for (const DeviceReport& device : report.devices) {
    add_device(metrics, device);
    add_types(metrics, device, Analysis::of(report).metric_types);
    add_findings(metrics, device, report.findings);
  }
  for (const RecordedDevice& device : Analysis::of(report).recording.devices)
    add_run_metrics(metrics, device, report);
  return metrics.text();
}

}  // namespace headrace::monitor
