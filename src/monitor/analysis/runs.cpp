// How runs ended and how long their callers waited, by stream and by name.

#include <algorithm>
#include <array>
#include <iterator>
#include <unordered_map>

#include "monitor/analysis/analysis.hpp"

namespace headrace::monitor {
namespace {

using trace::Outcome;

constexpr std::size_t max_run_groups = 256;

void add_runs(RunCounts& counts, Outcome outcome, std::uint64_t runs) {
  constexpr std::array members = {&RunCounts::succeeded, &RunCounts::failed, &RunCounts::cancelled,
                                  &RunCounts::missed_deadline};
  counts.*members.at(static_cast<std::size_t>(outcome)) += runs;
}

RunReport report_on(std::string device, std::string_view name, const Spans& outcomes) {
  RunReport report{std::move(device), std::string(name)};
  std::vector<Time> latencies;
  for (const Span* run : outcomes) {
    add_runs(report.counts, run->outcome, 1);
    // A run that fails or is cancelled at once would make the others look quick.
    if (run->outcome == Outcome::succeeded || run->outcome == Outcome::missed_deadline)
      latencies.push_back(run->duration());
  }
  report.latency = percentiles_of(latencies);
  return report;
}

void sort_worst_first(std::vector<RunReport>& reports) {
  const auto weight = [](const RunReport& each) {
    return std::pair(each.counts.missed_deadline + each.counts.failed, each.counts.total());
  };
  std::ranges::stable_sort(reports, [&](const RunReport& a, const RunReport& b) {
    return weight(a) != weight(b) ? weight(a) > weight(b) : a.name < b.name;
  });
}

template <class NameOf>
std::vector<RunReport> group_runs(const Analysis& analysis, NameOf name_of) {
  std::vector<RunReport> all;
  for (std::size_t index = 0; index < analysis.devices.size(); ++index) {
    const std::string& device = analysis.recording.devices[index].id;
    std::unordered_map<std::string_view, Spans> groups;
    for (const Span* run : analysis.devices[index].outcomes) groups[name_of(*run)].push_back(run);
    std::vector<RunReport> reports;
    reports.reserve(groups.size());
    for (const auto& [name, runs] : groups) reports.push_back(report_on(device, name, runs));
    sort_worst_first(reports);

    const bool too_many = reports.size() > max_run_groups;
    Spans rest;
    for (std::size_t place = 0; place < reports.size(); ++place) {
      RunReport& report = reports[place];
      if (place >= max_run_groups || (too_many && report.name == "other")) {
        std::ranges::copy(groups[report.name], std::back_inserter(rest));
      } else {
        all.push_back(std::move(report));
      }
    }
    if (too_many) all.push_back(report_on(device, "other", rest));
  }
  sort_worst_first(all);
  return all;
}

void add_tally(RunCounts& counts, const trace::RunTally::Counts& tally) {
  for (std::size_t outcome = 0; outcome < tally.size(); ++outcome)
    add_runs(counts, static_cast<Outcome>(outcome), tally[outcome]);
}

}  // namespace

void summarize_runs(const Analysis& analysis, PerformanceReport& report) {
  Spans all;
  for (std::size_t index = 0; index < analysis.devices.size(); ++index) {
    std::ranges::copy(analysis.devices[index].outcomes, std::back_inserter(all));
    std::ranges::move(explain_misses(analysis, index), std::back_inserter(report.missed_deadlines));
    const trace::RunTally& tally = analysis.recording.devices[index].runs.by_name;
    for (const auto& [name, counts] : tally.named) add_tally(report.lifetime_runs, counts);
    add_tally(report.lifetime_runs, tally.others);
  }
  report.runs = report_on({}, {}, all);
  report.runs_by_stream =
      group_runs(analysis, [](const Span& run) -> std::string_view { return run.track->name; });
  report.runs_by_name = group_runs(
      analysis, [](const Span& run) -> std::string_view { return run.work.label->name; });
}

}  // namespace headrace::monitor
