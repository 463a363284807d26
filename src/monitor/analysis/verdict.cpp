// The few sentences that a report begins with: what went wrong, and then how the runs fared.

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "base/text.hpp"
#include "monitor/analysis/analysis.hpp"
#include "monitor/analysis/wording.hpp"

namespace headrace::monitor {
namespace {

using Sentences = std::vector<std::string>;

constexpr std::size_t names_in_verdict = 3;

// ", 2 late, 1 failed"
std::string list_troubles(const RunCounts& counts) {
  std::string text;
  for (const auto& [count, what] : {std::pair(counts.missed_deadline, "late"),
                                    {counts.failed, "failed"},
                                    {counts.cancelled, "cancelled"}}) {
    if (count != 0) text += fmt::format(", {} {}", count, what);
  }
  return text;
}

std::string describe_runs(const std::string& subject, const RunReport& runs) {
  std::string text = fmt::format("{}: {}{}", subject, counted(runs.counts.total(), "run"),
                                 list_troubles(runs.counts));
  if (has_latency(runs.counts)) {
    text += fmt::format(", p50 {}, p99 {}", format_seconds(seconds(runs.latency.p50)),
                        format_seconds(seconds(runs.latency.p99)));
  }
  return text + '.';
}

// Lost results come before lost time, whatever their severities.
void add_faults(Sentences& sentences, const std::vector<Finding>& findings) {
  for (const FindingKind kind : {FindingKind::missed_deadline, FindingKind::failure}) {
    const auto found = std::ranges::find(findings, kind, &Finding::kind);
    if (found != findings.end()) sentences.push_back(found->message);
  }
  const auto slowest = std::ranges::find_if(findings, [](const Finding& each) {
    return each.kind != FindingKind::missed_deadline && each.kind != FindingKind::failure;
  });
  if (slowest == findings.end() || (!sentences.empty() && slowest != findings.begin())) return;
  sentences.push_back(fmt::format("{} Mending that saves at most {:.0f}% of the time.",
                                  slowest->message, 100 * slowest->gain));
}

// A record that has overflowed must not pass for a clean one.
void add_dropped_faults(Sentences& sentences, const PerformanceReport& report) {
  const auto earlier = [&](std::uint64_t RunCounts::* count) {
    return report.lifetime_runs.*count -
           std::min(report.lifetime_runs.*count, report.runs.counts.*count);
  };
  const std::uint64_t late = earlier(&RunCounts::missed_deadline),
                      failed = earlier(&RunCounts::failed);
  if (late + failed == 0) return;
  sentences.push_back(fmt::format(
      "Before the oldest event that is still recorded, {} missed a deadline and {} failed.",
      counted(late, "run"), failed));
}

std::string describe_load(const Analysis& analysis, const PerformanceReport& report) {
  Time busy = 0;
  for (const DeviceTimeline& device : analysis.devices)
    busy += (device.busy & analysis.active).length();
  const bool alone = report.devices.size() == 1;
  return fmt::format("{} busy for {:.0f}% of the {} from the first work to the last.",
                     alone ? report.devices.front().device + " was" : "On average the devices were",
                     100 * share(busy, report.active.count() * std::ssize(report.devices)),
                     format_seconds(seconds(report.active)));
}

void add_latencies(Sentences& sentences, const PerformanceReport& report) {
  const std::size_t listed = std::min(report.runs_by_name.size(), names_in_verdict);
  for (const RunReport& runs : std::span(report.runs_by_name).first(listed)) {
    const std::string place = report.devices.size() > 1 ? " on " + runs.device : "";
    sentences.push_back(describe_runs("For " + in_quotes(runs.name) + place, runs));
  }
  if (listed < report.runs_by_name.size())
    sentences.push_back(describe_runs("In all", report.runs));
}

}  // namespace

std::string verdict_on(const Analysis& analysis, const PerformanceReport& report) {
  if (report.devices.empty()) return "No device has been added to the monitor.";
  Sentences sentences;
  add_faults(sentences, report.findings);
  if (analysis.overflowed) add_dropped_faults(sentences, report);
  if (sentences.empty()) {
    sentences.push_back(report.active.count() == 0
                            ? "No work was recorded in this window."
                            : "No faults found. " + describe_load(analysis, report));
  }
  add_latencies(sentences, report);
  std::string verdict;
  for (const std::string& sentence : sentences) verdict += (verdict.empty() ? "" : " ") + sentence;
  return verdict;
}

}  // namespace headrace::monitor
