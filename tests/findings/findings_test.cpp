// The findings about devices, each on a timeline with that fault and on the same work without it.

#include "findings/workload.hpp"

namespace headrace::test {
namespace {

// A hundred jobs, of which the second device gets so many in ten.
Timeline share_out(int to_second) {
  Timeline timeline = machine(2);
  std::array free_at = {origin, origin};
  for (int job = 0; job < 100; ++job) {
    const std::size_t device = job % 10 < to_second ? 1 : 0;
    timeline.add(10 * device + 1, free_at[device], free_at[device] + ms);
    free_at[device] += ms;
  }
  return timeline;
}

TEST(Findings, IdleDevice) {
  const Finding finding = expect_fault(FindingKind::idle_device,
                                       [](bool planted) { return share_out(planted ? 0 : 5); });
  EXPECT_EQ(finding.device, "device 1");
  EXPECT_EQ(finding.saving.count(), 50 * ms);
  EXPECT_EQ(finding.severity, Severity::warning);
}

TEST(Findings, Imbalance) {
  const Finding finding =
      expect_fault(FindingKind::imbalance, [](bool planted) { return share_out(planted ? 2 : 5); });
  EXPECT_EQ(finding.saving.count(), 30 * ms);
  EXPECT_THAT(share_out(4).analyze().findings, ::testing::IsEmpty());
}

TEST(Findings, LaunchBound) {
  const Finding finding = expect_fault(FindingKind::launch_bound, [](bool planted) {
    Timeline timeline = machine();
    if (!planted) timeline.add(1, origin, origin + ms);
    for (Time job = 0; planted && job < 500; ++job)
      timeline.add(1, origin + job * 6 * us, origin + job * 6 * us + 2 * us);
    return timeline;
  });
  EXPECT_EQ(evidence_of(finding, "operations"), 500);
  EXPECT_EQ(finding.severity, Severity::critical);
}

TEST(Findings, ShortRequestsBesideLongWorkAreNotLaunchBound) {
  Timeline timeline = machine();
  timeline.name_stream(2, "urgent", -1);
  for (Time job = 0; job < 50; ++job)
    timeline.add(1, origin + job * 4 * ms, origin + (job + 1) * 4 * ms);
  for (Time job = 0; job < 200; ++job)
    timeline.add(2, origin + job * ms, origin + job * ms + 8 * us);
  EXPECT_THAT(timeline.analyze().findings, ::testing::IsEmpty());
}

TEST(Findings, TransferBound) {
  const Finding finding = expect_fault(FindingKind::transfer_bound, [](bool planted) {
    Timeline timeline = machine();
    Time time = origin;
    for (int job = 0; job < 40; ++job) {
      if (planted || job == 0) time = timeline.add(1, time, time + 3 * ms, "copy", Kind::copy).end;
      time = timeline.add(1, time, time + ms).end;
    }
    return timeline;
  });
  EXPECT_EQ(finding.gain, 0.75);
}

TEST(Findings, LowBandwidth) {
  const Finding finding = expect_fault(FindingKind::low_bandwidth, [](bool planted) {
    Timeline timeline = machine();
    timeline.add(1, origin, origin + (planted ? 40 : 2) * ms, "move").work.bytes = 40'000'000;
    return timeline;
  });
  EXPECT_EQ(evidence_of(finding, "gigabytes_per_second"), 1);
}

TEST(Findings, Synchronization) {
  const Finding finding = expect_fault(FindingKind::synchronization, [](bool planted) {
    // The host takes 2 ms to prepare a job of 3 ms.
    Timeline timeline = machine();
    for (Time job = 0; job < 40; ++job) {
      const Time start = origin + job * (planted ? 5 : 3) * ms;
      Span& work = timeline.add(1, start, start + 3 * ms);
      work.submitted = origin + job * (planted ? 5 : 2) * ms;
      const trace::Point awaited{1, work.sequence};
      if (planted) timeline.add(2, start + us, start + us, "", Kind::host_wait).cause = awaited;
    }
    return timeline;
  });
  EXPECT_EQ(evidence_of(finding, "gaps"), 39);
}

TEST(Findings, PoorWorkgroupSize) {
  const Finding finding = expect_fault(FindingKind::poor_workgroup_size, [](bool planted) {
    Timeline timeline = machine();
    const Time length = (planted ? 2 : 1) * ms;
    for (Time job = 0; job < 20; ++job)
      timeline.add(1, origin + job * length, origin + (job + 1) * length).work.blocks =
          planted ? 1 : 8;
    return timeline;
  });
  EXPECT_EQ(finding.gain, 0.5);
}

TEST(Findings, MemoryPressure) {
  const Finding finding = expect_fault(FindingKind::memory_pressure, [](bool planted) {
    // After a reclaim, the work is slow because its memory is new.
    Timeline timeline = machine();
    Time time = origin;
    for (int job = 0; job < 10; ++job) {
      if (planted) time = timeline.add(2, time, time + 100 * us, "reclaim", Kind::reclaim).end;
      time = timeline.add(1, time, time + (planted ? 4 : 1) * ms).end;
    }
    return timeline;
  });
  EXPECT_EQ(evidence_of(finding, "reclaims"), 10);
}

}  // namespace
}  // namespace headrace::test
