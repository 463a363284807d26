// The findings about single kernels: one that is far slower than its device, or is not on it.

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "base/text.hpp"
#include "monitor/analysis/findings.hpp"
#include "monitor/analysis/sharing.hpp"
#include "monitor/analysis/wording.hpp"

namespace headrace::monitor {
namespace {

// Tuned kernels reach half their roofline or more, and plain vector loops over a tenth.
constexpr double least_arithmetic_share = 0.05;
// A kernel that is bound by memory may also do arithmetic that is not counted, such as an exp.
constexpr double least_memory_share = 0.02;
// Work for less than this on one compute unit is not spread over the others.
constexpr double tile_time = 100'000;

/// The least time in which the device could do a kernel's work.
struct Roof {
  double time = 0;
  double least_share = 0;  ///< Of that speed, under which the kernel is slow.
};

// Absent if too little is known, or if another rule judges the kernel.
std::optional<Roof> roof_of(const Span& span, const RecordedDevice& device) {
  const trace::Work& work = span.work;
  // The library knows what its own kernels do, but the application's may compute without saying so.
  if (work.label->falls_back || (work.flops == 0 && span.kind != Kind::step)) return {};
  const double computing = work.flops * 1e9 / *device.peaks.flops;
  const double moving = static_cast<double>(work.bytes) * 1e9 / *device.peaks.bytes;
  const bool bound_by_memory = computing < moving;
  if (bound_by_memory && streams_memory(span)) return {};
  const double spread = std::max(computing, moving);
  if (spread == 0) return {};
  // A launch's shape is the business of `find_poor_workgroups`.
  return Roof{
      std::max(spread / occupancy_of(work, device), std::min(spread * device.units, tile_time)),
      bound_by_memory ? least_memory_share : least_arithmetic_share};
}

/// All the executions of one kernel at one size.
struct Executions {
  Roof roof;
  Spans spans = {};
};

std::vector<Executions> slow_looking_kernels(const Activity& activity) {
  using Key = std::tuple<std::string_view, std::string_view, double, std::uint64_t>;
  std::map<Key, Executions> kernels;
  const auto key_of = [](const Span& span) {
    return Key(span.work.label->name, kernel_of(span), span.work.flops, span.work.bytes);
  };
  // Most records have none, and then cost one pass.
  for_each_long_kernel(activity, [&](const Span& span) {
    const std::optional<Roof> roof = roof_of(span, activity.device);
    if (roof && share(roof->time, span.duration()) < roof->least_share)
      kernels.try_emplace(key_of(span), Executions{*roof});
  });
  if (kernels.empty()) return {};
  for_each_kernel(activity, [&](const Span& span) {
    if (const auto found = kernels.find(key_of(span)); found != kernels.end())
      found->second.spans.push_back(&span);
  });
  std::vector<Executions> list;
  list.reserve(kernels.size());
  for (auto& [key, executions] : kernels) list.push_back(std::move(executions));
  return list;
}

std::string describe_kernel(const Span& span) {
  const trace::Label& label = *span.work.label;
  return span.kind == Kind::step ? fmt::format("{} {}", label.type, in_quotes(label.name))
                                 : in_quotes(label.name);
}

std::string and_others(std::size_t kernels) {
  return kernels > 1 ? fmt::format(" and {}", counted(kernels - 1, "other kernel")) : "";
}

}  // namespace

Suspicion find_under_roofline(const Analysis& analysis, const Activity& activity) {
  const Peaks& peaks = activity.device.peaks;
  if (!peaks.flops || !peaks.bytes) return {};
  const std::vector<Executions> kernels = slow_looking_kernels(activity);
  if (kernels.empty()) return {};

  const Sharing sharing(analysis, kernels.front().spans.front()->device);
  const Executions* worst = nullptr;
  std::size_t count = 0;
  double time = 0, least_time = 0, worst_time = 0, worst_median = 0;
  for (const Executions& kernel : kernels) {
    std::vector<double> times;
    double total = 0, least = 0;
    for (const Span* span : kernel.spans) {
      const double part =
          share(activity.period.overlap({span->start, span->end}), span->duration());
      total += part * times.emplace_back(sharing.own_time(*span));
      least += part * kernel.roof.time;
    }
    // By the median, since any kernel is slow when its thread loses the core or meets new pages.
    const auto median = times.begin() + (std::ssize(times) - 1) / 2;
    std::ranges::nth_element(times, median);
    if (*median <= longest_short_work || kernel.roof.time >= kernel.roof.least_share * *median)
      continue;
    ++count;
    time += total;
    least_time += least;
    if (total <= worst_time) continue;
    worst = &kernel;
    worst_time = total;
    worst_median = *median;
  }
  const double lost = share(time, activity.period_time);
  if (worst == nullptr || lost < 0.25) return {};

  const Span& example = *worst->spans.front();
  const double reached = worst->roof.time / worst_median;
  return Finding{
      .kind = FindingKind::under_roofline,
      .message =
          fmt::format("On {}, {}{} took {:.0f}% of the time, at {:.2g}% of the speed that the "
                      "device's peaks allow.",
                      activity.device.id, describe_kernel(example), and_others(count),
                      100 * std::min(lost, 1.0), 100 * reached),
      .advice =
          example.kind == Kind::step
              ? fmt::format("Its kernel, \"{}\", is slow for this type or shape. Try f32, larger "
                            "inner sizes, or another operator for the same result; `headrace "
                            "inspect --plan` shows each node's kernel.",
                            kernel_of(example))
              : "Use vector instructions and all the compute units, and check the `flops` that "
                "it was given.",
      .evidence = {{"kernels", static_cast<double>(count)},
                   {"kernel_seconds", time * 1e-9},
                   {"roofline_share", reached},
                   {"gigaflops", example.work.flops / worst_median},
                   {"peak_gigaflops", *peaks.flops / 1e9},
                   {"gigabytes_per_second", static_cast<double>(example.work.bytes) / worst_median},
                   {"peak_gigabytes_per_second", *peaks.bytes / 1e9}},
      .saving = std::chrono::nanoseconds(static_cast<Time>(time - least_time))};
}

Suspicion find_fallback(const Activity& activity) {
  const auto falls_back = [](const Span& span) { return span.work.label->falls_back; };
  std::map<std::string_view, Time> totals;
  const Span* worst = nullptr;
  std::size_t launches = 0;
  Time most = 0;
  for (const Span* step : activity.timeline.steps) {
    if (!falls_back(*step)) continue;
    ++launches;
    const Time total = totals[step->work.label->name] += step->duration();
    if (total < most) continue;
    most = total;
    worst = step;
  }
  if (worst == nullptr) return {};
  const Time lost = (cover(activity.timeline.steps, falls_back) & activity.period).length();
  return Finding{
      .kind = FindingKind::fallback,
      .message = fmt::format("{} has no kernel for {}{}, so the CPU did that work, which with the "
                             "copies both ways took {:.0f}% of the time.",
                             activity.device.id, describe_kernel(*worst), and_others(totals.size()),
                             100 * share(lost, activity.period_time)),
      .advice =
          "Use a type or an operator that the device has a kernel for, or run this model on "
          "the CPU. `headrace inspect --device` lists all that falls back.",
      .evidence = {{"kernels", static_cast<double>(totals.size())},
                   {"launches", static_cast<double>(launches)},
                   {"fallback_seconds", seconds(lost)}},
      .saving = std::chrono::nanoseconds(lost)};
}

}  // namespace headrace::monitor
