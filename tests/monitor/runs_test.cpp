// The outcomes of real runs, on the device under test.

#include <gmock/gmock.h>

#include "headrace/headrace.hpp"
#include "monitor/analysis/analysis.hpp"
#include "monitor/trace_events.hpp"
#include "runtime/handles.hpp"
#include "runtime/tracing/run_record.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"
#include "support/regex.hpp"
#include "support/test_device.hpp"

namespace headrace::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class RecordedRuns : public ::testing::Test {
 protected:
  RecordedRuns() {
    model.run(stream, good);
    monitor.add_device(context);
  }

  static Graph lookup() {
    Graph graph;
    const Value table = graph.constant(Tensor::from(std::vector<float>{1, 2, 3}, {3}));
    graph.output("y", gather(table, graph.placeholder("index", DType::i64, {"batch"}), 0));
    return graph;
  }
  static Feeds index(std::int64_t value) {
    return {{"index", Tensor::from(std::vector{value, value}, {2})}};
  }
  static auto soon() { return std::chrono::steady_clock::now() + std::chrono::milliseconds(20); }

  static RunCounts counts_of(const std::vector<RunReport>& reports, const std::string& name) {
    const auto found = std::ranges::find(reports, name, &RunReport::name);
    return found != reports.end() ? found->counts : RunCounts();
  }

  /// Lets 41 runs expire in the stream, which must be held.
  void expire_runs(RunDescriptor descriptor) const {
    std::vector<headrace::Run> runs;
    descriptor.name = "search";
    while (runs.size() < 41) {
      descriptor.deadline = soon();
      runs.push_back(model.run_async(stream, good, descriptor));
    }
    for (const headrace::Run& run : runs)
      EXPECT_FAILS(run.get(), timeout, R"(the run "search" missed)");
  }
  /// A run whose thread lost its core while submitting rightly blames that, so one is enough.
  static bool blames(const PerformanceReport& report, DelayCause cause, const std::string& behind) {
    return std::ranges::any_of(report.missed_deadlines, [&](const MissedDeadline& miss) {
      return miss.cause == cause && miss.behind == behind;
    });
  }

  const Context context{test::test_device()};
  const Stream stream = context.create_stream({.non_blocking = true, .name = "main"});
  const Executable model = lookup().compile(context);
  const Feeds good = index(1), bad = index(7);
  const Monitor monitor{{.calibrate = false}};
};

TEST_F(RecordedRuns, AreCountedOnceByNameAndByStreamHoweverTheyEnd) {
  const Stream other = context.create_stream({.non_blocking = true, .name = "other"});
  model.run(other, good);
  model.run(stream, good, {.name = "search"});
  EXPECT_ANY_THROW(model.run(stream, bad, {.name = "search"}));
  const Gate gate;
  stream.enqueue(gate);
  model.run_async(stream, good, {.name = "search"}).cancel();
  const auto past = std::chrono::steady_clock::time_point::min();
  EXPECT_FAILS(model.run(stream, good, {.deadline = past, .name = "index"}), timeout);

  // Those that were stopped are known at once, though they keep their places in the stream.
  for (int look = 0; look < 2; ++look) {
    const PerformanceReport report = monitor.analyze();
    EXPECT_EQ(counts_of(report.runs_by_name, "search"), (RunCounts{1, 1, 1, 0}));
    EXPECT_EQ(counts_of(report.runs_by_name, "index"), (RunCounts{0, 0, 0, 1}));
    EXPECT_EQ(counts_of(report.runs_by_name, R"(the run of "y")"), (RunCounts{1, 0, 0, 0}));
    EXPECT_EQ(counts_of(report.runs_by_stream, "main"), (RunCounts{1, 1, 1, 1}));
    EXPECT_EQ(report.lifetime_runs, (RunCounts{2, 1, 1, 1}));
    EXPECT_THAT(report.verdict, HasSubstr("was submitted after its deadline"));
    EXPECT_THAT(report.verdict,
                test::ContainsRegex("1 of 5 runs failed.*\"search\".*out of range"));
    gate.open();
    stream.synchronize();
  }
}

TEST_F(RecordedRuns, HaveALatencyThatHoldsTheirWholeTimeInTheQueue) {
  const Gate gate;
  stream.enqueue(gate);
  stream.enqueue([] {}, {.name = "ahead"});
  model.run_async(stream, good, {.name = "search"});
  gate.open();
  stream.synchronize();
  const PerformanceReport report = monitor.analyze();
  const TraceEvents trace(report);
  const std::chrono::duration<double, std::micro> latency = report.runs.latency.max;
  EXPECT_GT(latency.count(),
            end_of(trace.only("name", "search")) - start_of(trace.only("name", "ahead")));
  EXPECT_LT(latency, report.window);
}

TEST_F(RecordedRuns, ThatExpireBehindEarlierWorkNameIt) {
  const Gate gate;
  stream.enqueue(gate, {.name = "reindex"});
  gate.await_arrivals();
  expire_runs({});
  const PerformanceReport report = monitor.analyze();
  gate.open();
  EXPECT_THAT(report.verdict, HasSubstr("41 of 41 runs with a deadline missed it"));
  EXPECT_EQ(report.findings.at(0).severity, Severity::critical);
  EXPECT_TRUE(blames(report, DelayCause::earlier_work, "reindex")) << report.summary();
}

TEST_F(RecordedRuns, ThatExpireInAWaitNameWhatItWasFor) {
  const Stream loader = context.create_stream({.non_blocking = true, .name = "loader"});
  const Gate gate;
  loader.enqueue(gate);
  stream.wait(loader.record());
  expire_runs({});
  const PerformanceReport report = monitor.analyze();
  gate.open();
  EXPECT_TRUE(blames(report, DelayCause::wait, R"(work in stream "loader")")) << report.summary();
}

TEST_F(RecordedRuns, ThatExpireWaitingForTheirOwnSignalSaySo) {
  expire_runs(RunDescriptor().wait_for(Signal(), 1));
  stream.synchronize();
  const PerformanceReport report = monitor.analyze();
  EXPECT_TRUE(blames(report, DelayCause::wait, "a signal")) << report.summary();
}

TEST_F(RecordedRuns, FailButAreNotLateIfTheirInputWas) {
  const Signal signal;
  const auto now = std::chrono::steady_clock::now();
  model.run_async(stream, good, {.deadline = now, .signals = {{signal, 1}}});
  const RunDescriptor patient{.deadline = std::chrono::steady_clock::time_point::max(),
                              .waits = {{signal, 1}}};
  EXPECT_FAILS(model.run(stream, good, patient), timeout);
  EXPECT_EQ(monitor.analyze().runs.counts, (RunCounts{.failed = 1, .missed_deadline = 1}));
}

// As a run in a GPU's queue does, which no deadline can stop.
TEST_F(RecordedRuns, ThatSucceedAfterTheirDeadlineAreLate) {
  detail::RunRecord record(trace::make_label({"search", "run"}), trace::now(),
                           std::chrono::steady_clock::now());
  record.place(*detail::Handles::state(stream), 1);
  record.close({});
  EXPECT_EQ(monitor.analyze().runs.counts, (RunCounts{.missed_deadline = 1}));
}

TEST_F(RecordedRuns, MarkTheKernelsWhoseSpeedProvesAPeakAndThoseThatWereCutShort) {
  if (!test::on_cpu()) GTEST_SKIP() << "only the CPU's kernels raise a peak";
  for (const DType dtype : {DType::f32, DType::i32}) {
    Graph graph;
    const Value a = graph.placeholder("a", dtype, {8, 8}),
                b = graph.placeholder("b", dtype, {8, 8});
    const Tensor zeros = Tensor::zeros(dtype, {8, 8});
    graph.run(stream, {{a, zeros}, {b, zeros}}, {matmul(a, b)});
  }
  EXPECT_ANY_THROW(model.run(stream, bad));
  const PerformanceReport report = monitor.analyze();
  std::vector<std::pair<bool, bool>> exact_and_failed;
  for (const trace::Span* step : detail::Analysis::of(report).devices.at(0).steps)
    exact_and_failed.emplace_back(step->work.label->exact, step->failed);
  EXPECT_EQ(exact_and_failed,
            (decltype(exact_and_failed){{true, false}, {false, false}, {false, true}}));
}

TEST_F(RecordedRuns, KeepTheirCountersAndBoundTheirLabelsWhenTheRingWraps) {
  const Monitor brief({.max_events = 16, .calibrate = false});
  brief.add_device(context);
  const RunDescriptor late{.deadline = std::chrono::steady_clock::now(), .name = "first"};
  EXPECT_FAILS(model.run(stream, good, late), timeout);
  const std::string labels = "{device=\"" + context.device() + "\",";
  const std::string counter =
      "headrace_runs_total" + labels + R"(name="first",outcome="missed_deadline"} 1)";
  EXPECT_THAT(brief.analyze().format(ReportFormat::prometheus), HasSubstr(counter));

  for (int run = 0; run < 70; ++run) model.run(stream, good, {.name = "id " + std::to_string(run)});
  const PerformanceReport report = brief.analyze();
  ASSERT_EQ(report.runs.counts.missed_deadline, 0);
  EXPECT_EQ(report.lifetime_runs, (RunCounts{.succeeded = 70, .missed_deadline = 1}));
  EXPECT_THAT(report.verdict, HasSubstr("1 run missed a deadline"));
  const std::string metrics = report.format(ReportFormat::prometheus);
  EXPECT_THAT(metrics, HasSubstr(counter));
  EXPECT_THAT(metrics,
              HasSubstr("headrace_runs_total" + labels + R"(name="other",outcome="succeeded"} 7)"));
  EXPECT_THAT(metrics, HasSubstr("headrace_stream_runs_total" + labels +
                                 R"(stream="main",outcome="succeeded"} 70)"));
  EXPECT_THAT(metrics,
              HasSubstr("headrace_stream_run_latency_seconds" + labels + R"(stream="main")"));
  EXPECT_THAT(metrics, Not(HasSubstr("id 69")));
}

TEST_F(RecordedRuns, KeepTheirNamesAsTextInEveryExport) {
  const std::string name = "a\"b\n</script>\x1b[2J\xff";
  const Stream odd = context.create_stream({.non_blocking = true, .name = name});
  model.run(odd, good, {.name = name});
  EXPECT_ANY_THROW(
      model.run(odd, good, {.deadline = std::chrono::steady_clock::now(), .name = name}));
  const PerformanceReport report = monitor.analyze();
  const Json json = Json::parse(report.format(ReportFormat::json));
  const std::string spelled = "a\"b\n</script>\x1b[2J\\xff";
  EXPECT_EQ(json["runs_by_name"][0]["name"], spelled);
  EXPECT_EQ(json["runs_by_stream"][0]["counts"]["missed_deadline"], 1);
  EXPECT_EQ(json["missed_deadlines"][0]["stream"], spelled);
  EXPECT_THAT(report.summary(), HasSubstr(R"(a"b\x0a</script>\x1b[2J\xff)"));
  EXPECT_THAT(report.summary(), Not(HasSubstr("\x1b")));
  EXPECT_THAT(report.format(ReportFormat::prometheus), HasSubstr(R"(name="a\"b\n</script>)"));
  EXPECT_THAT(report.format(ReportFormat::html), Not(HasSubstr("</script>\\")));
}

TEST_F(RecordedRuns, ThatAreRefusedAtTheCallHaveFailed) {
  EXPECT_FAILS(model.run_async(stream, {}, {.name = "unfed"}), invalid_argument);
  const DeviceGroup group(lookup(), {context}, {.max_pending = 1});
  const Signal gate;
  const Value same = Graph().placeholder("same", DType::i64, {2});
  const headrace::Run pending = same.graph().run_async(stream, {{same, good.at("index")}}, {same},
                                                       {}, RunDescriptor().wait_for(gate, 1));
  const Future<Results> admitted = group.run_async({{"index", pending.results().at(same)}});
  EXPECT_FAILS(group.run_async(good, {.name = "surplus"}), unavailable, "max_pending");
  gate.signal(1);
  admitted.get();
  const PerformanceReport report = monitor.analyze();
  EXPECT_EQ(counts_of(report.runs_by_name, "unfed"), RunCounts{.failed = 1});
  EXPECT_EQ(counts_of(report.runs_by_name, "surplus"), RunCounts{.failed = 1});
  EXPECT_THAT(report.verdict, HasSubstr("2 of 4 runs failed"));
}

TEST_F(RecordedRuns, OfAGroupCountOnceForEachRequestAndAreLateIfItWas) {
  const Context second("cpu");
  monitor.add_device(second);
  const DeviceGroup group(lookup(), {context, second});
  group.run_split(good, {.name = "split"});
  EXPECT_FAILS(group.run(good, {.deadline = std::chrono::steady_clock::now()}), timeout);
  const PerformanceReport report = monitor.analyze();
  EXPECT_EQ(report.runs.counts, (RunCounts{.succeeded = 1, .missed_deadline = 1}));
  EXPECT_EQ(counts_of(report.runs_by_name, "split").succeeded, 1);
  EXPECT_EQ(report.missed_deadlines.at(0).name, R"(device group "group")");
}

TEST_F(RecordedRuns, HaveAFindingForAKernelThatAGpuLeavesToTheCpu) {
  // Each view has its own strides on 17 axes, which is more than a GPU's kernel takes.
  const Shape sizes(std::vector<std::int64_t>(17, 2));
  const Tensor cube = Tensor::zeros(DType::f32, sizes);
  Graph graph;
  const Value x = graph.placeholder("x", DType::f32, sizes);
  Value total = x;
  Axes order{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
  for (int view = 0; view < 14; ++view) {
    std::swap(order[view], order[(view + 5) % 17]);
    total = total + transpose(x, order);
  }
  graph.run(stream, {{x, cube}}, {total});
  EXPECT_EQ(std::ranges::count(monitor.analyze().findings, FindingKind::fallback, &Finding::kind),
            test::on_cpu() ? 0 : 1);
}

}  // namespace
}  // namespace headrace::test
