// The findings about one kernel of a model.

#include "findings/workload.hpp"

namespace headrace::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

struct Node {
  std::string name;
  Time time = 0;
  double flops = 0;
  std::uint64_t bytes = 0;
  bool falls_back = false;
};

Time add_model_run(Timeline& timeline, Time time, const std::vector<Node>& nodes) {
  Time end = time;
  for (const Node& node : nodes) end += node.time;
  timeline.add(1, time, end, "model", Kind::run).has_steps = true;
  for (const Node& node : nodes) {
    Span& step = timeline.add(1, time, time + node.time, node.name, Kind::step);
    step.work = {trace::make_label({node.name, "MatMul", {{"kernel", "gemm"}}, node.falls_back}),
                 node.flops, node.bytes};
    time = step.end;
  }
  return end;
}

Timeline five_runs_of(const std::vector<Node>& nodes) {
  Timeline timeline = machine();
  Time time = origin;
  for (int run = 0; run < 5; ++run) time = add_model_run(timeline, time, nodes);
  return timeline;
}

const Node tuned{"tuned", ms, 80e6, mebibyte};

TEST(UnderRoofline, AScalarKernelThatTakesMostOfAModelsTimeIsFound) {
  const Finding finding = expect_fault(FindingKind::under_roofline, [](bool planted) {
    return five_runs_of({tuned, {"scalar", (planted ? 99 : 2) * ms, 99e6, mebibyte}});
  });
  EXPECT_THAT(finding.message, HasSubstr(R"(MatMul "scalar" took 99% of the time, at 1% of)"));
  EXPECT_THAT(finding.advice, HasSubstr("gemm"));
  EXPECT_EQ(finding.severity, Severity::critical);
  EXPECT_NEAR(finding.gain, 0.9801, 1e-6);
  EXPECT_DOUBLE_EQ(evidence_of(finding, "gigaflops"), 1);
}

TEST(UnderRoofline, AScalarProductIsNotBlamedOnMemoryThoughItsRoofIsTheBandwidth) {
  expect_fault(FindingKind::under_roofline, [](bool planted) {
    return five_runs_of({{"f64", (planted ? 20 : 1) * ms, 18e6, 4'000'000}});
  });
}

TEST(UnderRoofline, ManySmallSlowKernelsAddUp) {
  const Finding finding = expect_fault(FindingKind::under_roofline, [](bool planted) {
    std::vector<Node> nodes(20, tuned);
    for (int layer = 0; layer < 10; ++layer)
      nodes.push_back({"layer " + std::to_string(layer), planted ? 2 * ms : 20 * us, 1e6, 1000});
    return five_runs_of(nodes);
  });
  EXPECT_THAT(finding.message, HasSubstr("and 9 other kernels took 50% of the time"));
}

TEST(UnderRoofline, AKernelWithNoCountedArithmeticIsJudgedByItsBytes) {
  expect_fault(FindingKind::under_roofline, [](bool planted) {
    return five_runs_of({tuned, {"select", (planted ? 50 : 1) * ms, 0, 500'000}});
  });
}

TEST(UnderRoofline, ASlowKernelThatTakesLittleOfTheTimeIsNotWorthAFinding) {
  std::vector<Node> nodes(9, tuned);
  nodes.push_back({"scalar", 2 * ms, 1e6, 1000});
  EXPECT_THAT(five_runs_of(nodes).analyze().findings, IsEmpty());
}

TEST(UnderRoofline, LittleArithmeticAtTheSpeedOfMemoryIsHealthy) {
  EXPECT_THAT(five_runs_of({{"gemv", 4 * ms, 8e6, 64 * mebibyte}}).analyze().findings, IsEmpty());
}

TEST(UnderRoofline, AKernelTooSmallToSpreadIsJudgedAgainstOneComputeUnit) {
  const auto findings_for = [](Time time) {
    Timeline timeline = five_runs_of({{"small", time, 9e4, 1000}});
    timeline.recording.devices[0].units = 100;
    return kinds_in(timeline.analyze());
  };
  EXPECT_THAT(findings_for(120 * us), IsEmpty());
  EXPECT_THAT(findings_for(12 * ms), ElementsAre(FindingKind::under_roofline));
}

TEST(UnderRoofline, OneStallDoesNotMakeAKernelSlow) {
  Timeline timeline = five_runs_of({tuned});
  add_model_run(timeline, origin + 5 * ms, {{tuned.name, 500 * ms, tuned.flops, tuned.bytes}});
  EXPECT_THAT(timeline.analyze().findings, IsEmpty());
}

TEST(UnderRoofline, TheTimeThatMoreUrgentWorkTookIsNotTheKernels) {
  const auto findings_beside = [](int priority) {
    Timeline timeline = machine();
    timeline.name_stream(2, "other", priority);
    add_model_run(timeline, origin, {{tuned.name, 100 * ms, tuned.flops, tuned.bytes}});
    timeline.add(2, origin + ms, origin + 100 * ms);
    return kinds_in(timeline.analyze());
  };
  EXPECT_THAT(findings_beside(-1), IsEmpty());
  EXPECT_THAT(findings_beside(1), ElementsAre(FindingKind::under_roofline));
}

TEST(UnderRoofline, OnAGpuEvenAnUrgentKernelIsJudgedOnlyByItsTimeAlone) {
  const auto findings_if_overlapped_until = [](Time end) {
    Timeline timeline = machine();
    timeline.recording.devices[0].obeys_priority = false;
    timeline.name_stream(2, "bulk", 1);
    add_model_run(timeline, origin, {{tuned.name, 100 * ms, tuned.flops, tuned.bytes}});
    timeline.add(2, origin, end);
    return kinds_in(timeline.analyze());
  };
  EXPECT_THAT(findings_if_overlapped_until(origin + 99 * ms), IsEmpty());
  EXPECT_THAT(findings_if_overlapped_until(origin + ms), ElementsAre(FindingKind::under_roofline));
}

TEST(UnderRoofline, AKernelOfTheApplicationsIsJudgedOnlyIfItGivesItsFlops) {
  const auto findings_with = [](double flops) {
    Timeline timeline = machine();
    trace::Work& work = timeline.add(1, origin, origin + 100 * ms).work;
    work.flops = flops;
    work.bytes = 1000;
    return kinds_in(timeline.analyze());
  };
  EXPECT_THAT(findings_with(0), IsEmpty());
  EXPECT_THAT(findings_with(1e8), ElementsAre(FindingKind::under_roofline));
}

TEST(UnderRoofline, NothingIsSaidWithoutPeaks) {
  Timeline timeline = five_runs_of({{"scalar", 99 * ms, 99e6, mebibyte}});
  timeline.recording.devices[0].peaks = {};
  EXPECT_THAT(timeline.analyze().findings, IsEmpty());
}

TEST(Fallback, IsNamedWithItsCostAndNotAlsoCalledSlow) {
  const Finding finding = expect_fault(FindingKind::fallback, [](bool planted) {
    return five_runs_of({tuned, {"odd", planted ? 9 * ms : 500 * us, 0, 4 * mebibyte, planted}});
  });
  EXPECT_THAT(finding.message, HasSubstr(R"(device 0 has no kernel for MatMul "odd")"));
  EXPECT_EQ(finding.gain, 0.9);
  EXPECT_EQ(evidence_of(finding, "launches"), 5);
}

TEST(Fallback, ACheapOneIsStillMentioned) {
  const PerformanceReport report = five_runs_of({tuned, {"odd", 10 * us, 0, 100, true}}).analyze();
  ASSERT_THAT(kinds_in(report), ElementsAre(FindingKind::fallback));
  EXPECT_EQ(report.findings[0].severity, Severity::info);
}

}  // namespace
}  // namespace headrace::test
