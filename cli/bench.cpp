#include <fmt/format.h>

#include <algorithm>

#include "clients.hpp"
#include "executor/feeds.hpp"
#include "json.hpp"
#include "model.hpp"
#include "platform/memory.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

// Measures throughput and latency, and what each device adds.
void measure(const Clients& clients, const BenchArguments& arguments, BenchReport& report) {
  const std::optional<DeviceGroupStatistics> before = clients.statistics();
  const Clock::time_point start = Clock::now();
  std::vector<double> samples = clients.run_for(arguments.seconds, "Measuring");
  report.runs = samples.size();
  report.runs_per_second = static_cast<double>(report.runs) / seconds_since(start);
  report.latency = Latency::of(std::move(samples));

  const std::optional<DeviceGroupStatistics> after = clients.statistics();
  for (std::size_t index = 0; index < clients.contexts().size(); ++index) {
    const std::string& label = clients.labels()[index];
    report.device += (index == 0 ? "" : ",") + label;
    report.shares.push_back(
        {.device = label,
         .description = describe_context(clients.contexts()[index], {label, arguments.threads}),
         .runs = after ? after->devices[index].completed - before->devices[index].completed
                       : report.runs,
         .lost = after && after->devices[index].lost});
  }
}

std::optional<double> count_flops(const Executable& executable, const Feeds& feeds) {
  const PlanSummary plan = plan_for(executable, feeds);
  if (!plan.complete) return {};
  double flops = 0;
  for (const PlanSummary::Launch& launch : plan.launches) flops += launch.flops;
  return flops;
}

void print_text(const BenchReport& report) {
  const bool grouped = report.shares.size() > 1;
  TableRows rows;
  rows.reserve(report.shares.size());
  for (const BenchReport::Share& share : report.shares)
    rows.push_back({"device", share.description});
  for (const ValueInfo& input : report.inputs)
    rows.push_back({"input", input.name + ' ' + detail::describe(input)});
  rows.push_back({"load", format_seconds(report.load)});
  rows.push_back({"first run", format_seconds(report.first_run)});
  rows.push_back({"latency", report.latency.describe()});
  const std::string clients =
      grouped ? fmt::format(", {} in flight", report.streams * report.shares.size())
              : " on " + counted(report.streams, "stream");
  rows.push_back({"throughput", fmt::format("{:.1f} runs/s ({} runs{})", report.runs_per_second,
                                            report.runs, clients)});
  if (grouped) {
    for (const BenchReport::Share& share : report.shares) {
      rows.push_back(
          {"share", fmt::format("{:5.1f}% on {} ({} runs{})", 100 * report.fraction(share),
                                share.device, share.runs, share.lost ? ", lost" : "")});
    }
  }
  if (report.flops > 0) {
    rows.push_back({"arithmetic",
                    fmt::format("{:.1f} GFLOP/s", *report.flops * report.runs_per_second / 1e9)});
  }
  if (report.memory_growth)
    rows.push_back({"peak memory", "+" + format_bytes(*report.memory_growth)});
  fmt::print("{}\n", printable(report.model));
  print_table(rows);
}

}  // namespace

void bench(const BenchArguments& arguments) {
  BenchReport report{.model = arguments.model, .streams = arguments.streams};
  const std::optional<platform::ResidentMemory> before = platform::resident_memory();
  const Clients clients(arguments);
  report.load = clients.load_seconds();
  for (const auto& [key, tensor] : clients.feeds())
    report.inputs.push_back({key.name(), tensor.dtype(), tensor.shape()});

  report.first_run = clients.run_first();
  clients.run_for(std::min(arguments.seconds / 5, 0.5), "Warming up");
  measure(clients, arguments, report);
  report.flops = count_flops(clients.executable(), clients.feeds());
  if (const auto after = platform::resident_memory(); before && after)
    report.memory_growth = after->peak - std::min(after->peak, before->now);

  arguments.json ? print_json(report) : print_text(report);
}

}  // namespace headrace::cli
