// The summary for a terminal: the verdict, the findings, the runs, the devices, and the costliest
// work.

#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <span>
#include <tuple>

#include "monitor/analysis/analysis.hpp"
#include "monitor/analysis/wording.hpp"
#include "monitor/exports/exports.hpp"

namespace headrace::monitor {
namespace {

constexpr std::size_t listed_operators = 10, listed_types = 5, listed_runs = 10, listed_misses = 5;
constexpr std::size_t name_bytes = 48;

std::string time_of(std::chrono::nanoseconds time) { return format_seconds(seconds(time)); }
std::string percent(double part) { return fmt::format("{:.0f}%", 100 * part); }

std::string rate(double amount, std::optional<double> peak = {}) {
  if (amount == 0) return "-";
  return peak ? fmt::format("{:.1f} of {:.0f}", amount, *peak) : fmt::format("{:.1f}", amount);
}

// The end of a node's name is what tells it from its neighbours.
std::string tail_of(std::string_view name) {
  if (name.size() <= name_bytes) return std::string(name);
  name.remove_prefix(name.size() - name_bytes + 3);
  for (int skipped = 0; skipped < 3 && (name.front() & 0xC0) == 0x80; ++skipped)
    name.remove_prefix(1);
  return "..." + std::string(name);
}

std::string list_findings(const PerformanceReport& report) {
  std::string text;
  for (const Finding& finding : report.findings) {
    text += fmt::format("\n  {}: {}", to_string(finding.severity), to_string(finding.kind));
    if (finding.saving.count() != 0)
      text +=
          fmt::format(", saves at most {} ({})", time_of(finding.saving), percent(finding.gain));
    text +=
        fmt::format("\n    {}\n    {}\n", printable(finding.message), printable(finding.advice));
  }
  return text;
}

std::string list_runs(const PerformanceReport& report) {
  TableRows rows{{"", "", "runs", "late", "failed", "cancelled", "p50", "p95", "p99", "max"}};
  const bool several = report.devices.size() > 1;
  if (several) rows.front().emplace_back("device");
  for (const auto& [title, list] :
       {std::pair("name", &report.runs_by_name), {"stream", &report.runs_by_stream}}) {
    for (const RunReport& each : std::span(*list).first(std::min(list->size(), listed_runs))) {
      auto& row = rows.emplace_back();
      row = {title, tail_of(each.name)};
      const RunCounts& counts = each.counts;
      for (const std::uint64_t count :
           {counts.total(), counts.missed_deadline, counts.failed, counts.cancelled})
        row.push_back(std::to_string(count));
      for (const auto time :
           {each.latency.p50, each.latency.p95, each.latency.p99, each.latency.max})
        row.push_back(has_latency(counts) ? time_of(time) : "-");
      if (several) row.push_back(each.device);
    }
    if (list->size() > listed_runs)
      rows.push_back({title, fmt::format("and {} more", list->size() - listed_runs)});
  }
  return format_table(rows);
}

// Misses of one name with one cause share a row, which has the times of the latest.
std::string list_misses(const PerformanceReport& report) {
  using Key = std::tuple<std::string_view, std::string_view, std::string>;
  std::map<Key, std::pair<std::size_t, const MissedDeadline*>> alike;
  for (const MissedDeadline& miss : report.missed_deadlines) {
    auto& [count, latest] = alike[{miss.name, miss.stream, describe_delay(miss)}];
    ++count;
    latest = &miss;
  }
  TableRows rows{{"late", "name", "stream", "allowed", "lost", "to"}};
  while (!alike.empty() && rows.size() <= listed_misses) {
    const auto most =
        std::ranges::max_element(alike, {}, [](const auto& each) { return each.second.first; });
    const auto& [count, miss] = most->second;
    rows.push_back({std::to_string(count), tail_of(miss->name), tail_of(miss->stream),
                    time_of(miss->allowed), time_of(miss->delay), describe_delay(*miss)});
    alike.erase(most);
  }
  return format_table(rows);
}

std::string list_devices(const PerformanceReport& report) {
  TableRows rows{
      {"device", "busy", "operations", "queue wait", "copying", "GFLOP/s", "GB/s", "pool peak"}};
  for (const DeviceReport& device : report.devices) {
    std::string operations = std::to_string(device.operations);
    if (device.failed != 0) operations += fmt::format(", {} failed", device.failed);
    if (device.running != 0) operations += fmt::format(", {} running", device.running);
    auto& row = rows.emplace_back();
    row = {device.device,
           percent(device.utilization),
           operations,
           device.operations != 0 ? time_of(device.queue_wait.p50) : "-",
           percent(device.transfer_share),
           rate(device.gigaflops, device.peak_gigaflops),
           rate(device.gigabytes_per_second, device.peak_gigabytes_per_second),
           format_bytes(device.peak_bytes_in_use)};
    if (device.temperature_celsius)
      row.push_back(fmt::format("{:.0f} C", *device.temperature_celsius));
    if (device.power_watts) row.push_back(fmt::format("{:.0f} W", *device.power_watts));
  }
  return format_table(rows);
}

std::string list_operators(const PerformanceReport& report) {
  TableRows rows{{"share", "mean", "count", "GFLOP/s", "GB/s", "type", "name"}};
  const bool several = report.devices.size() > 1;
  if (several) rows.front().emplace_back("device");
  const std::size_t count = std::min(report.operators.size(), listed_operators);
  for (const OperatorReport& each : std::span(report.operators).first(count)) {
    rows.push_back({each.share > 0 ? fmt::format("{:.1f}%", 100 * each.share) : "-",
                    format_seconds(share(seconds(each.total), each.count)),
                    std::to_string(each.count), rate(share(each.flops, each.total.count())),
                    rate(share(each.bytes, each.total.count())), tail_of(each.type),
                    tail_of(each.name), several ? each.device : ""});
  }
  return format_table(rows);
}

// "MatMul 88%, Attention 9%"
std::string shares_by_type(const PerformanceReport& report) {
  std::map<std::string_view, double> totals;
  for (const OperatorReport& each : report.operators) {
    if (each.share > 0) totals[each.type] += each.share;
  }
  std::string text;
  for (std::size_t count = 0; count < listed_types && !totals.empty(); ++count) {
    const auto longest =
        std::ranges::max_element(totals, {}, [](const auto& each) { return each.second; });
    text += fmt::format("{}{} {}", count == 0 ? "" : ", ", tail_of(longest->first),
                        percent(longest->second));
    totals.erase(longest);
  }
  return text;
}

std::string list_totals(const PerformanceReport& report) {
  TableRows rows;
  if (const std::string shares = shares_by_type(report); !shares.empty())
    rows.push_back({"by type", shares});
  if (const CriticalPath& path = report.critical_path; path.operations != 0) {
    rows.push_back(
        {"critical path", fmt::format("{} operations over {}, of which {} is gaps", path.operations,
                                      time_of(path.duration), time_of(path.duration - path.busy))});
  }
  if (report.devices.size() > 1) {
    rows.push_back({"across devices",
                    fmt::format("balance {}, scaling efficiency {}, {} waiting on each other",
                                percent(report.balance), percent(report.scaling_efficiency),
                                time_of(report.waiting_on_each_other))});
  }
  for (const DeviceReport& device : report.devices) {
    if (device.peaks_contended)
      rows.push_back(
          {"peaks", fmt::format("{} was busy when they were measured, so they may be too low",
                                device.device)});
  }
  std::string record = fmt::format("{} events in {}", report.events, time_of(report.window));
  if (report.dropped_events != 0)
    record += fmt::format("; {} earlier ones were dropped", report.dropped_events);
  rows.push_back({"record", record});
  return format_table(rows);
}

}  // namespace

std::string to_text(const PerformanceReport& report) {
  std::string text = printable(report.verdict) + '\n' + list_findings(report);
  if (!report.runs_by_name.empty()) text += '\n' + list_runs(report);
  if (!report.missed_deadlines.empty()) text += '\n' + list_misses(report);
  if (!report.devices.empty()) text += '\n' + list_devices(report);
  if (!report.operators.empty()) text += '\n' + list_operators(report);
  return text + '\n' + list_totals(report);
}

}  // namespace headrace::monitor
