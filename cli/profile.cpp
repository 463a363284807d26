#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/atomic_file.hpp"
#include "clients.hpp"
#include "headrace/monitor.hpp"
#include "platform/paths.hpp"
#include "text.hpp"
#include "timing.hpp"

namespace headrace::cli {

void profile(const ProfileArguments& arguments) {
  for (const std::string* path : {&arguments.trace, &arguments.report}) {
    if (!path->empty()) check_writable("write", platform::to_path(*path));
  }
  // The kernels of a replayed CUDA graph cannot be timed one by one.
  const Clients clients(arguments, [](CompileOptions& options) { options.replay = false; });
  clients.run_first();
  clients.keep_busy_for(std::min(arguments.seconds / 5, 0.5), "Warming up");

  const Monitor monitor({.max_events = arguments.max_events});
  // The record should start with the runs, and measuring a device's peaks takes time.
  monitor.set_enabled(false);
  for (const Context& context : clients.contexts()) monitor.add_device(context);
  const Clock::time_point start = Clock::now();
  monitor.set_enabled(true);
  const std::size_t runs = clients.keep_busy_for(arguments.seconds, "Profiling");
  const PerformanceReport report = monitor.analyze(Clock::now() - start);

  if (arguments.json) {
    fmt::print("{}", report.format(ReportFormat::json));
  } else {
    fmt::print("{}, {}\n\n{}", printable(arguments.model), counted(runs, "run"), report.summary());
  }
  const char* gap = "\n";
  const auto save = [&](const std::string& path, ReportFormat format, std::string_view what) {
    if (path.empty()) return;
    report.save(platform::to_path(path), format);
    if (!arguments.json) fmt::print("{}{}: {}\n", std::exchange(gap, ""), what, printable(path));
  };
  save(arguments.trace, ReportFormat::chrome_trace, "Trace, for Perfetto");
  save(arguments.report, ReportFormat::html, "Report");
}

}  // namespace headrace::cli
