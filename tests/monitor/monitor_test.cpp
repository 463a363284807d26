#include "headrace/monitor.hpp"

#include <gmock/gmock.h>

#include "monitor/trace_events.hpp"
#include "support/gate.hpp"
#include "support/new_process.hpp"
#include "support/outcome.hpp"
#include "support/scoped_variable.hpp"
#include "support/scratch_folder.hpp"
#include "support/test_device.hpp"

namespace headrace::test {
namespace {

using namespace std::chrono_literals;

void run_tasks(const Context& context, int count, const std::string& name = "task") {
  const Stream stream = context.create_stream();
  for (int task = 0; task < count; ++task) stream.enqueue([] {}, {.name = name});
  stream.synchronize();
}

TEST(Monitor, NamesWhatIsWrongWithItsArguments) {
  EXPECT_FAILS(Monitor({.max_events = 0}), invalid_argument, "max_events", "at least 1");
  EXPECT_FAILS(Monitor({.max_events = SIZE_MAX}), invalid_argument, "max_events", "at most");
  EXPECT_FAILS(Monitor({.analysis_interval = -1s}), invalid_argument, "analysis_interval");
  const Monitor monitor({.calibrate = false});
  const Context context("cpu"), other("cpu");
  EXPECT_FAILS(monitor.analyze(-1s), invalid_argument, "window", "negative");
  EXPECT_FAILS(monitor.start_operation("frame", context), not_found, "frame", "add_device");
  monitor.add_device(context);
  EXPECT_FAILS(monitor.start_operation("frame", context, {.stream = other.create_stream()}),
               invalid_argument, "another context");
  EXPECT_FAILS(monitor.start_operation("frame", context, {.flops = -1}), invalid_argument, "flops");
  EXPECT_FAILS(monitor.analyze().save("/no/such/folder/report.html", ReportFormat::html), not_found,
               "/no/such/folder");
}

TEST(Monitor, KeepsTheLatestEventsAndCountsTheRest) {
  const Context context("cpu");
  const Monitor monitor({.max_events = 10, .calibrate = false});
  monitor.add_device(context);
  for (int span = 0; span < 25; ++span)
    monitor.start_operation(std::to_string(span), context).end();
  const PerformanceReport report = monitor.analyze();
  EXPECT_EQ(report.dropped_events, 15);
  EXPECT_EQ(TraceEvents(report).with("ph", "X").at(0)["name"], "15");
  EXPECT_EQ(report.devices[0].operations, 10);
}

TEST(Monitor, TellsContextsApartAndOutlivesThem) {
  const Monitor monitor({.calibrate = false});
  const Context kept("cpu");
  monitor.add_device(kept);
  monitor.add_device(kept);
  {
    const Context brief("cpu");
    monitor.add_device(brief);
    run_tasks(brief, 3);
  }
  const std::vector<DeviceReport> devices = monitor.analyze().devices;
  ASSERT_EQ(devices.size(), 2);
  EXPECT_EQ(std::tuple(devices[0].device, devices[0].operations), std::tuple("cpu", 0));
  EXPECT_EQ(std::tuple(devices[1].device, devices[1].operations), std::tuple("cpu #2", 3));
}

TEST(Monitor, IsDueOnlyWhenTheIntervalHasPassed) {
  EXPECT_FALSE(Monitor({.analysis_interval = 1h}).should_analyze());
  const Monitor monitor({.analysis_interval = 1ms});
  EXPECT_TRUE(eventually([&] { return monitor.should_analyze(); }));
  EXPECT_TRUE(eventually([&] {
    monitor.analyze();
    return !monitor.should_analyze();
  }));
}

TEST(Monitor, CallsBackEachIntervalEvenAfterAFailureAndNotOnceItHasGone) {
  const Context context("cpu");
  std::atomic<int> calls = 0;
  std::atomic<std::uint64_t> operations = 0;
  const auto token = std::make_shared<int>();
  {
    const Monitor monitor({.analysis_interval = 2ms,
                           .on_report =
                               [&, token](const PerformanceReport& report) {
                                 if (++calls == 1)
                                   throw std::runtime_error("the listener's own fault");
                                 for (const DeviceReport& device : report.devices)
                                   operations += device.operations;
                               },
                           .calibrate = false});
    monitor.add_device(context);
    ASSERT_TRUE(eventually([&] { return calls >= 2; }));
    run_tasks(context, 5);
    EXPECT_TRUE(eventually([&] { return operations >= 5; }));
  }
  const int last = calls;
  EXPECT_TRUE(eventually([&] { return token.use_count() == 1; }));
  EXPECT_EQ(calls, last);
}

TEST(Calibration, MeasuresPeaksOnceAndOffTheRecord) {
  const Context context(test::test_device());
  const Monitor monitor, later;
  monitor.add_device(context);
  later.add_device(Context(test::test_device()));
  const DeviceReport device = monitor.analyze().devices.at(0);
  EXPECT_GT(device.peak_gigaflops.value_or(0), 0);
  EXPECT_GT(device.peak_gigabytes_per_second.value_or(0), 0);
  EXPECT_EQ(device.operations, 0);
  EXPECT_EQ(device.pool.allocations, 0);
  EXPECT_EQ(later.analyze().devices.at(0).peak_gigaflops, device.peak_gigaflops);
}

TEST(ProcessTrace, IsWrittenAtExitForAProgramThatHasNoMonitor) {
  // The new process runs this test again up to its part, and must keep the parent's folder.
  std::optional<test::ScratchFolder> folder;
  std::optional<ScopedVariable> variable;
  if (std::getenv("HEADRACE_TRACE") == nullptr)
    variable.emplace("HEADRACE_TRACE", folder.emplace() / "trace.json");
  EXPECT_IN_NEW_PROCESS([] { run_tasks(Context("cpu"), 3, "unaware"); });
  ASSERT_TRUE(folder) << "HEADRACE_TRACE was set already";
  EXPECT_EQ(TraceEvents(folder->read("trace.json")).with("name", "unaware").size(), 3);
}

TEST(ProcessTrace, AFileThatCannotBeWrittenIsAnErrorAtTheStart) {
  EXPECT_IN_NEW_PROCESS([] {
    const ScopedVariable variable("HEADRACE_TRACE", "/no/such/folder/trace.json");
    EXPECT_FAILS(Context("cpu"), not_found, "HEADRACE_TRACE",
                 test::on_windows ? R"(\no\such\folder)" : "/no/such/folder");
  });
}

}  // namespace
}  // namespace headrace::test
