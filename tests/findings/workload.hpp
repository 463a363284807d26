#pragma once

#include <gmock/gmock.h>

#include <vector>

#include "monitor/timeline.hpp"

namespace headrace::test {

constexpr Time us = 1000, ms = 1000 * us;
constexpr Time origin = 1000 * ms;  ///< When the work of each timeline begins.
constexpr std::uint64_t mebibyte = 1 << 20;

/// Devices with two compute units, which do 100 FLOPs or move 20 bytes in a nanosecond.
inline Timeline machine(int devices = 1) {
  Timeline timeline(origin, 100 * origin, devices);
  for (monitor::RecordedDevice& device : timeline.recording.devices) {
    device.units = 2;
    device.peaks = {.flops = 100e9, .bytes = 20e9};
  }
  return timeline;
}

inline std::vector<FindingKind> kinds_in(const PerformanceReport& report) {
  std::vector<FindingKind> kinds;
  kinds.reserve(report.findings.size());
  for (const Finding& finding : report.findings) kinds.push_back(finding.kind);
  return kinds;
}

inline double evidence_of(const Finding& finding, const std::string& name) {
  const auto found = std::ranges::find(finding.evidence, name, &Finding::Evidence::name);
  return finding.evidence.at(found - finding.evidence.begin()).value;
}

/// The workload has that finding and no other if the fault is planted, and none if it is not.
/// Mending saves time, and no more than the finding's bound. Gives the finding.
template <class Workload>
Finding expect_fault(FindingKind kind, Workload workload) {
  const PerformanceReport planted = workload(true).analyze(), mended = workload(false).analyze();
  EXPECT_THAT(kinds_in(planted), ::testing::ElementsAre(kind)) << planted.summary();
  EXPECT_THAT(kinds_in(mended), ::testing::IsEmpty()) << mended.summary();
  EXPECT_THAT(mended.verdict, ::testing::StartsWith("No faults found."));
  const Finding finding = planted.findings.at(0);
  EXPECT_THAT(planted.verdict, ::testing::StartsWith(finding.message));
  EXPECT_FALSE(finding.advice.empty());
  EXPECT_FALSE(finding.evidence.empty());
  EXPECT_LT(mended.active, planted.active);
  EXPECT_LE(planted.active - mended.active, finding.saving);
  return finding;
}

}  // namespace headrace::test
