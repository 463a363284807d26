#include "c/fixture.hpp"
#include "support/scratch_folder.hpp"

namespace headrace::test {
namespace {

using CMonitor = CTest;

TEST_F(CMonitor, AReportCountsRunsAndNamesAMissedDeadline) {
  const auto options =
      sized<hr_monitor_options>({.analysis_interval_ns = patience_ns, .no_calibration = 1});
  hr_monitor* const monitor = make(hr_monitor_create, &options);
  EXPECT_OK(hr_monitor_add_device(monitor, context));
  const char *key = "camera", *value = "left \"one\"";
  const auto labelled = sized<hr_span_options>(
      {.type = "frame", .metadata_keys = &key, .metadata_values = &value, .metadata_count = 1});
  hr_span* const span = make(hr_monitor_start_span, monitor, "frame 7", context, &labelled);
  hr_executable* const model = make(hr_graph_compile, doubler(), context, nullptr, nullptr);
  const hr_binding feed{.name = "x", .tensor = list_of({3})};
  make(hr_executable_run, model, stream, &feed, 1, nullptr);
  hr_signal* const go = hold(stream);
  const auto hurried = sized<hr_run_options>({.name = "hurried", .deadline_ns = 1});
  EXPECT_CODE(finish(make(hr_executable_run_async, model, stream, &feed, 1, &hurried)), HR_TIMEOUT);
  EXPECT_OK(hr_signal_raise(go, 1));
  EXPECT_OK(drain(stream));
  EXPECT_OK(hr_span_end(span));

  hr_report* const report = make(hr_monitor_analyze, monitor, HR_FOREVER);
  EXPECT_EQ(ask(hr_monitor_should_analyze, monitor), 0);
  const hr_report_summary summary = ask(hr_report_get_summary, report);
  EXPECT_EQ(summary.runs_succeeded, 1);
  EXPECT_EQ(summary.runs_missed_deadline, 1);
  EXPECT_EQ(summary.device_count, 1);
  EXPECT_STREQ(ask(hr_report_device, report, 0).device, "cpu");
  EXPECT_GT(ask(hr_report_device, report, 0).utilization, 0);
  std::string kinds;
  for (std::size_t index = 0; index < summary.finding_count; ++index)
    kinds += ask(hr_report_finding, report, index).kind;
  EXPECT_TRUE(mentions(kinds, {"missed_deadline"}));

  const std::string trace = string_in(make(hr_report_format, report, HR_FORMAT_CHROME_TRACE));
  EXPECT_TRUE(mentions(trace, {"frame 7", "left \\\"one\\\""}));
  const ScratchFolder folder;
  EXPECT_OK(hr_report_save(report, text_of(folder / "trace.json").c_str(), HR_FORMAT_CHROME_TRACE));
  EXPECT_EQ(folder.read("trace.json"), trace);
  EXPECT_OK(hr_monitor_set_enabled(monitor, 0));
  EXPECT_EQ(ask(hr_monitor_is_enabled, monitor), 0);
}

TEST_F(CMonitor, TheHandlerGetsReportsUntilTheMonitorIsReleased) {
  Calls calls;
  const auto count = [](void* user, hr_report* report) {
    if (ask(hr_report_get_summary, report).device_count == 1) ++Calls::of(user).count;
  };
  const auto options = sized<hr_monitor_options>({.analysis_interval_ns = 1'000'000,
                                                  .no_calibration = 1,
                                                  .on_report = count,
                                                  .user = &calls,
                                                  .cleanup = Calls::cleanup});
  hr_monitor* const monitor = ask(hr_monitor_create, &options);
  EXPECT_OK(hr_monitor_add_device(monitor, context));
  EXPECT_TRUE(eventually([&] { return calls.count > 1; }));
  hr_release(monitor);
  EXPECT_TRUE(calls.cleaned_up());
}

}  // namespace
}  // namespace headrace::test
