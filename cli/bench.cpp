#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <future>

#include "json.hpp"
#include "model.hpp"
#include "progress.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

// A figure of this process's memory, where the system gives it.
std::optional<std::size_t> memory_figure(std::string_view key) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return std::stoull(line.substr(key.size())) * 1024;
  }
  return {};
}

// Each stream has one request in flight, and its next follows when that returns.
std::vector<double> measure(const Executable& executable, const std::vector<Stream>& streams,
                            const Feeds& feeds, double seconds, const std::string& label) {
  Progress progress(label);
  const Clock::time_point start = Clock::now();
  const auto serve = [&](const Stream& stream) {
    std::vector<double> samples;
    do {
      const Clock::time_point submitted = Clock::now();
      executable.run(stream, feeds);
      samples.push_back(seconds_since(submitted));
      progress.set(seconds > 0 ? seconds_since(start) / seconds : 1);
    } while (seconds_since(start) < seconds);
    return samples;
  };
  std::vector<std::future<std::vector<double>>> clients;
  clients.reserve(streams.size());
  for (const Stream& stream : streams)
    clients.push_back(std::async(std::launch::async, serve, stream));
  std::vector<double> all;
  for (auto& client : clients) std::ranges::copy(client.get(), std::back_inserter(all));
  return all;
}

std::optional<double> count_flops(const Executable& executable, const Feeds& feeds) {
  const PlanSummary plan = plan_for(executable, feeds);
  if (!plan.complete) return {};
  double flops = 0;
  for (const PlanSummary::Launch& launch : plan.launches) flops += launch.flops;
  return flops;
}

void print_text(const BenchReport& report, const std::string& device) {
  std::vector<std::vector<std::string>> rows{{"device", device}};
  for (const ValueInfo& input : report.inputs)
    rows.push_back({"input", input.name + ' ' + format_type(input)});
  rows.push_back({"load", format_seconds(report.load)});
  rows.push_back({"first run", format_seconds(report.first_run)});
  rows.push_back({"latency", report.latency.describe()});
  rows.push_back(
      {"throughput", fmt::format("{:.1f} runs/s ({} runs on {} stream{})", report.runs_per_second,
                                 report.runs, report.streams, report.streams == 1 ? "" : "s")});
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
  const std::optional<std::size_t> resident = memory_figure("VmRSS:");
  Clock::time_point start = Clock::now();
  const Model model = load_model(arguments);
  report.load = seconds_since(start);

  const Executable& executable = model.executable;
  report.device = executable.context().device();
  Feeds feeds = read_inputs(model, arguments.inputs);
  generate_inputs(model, arguments.shapes, arguments.seed, feeds);
  for (const auto& [key, tensor] : feeds)
    report.inputs.push_back({key.name(), tensor.dtype(), tensor.shape()});
  std::vector<Stream> streams;
  while (streams.size() < arguments.streams)
    streams.push_back(executable.context().create_stream({.non_blocking = true}));

  report.first_run = measure(executable, {streams.front()}, feeds, 0, "First run").front();
  measure(executable, streams, feeds, std::min(arguments.seconds / 5, 0.5), "Warming up");
  start = Clock::now();
  std::vector<double> samples = measure(executable, streams, feeds, arguments.seconds, "Measuring");
  report.runs = samples.size();
  report.runs_per_second = static_cast<double>(report.runs) / seconds_since(start);
  report.latency = Latency::of(std::move(samples));
  report.flops = count_flops(executable, feeds);
  if (const auto peak = memory_figure("VmHWM:"); peak && resident)
    report.memory_growth = *peak - std::min(*peak, *resident);

  arguments.json ? print_json(report)
                 : print_text(report, describe_context(executable.context(), arguments));
}

}  // namespace headrace::cli
