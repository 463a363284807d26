// Every figure of a report, under the name of its member. Times are in seconds.

#include "monitor/exports/exports.hpp"
#include "monitor/exports/json_writer.hpp"

namespace headrace::monitor {
namespace {

void write(JsonWriter& json, const TimePercentiles& times) {
  json.object([&] {
    json.field("p50", times.p50);
    json.field("p95", times.p95);
    json.field("p99", times.p99);
    json.field("max", times.max);
  });
}

void write(JsonWriter& json, const PoolStatistics& pool) {
  json.object([&] {
    json.field("bytes_in_use", pool.bytes_in_use);
    json.field("bytes_pending", pool.bytes_pending);
    json.field("bytes_reserved", pool.bytes_reserved);
    json.field("peak_bytes_in_use", pool.peak_bytes_in_use);
    json.field("peak_bytes_reserved", pool.peak_bytes_reserved);
    json.field("largest_free_block", pool.largest_free_block);
    json.field("pinned_bytes_reserved", pool.pinned_bytes_reserved);
    json.field("limit", pool.limit);
    json.field("allocations", pool.allocations);
    json.field("hits", pool.hits);
  });
}

void write_members(JsonWriter& json, const DeviceReport& device) {
  json.field("device", device.device);
  json.field("name", device.name);
  json.field("utilization", device.utilization);
  json.field("observed", device.observed);
  json.field("busy", device.busy);
  json.field("waiting", device.waiting);
  json.field("operations", device.operations);
  json.field("running", device.running);
  json.field("failed", device.failed);
  write(json.key("queue_wait"), device.queue_wait);
  json.key("types").objects(device.types, [&](const TypeReport& type) {
    json.field("type", type.type);
    json.field("count", type.count);
    json.field("total", type.total);
    write(json.key("latency"), type.latency);
  });
  json.field("transfer_share", device.transfer_share);
  json.field("gigabytes_per_second", device.gigabytes_per_second);
  json.field("gigaflops", device.gigaflops);
  json.field("peak_gigabytes_per_second", device.peak_gigabytes_per_second);
  json.field("peak_gigaflops", device.peak_gigaflops);
  write(json.key("pool"), device.pool);
  json.field("peak_bytes_in_use", device.peak_bytes_in_use);
  json.field("temperature_celsius", device.temperature_celsius);
  json.field("power_watts", device.power_watts);
  json.field("peaks_contended", device.peaks_contended);
}

void write(JsonWriter& json, const RunCounts& counts) {
  json.object([&] {
    json.field("succeeded", counts.succeeded);
    json.field("failed", counts.failed);
    json.field("cancelled", counts.cancelled);
    json.field("missed_deadline", counts.missed_deadline);
  });
}

void write_members(JsonWriter& json, const RunReport& runs) {
  json.field("device", runs.device);
  json.field("name", runs.name);
  write(json.key("counts"), runs.counts);
  write(json.key("latency"), runs.latency);
}

void write_members(JsonWriter& json, const MissedDeadline& miss) {
  json.field("device", miss.device);
  json.field("stream", miss.stream);
  json.field("name", miss.name);
  json.field("allowed", miss.allowed);
  json.field("latency", miss.latency);
  json.field("cause", to_string(miss.cause));
  json.field("delay", miss.delay);
  json.field("behind", miss.behind);
  json.field("behind_stream", miss.behind_stream);
}

void write_members(JsonWriter& json, const Finding& finding) {
  json.field("kind", to_string(finding.kind));
  json.field("severity", to_string(finding.severity));
  json.field("device", finding.device);
  json.field("message", finding.message);
  json.field("advice", finding.advice);
  json.key("evidence").object([&] {
    for (const Finding::Evidence& each : finding.evidence) json.field(each.name, each.value);
  });
  json.field("saving", finding.saving);
  json.field("gain", finding.gain);
}

void write_members(JsonWriter& json, const OperatorReport& each) {
  json.field("device", each.device);
  json.field("name", each.name);
  json.field("type", each.type);
  json.field("kernel", each.kernel);
  json.field("count", each.count);
  json.field("total", each.total);
  json.field("max", each.max);
  json.field("flops", each.flops);
  json.field("bytes", each.bytes);
  json.field("share", each.share);
}

void write(JsonWriter& json, const CriticalPath& path) {
  json.object([&] {
    json.field("duration", path.duration);
    json.field("busy", path.busy);
    json.field("operations", path.operations);
    json.key("parts").objects(path.parts, [&](const CriticalPath::Part& part) {
      json.field("device", part.device);
      json.field("name", part.name);
      json.field("count", part.count);
      json.field("total", part.total);
    });
  });
}

}  // namespace

std::string to_json(const PerformanceReport& report) {
  JsonWriter json;
  const auto members = [&](const auto& item) { write_members(json, item); };
  json.object([&] {
    json.field("verdict", report.verdict);
    json.field("window", report.window);
    json.field("active", report.active);
    json.field("events", report.events);
    json.field("dropped_events", report.dropped_events);
    json.key("findings").objects(report.findings, members);
    json.key("runs").object([&] { members(report.runs); });
    json.key("runs_by_stream").objects(report.runs_by_stream, members);
    json.key("runs_by_name").objects(report.runs_by_name, members);
    json.key("missed_deadlines").objects(report.missed_deadlines, members);
    write(json.key("lifetime_runs"), report.lifetime_runs);
    json.key("devices").objects(report.devices, members);
    json.field("balance", report.balance);
    json.field("scaling_efficiency", report.scaling_efficiency);
    json.field("waiting_on_each_other", report.waiting_on_each_other);
    write(json.key("critical_path"), report.critical_path);
    json.key("operators").objects(report.operators, members);
  });
  return json.take() + '\n';
}

}  // namespace headrace::monitor
