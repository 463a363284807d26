// What is said of runs that were late, failed or were cancelled.

#include "findings/workload.hpp"

namespace headrace::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::StartsWith;

// A "request" is submitted to stream 1 at the origin, and has 10 ms.
class Deadlines : public ::testing::Test {
 protected:
  static constexpr Time deadline = origin + 10 * ms;

  Deadlines() { timeline.name_stream(1, "main"); }

  Span& expires_in_the_queue() {
    return timeline.end_queued(1, origin, deadline + us, "request", Outcome::missed_deadline,
                               deadline);
  }
  void is_stopped_after_starting_at(Time start) {
    timeline.add(1, start, deadline + us, "request", Kind::run).failed = true;
    timeline.end_run(1, origin, deadline + us, "request", Outcome::missed_deadline, deadline);
  }
  void expect_cause(DelayCause cause, Time delay, const std::string& behind,
                    const std::string& words) const {
    const PerformanceReport report = timeline.analyze();
    ASSERT_EQ(report.missed_deadlines.size(), 1);
    const MissedDeadline& miss = report.missed_deadlines[0];
    EXPECT_EQ(std::tuple(miss.name, miss.stream), std::tuple("request", "main"));
    EXPECT_EQ(to_string(miss.cause), to_string(cause));
    EXPECT_EQ(miss.delay.count(), delay);
    EXPECT_EQ(miss.behind, behind);
    EXPECT_THAT(report.verdict, StartsWith("On device 0, 1 of 1 run with a deadline missed it"));
    EXPECT_THAT(report.verdict, HasSubstr(words));
  }

  Timeline timeline = machine(2);
};

TEST_F(Deadlines, NameTheEarlierWorkOfTheStreamThatTookLongest) {
  timeline.add(1, origin, origin + 4 * ms, "upload");
  timeline.add(1, origin + 4 * ms, origin + 7 * ms, "batch");
  timeline.add(1, origin + 7 * ms, origin + 50 * ms, "batch");
  timeline.add(2, origin, origin + 50 * ms, "bystander");
  expires_in_the_queue();
  expect_cause(DelayCause::earlier_work, 10 * ms, "batch",
               R"(behind "batch", earlier in its stream)");
}

TEST_F(Deadlines, NameWhatAWaitWasFor) {
  timeline.add(1, origin, origin + ms, "upload");
  timeline.add(1, origin + ms, deadline, "", Kind::wait).work.label =
      trace::make_label({"wait before request", "wait", {{"for", "a signal"}}});
  timeline.add(2, origin, origin + 50 * ms, "bystander");
  expires_in_the_queue();
  expect_cause(DelayCause::wait, 9 * ms, "a signal", "waiting for a signal");
}

TEST_F(Deadlines, BlameMemoryAndNotTheStreamThatRanMeanwhile) {
  timeline.add(1, origin + ms, deadline, "", Kind::wait).work.label =
      trace::make_label({"wait before request", "wait", {{"for", trace::memory_gate}}});
  timeline.add(2, origin, origin + 50 * ms, "bulk");
  expires_in_the_queue();
  expect_cause(DelayCause::memory, 9 * ms, "memory", "waiting for memory");
}

TEST_F(Deadlines, NameTheOtherStreamThatKeptARunFromStarting) {
  timeline.name_stream(2, "video");
  timeline.add(2, origin, origin + 8 * ms, "decode");
  is_stopped_after_starting_at(origin + 8 * ms);
  expect_cause(DelayCause::other_streams, 8 * ms, "decode",
               R"("decode" in stream "video" had the device)");
}

TEST_F(Deadlines, NameTheMoreUrgentStreamThatOvertookARun) {
  timeline.name_stream(2, "video", -1);
  timeline.add(2, origin + ms, origin + 8 * ms, "decode");
  is_stopped_after_starting_at(origin);
  expect_cause(DelayCause::other_streams, 7 * ms, "decode", "had the device");
}

TEST_F(Deadlines, NameTheWorkOfAnotherContextOnlyIfItIsOnTheSameHardware) {
  timeline.add(11, origin, origin + 50 * ms, "neighbour");
  expires_in_the_queue();
  expect_cause(DelayCause::unrecorded, 10 * ms, "", "not recorded");
  for (monitor::RecordedDevice& device : timeline.recording.devices) device.hardware = "cpu";
  expect_cause(DelayCause::other_streams, 10 * ms, "neighbour", "had the device");
}

TEST_F(Deadlines, BlameARunThatHadTheDeviceAndNotTheWorkThatItOvertook) {
  timeline.name_stream(2, "bulk", 1);
  timeline.add(2, origin, origin + 50 * ms, "batch");
  is_stopped_after_starting_at(origin);
  timeline.add(1, origin, origin + 3 * ms, "embed", Kind::step);
  timeline.add(1, origin + 3 * ms, deadline, "attention", Kind::step);
  expect_cause(DelayCause::own_work, 10 * ms, "attention",
               R"(its own running time, above all in "attention")");
  EXPECT_EQ(timeline.analyze().findings.at(0).saving.count(), 10 * ms + us);
}

TEST_F(Deadlines, NameLessUrgentWorkOnAGpuWhichNeedNotHaveYielded) {
  timeline.recording.devices[0].obeys_priority = false;
  timeline.name_stream(2, "bulk", 1);
  timeline.add(2, origin, origin + 9 * ms, "batch");
  is_stopped_after_starting_at(origin);
  expect_cause(DelayCause::other_streams, 9 * ms, "batch", "had the device");
}

TEST_F(Deadlines, BlamePlanningForARunThatWasQueuedLate) {
  expires_in_the_queue().submitted = origin + 9 * ms;
  expect_cause(DelayCause::submission, 9 * ms, "", "being planned");
}

TEST_F(Deadlines, SaySoIfOneHadPassedAtSubmission) {
  timeline.end_queued(1, origin, origin + us, "request", Outcome::missed_deadline, origin);
  expect_cause(DelayCause::submission, 0, "", "submitted after its deadline");
}

// Runs of 1 ms each, one after another, of which the first so many end in that way.
Timeline runs_with(Outcome outcome, int count, int of) {
  Timeline timeline = machine();
  for (Time run = 0; run < of; ++run) {
    const Time start = origin + run * ms;
    const bool is_odd = run < count;
    timeline.add(1, start, start + ms, "search", Kind::run).failed = is_odd;
    timeline.end_run(1, start, start + ms, "search", is_odd ? outcome : Outcome::succeeded,
                     start + ms);
  }
  return timeline;
}

TEST(RunFindings, ABusyDeviceWhoseRunsAreAllLateIsCritical) {
  const PerformanceReport report = runs_with(Outcome::missed_deadline, 41, 41).analyze();
  ASSERT_THAT(kinds_in(report), ElementsAre(FindingKind::missed_deadline));
  EXPECT_EQ(report.findings[0].severity, Severity::critical);
  EXPECT_EQ(evidence_of(report.findings[0], "own_work_runs"), 41);
  EXPECT_THAT(report.verdict, HasSubstr("41 of 41 runs"));
  EXPECT_THAT(report.verdict, HasSubstr(R"(For "search": 41 runs, 41 late, p50 1)"));
}

TEST(RunFindings, OneLateOrFailedRunInManyIsAWarning) {
  for (const auto& [outcome, kind] :
       {std::pair(Outcome::missed_deadline, FindingKind::missed_deadline),
        {Outcome::failed, FindingKind::failure}}) {
    const PerformanceReport report = runs_with(outcome, 1, 500).analyze();
    ASSERT_THAT(kinds_in(report), ElementsAre(kind));
    EXPECT_EQ(report.findings[0].severity, Severity::warning);
    EXPECT_THAT(report.verdict, Not(HasSubstr("No faults")));
  }
}

TEST(RunFindings, CancellingIsCountedAndIsNoFault) {
  const PerformanceReport report = runs_with(Outcome::cancelled, 3, 10).analyze();
  EXPECT_THAT(report.findings, IsEmpty());
  EXPECT_THAT(report.verdict, HasSubstr("10 runs, 3 cancelled"));
}

TEST(RunFindings, AllMissesAreCountedAndTheLatestAreExplained) {
  const PerformanceReport report = runs_with(Outcome::missed_deadline, 300, 300).analyze();
  EXPECT_EQ(report.runs.counts.missed_deadline, 300);
  EXPECT_EQ(report.missed_deadlines.size(), 100);
  EXPECT_THAT(report.verdict, HasSubstr("300 of 300 runs"));
}

TEST(RunFindings, LateRunsLeadTheVerdictEvenBesideAGraverFinding) {
  Timeline timeline = runs_with(Outcome::missed_deadline, 1, 20);
  timeline.add(1, origin + 20 * ms, origin + 200 * ms, "copy", Kind::copy);
  const PerformanceReport report = timeline.analyze();
  ASSERT_THAT(kinds_in(report),
              ElementsAre(FindingKind::transfer_bound, FindingKind::missed_deadline));
  EXPECT_THAT(report.verdict,
              StartsWith(report.findings[1].message + ' ' + report.findings[0].message));
}

TEST(RunFigures, PercentilesAreByStreamAndByNameAndLeaveOutRunsThatGaveUp) {
  Timeline timeline = machine();
  for (Time run = 1; run <= 100; ++run)
    timeline.end_queued(1 + run % 2, origin, origin + run * ms, "search", Outcome::succeeded);
  timeline.end_queued(1, origin, origin + 900 * ms, "index", Outcome::succeeded);
  timeline.end_queued(2, origin, origin + 5000 * ms, "index", Outcome::cancelled);
  timeline.end_queued(2, origin, origin + us, "index", Outcome::failed);
  timeline.end_queued(2, origin - 2 * ms, origin - ms, "before the window", Outcome::failed);
  const PerformanceReport report = timeline.analyze();
  const auto figures = [](const RunReport& runs) {
    return std::tuple(runs.name, runs.counts.total(), runs.latency.p50.count() / ms,
                      runs.latency.max.count() / ms);
  };
  ASSERT_EQ(report.runs_by_name.size(), 2);
  EXPECT_EQ(figures(report.runs_by_name[0]), std::tuple("index", 3, 900, 900));
  EXPECT_EQ(figures(report.runs_by_name[1]), std::tuple("search", 100, 50, 100));
  EXPECT_EQ(report.runs_by_name[1].latency.p99.count(), 99 * ms);
  ASSERT_EQ(report.runs_by_stream.size(), 2);
  EXPECT_EQ(figures(report.runs_by_stream[0]), std::tuple("stream 2", 52, 49, 99));
  EXPECT_EQ(figures(report.runs_by_stream[1]), std::tuple("stream 1", 51, 52, 900));
  EXPECT_EQ(report.runs.counts, (RunCounts{.succeeded = 101, .failed = 1, .cancelled = 1}));
}

TEST(RunFigures, NamesPastTheLimitAreJoinedAndTheTroubledOnesStay) {
  Timeline timeline = machine();
  for (int run = 0; run < 1000; ++run) {
    timeline.end_queued(1, origin, origin + ms, "request " + std::to_string(run),
                        run == 999 ? Outcome::failed : Outcome::succeeded);
  }
  const std::vector<RunReport> names = timeline.analyze().runs_by_name;
  ASSERT_EQ(names.size(), 257);
  EXPECT_EQ(names[0].name, "request 999");
  EXPECT_EQ(std::tuple(names[1].name, names[1].counts.total()), std::tuple("other", 744));
}

}  // namespace
}  // namespace headrace::test
