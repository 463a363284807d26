#include <gmock/gmock.h>

#include <array>
#include <bitset>
#include <cmath>
#include <random>

#include "monitor/timeline.hpp"
#include "runtime/tracing/device_clock.hpp"
#include "trace/tap.hpp"

namespace headrace::test {
namespace {

using namespace std::chrono_literals;
using monitor::Intervals;

TEST(Arithmetic, OverlappingSpansCountOnce) {
  Timeline timeline(1000, 2000);
  timeline.add(1, 1100, 1400);
  timeline.add(2, 1300, 1500);
  timeline.add(3, 1350, 1360);
  timeline.add(4, 1700, 1800, "frame", Kind::user);
  const DeviceReport device = timeline.analyze().devices.at(0);
  EXPECT_EQ(device.busy, 500ns);
  EXPECT_EQ(device.utilization, 0.5);
  EXPECT_EQ(device.operations, 4);
}

TEST(Arithmetic, SpansAreClippedToTheWindowAndTheirWorkCountsInProportion) {
  Timeline timeline(1000, 2000);
  timeline.add(1, 100, 1000);
  timeline.add(1, 800, 1200).work.flops = 4000;
  timeline.add(1, 1950, 2150).work.bytes = 1000;
  timeline.add(1, 2200, 2300);
  const DeviceReport device = timeline.analyze().devices.at(0);
  EXPECT_EQ(device.busy, 250ns);
  EXPECT_EQ(device.operations, 2);
  EXPECT_EQ(device.running, 1);
  EXPECT_EQ(device.gigaflops, 2000.0 / 250);
  EXPECT_EQ(device.gigabytes_per_second, 250.0 / 250);
  EXPECT_EQ(device.types.at(0).latency.max, 400ns) << "a latency is never clipped";
}

TEST(Arithmetic, ARunningSpanIsBusyButHasNoLatency) {
  Timeline timeline(1000, 2000);
  timeline.add(1, 1250, 2000).running = true;
  const DeviceReport device = timeline.analyze().devices.at(0);
  EXPECT_EQ(device.utilization, 0.75);
  EXPECT_EQ(device.running, 1);
  EXPECT_THAT(device.types, ::testing::IsEmpty());
}

TEST(Arithmetic, AnIdleDeviceIsListed) {
  Timeline timeline(1000, 2000, 2);
  timeline.add(1, 1000, 2000);
  const PerformanceReport report = timeline.analyze();
  EXPECT_EQ(report.devices.at(1).utilization, 0);
  EXPECT_EQ(report.devices.at(1).observed, 1000ns);
  EXPECT_EQ(report.balance, 0.5);
  EXPECT_EQ(report.scaling_efficiency, 0.5);
  ASSERT_EQ(report.findings.size(), 1);
  EXPECT_EQ(report.findings[0].kind, FindingKind::idle_device);
  EXPECT_EQ(report.findings[0].device, "device 1");
  EXPECT_EQ(report.findings[0].saving, 500ns);
}

TEST(Arithmetic, TimeBeforeADeviceWasAddedOrWhileRecordingWasOffIsLeftOut) {
  Timeline timeline(1000, 2000, 2);
  timeline.recording.devices[1].added = 1600;
  timeline.add(1, 1000, 1300);
  timeline.add(2, 1200, 1700, "", Kind::pause);
  timeline.add(11, 1700, 1850);
  const PerformanceReport report = timeline.analyze();
  EXPECT_EQ(report.devices[0].utilization, 200.0 / 500);
  EXPECT_EQ(report.devices[1].utilization, 150.0 / 300);
}

TEST(Arithmetic, AnOverflowedRingCountsItsDropsAndNarrowsTheWindow) {
  trace::Ring ring(4);
  trace::Tap tap;
  tap.attach(ring, 0);
  Timeline timeline(1000, 2000);
  for (Time start = 1000; start < 2000; start += 100) {
    const Span& span = timeline.add(1, start, start + 80);
    tap.record(span, span.track);
  }
  tap.detach(ring);
  trace::Ring::Contents contents = ring.read(0);
  timeline.recording.spans = contents.spans;
  timeline.recording.dropped = contents.dropped;
  timeline.recording.complete_since = contents.complete_since;
  const PerformanceReport report = timeline.analyze();
  EXPECT_EQ(report.dropped_events, 6);
  EXPECT_EQ(report.events, 4);
  EXPECT_EQ(report.window, 420ns);
  EXPECT_EQ(report.devices[0].utilization, 320.0 / 420);
}

TEST(Arithmetic, PercentilesAreByNearestRank) {
  Timeline timeline(1000, 1'000'000);
  for (Time length = 200; length > 0; --length) {
    const Time start = 300'000 - 1000 * length;
    timeline.add(1, start, start + length).submitted = start - 2 * length;
  }
  const DeviceReport device = timeline.analyze().devices.at(0);
  const TimePercentiles latency = device.types.at(0).latency;
  EXPECT_EQ(std::tuple(latency.p50, latency.p95, latency.p99, latency.max),
            std::tuple(100ns, 190ns, 198ns, 200ns));
  EXPECT_EQ(device.queue_wait.p95, 380ns);
  EXPECT_EQ(device.types.at(0).total, 20'100ns);
}

TEST(Arithmetic, KernelsOfARunAreOperatorsAndTheRunIsOneOperation) {
  Timeline timeline(1000, 2000);
  timeline.add(1, 1000, 1600, "model", Kind::run).has_steps = true;
  timeline.add(1, 1000, 1100, "small", Kind::step);
  timeline.add(1, 1100, 1500, "large", Kind::step).work.flops = 8000;
  timeline.add(1, 1500, 1600, "small", Kind::step);
  timeline.add(1, 1600, 1800, "upload", Kind::copy);
  const PerformanceReport report = timeline.analyze();
  EXPECT_EQ(report.devices[0].operations, 2);
  EXPECT_EQ(report.devices[0].transfer_share, 0.25);
  EXPECT_EQ(report.devices[0].gigaflops, 10);
  ASSERT_EQ(report.operators.size(), 3);
  EXPECT_EQ(std::tuple(report.operators[0].name, report.operators[1].name),
            std::tuple("large", "small"));
  EXPECT_EQ(std::tuple(report.operators[1].count, report.operators[1].total), std::tuple(2, 200ns));
}

TEST(Arithmetic, ASpanAroundStreamWorkTakesNoShareFromIt) {
  Timeline timeline(100, 1100);
  timeline.add(1, 100, 700, "frame", Kind::user);
  timeline.add(2, 200, 500, "detect");
  timeline.add(1, 800, 900, "decode", Kind::user);
  const PerformanceReport report = timeline.analyze();
  std::map<std::string, double> shares;
  for (const OperatorReport& each : report.operators) shares[each.name] = each.share;
  EXPECT_EQ(shares, (decltype(shares){{"frame", 0}, {"detect", 0.75}, {"decode", 0.25}}));
  EXPECT_NE(report.summary().find("detect 75%, decode 25%\n"), std::string::npos);
}

TEST(Arithmetic, TheCriticalPathFollowsWhatEndedLastAcrossDevices) {
  Timeline timeline(1000, 2000, 2);
  timeline.add(1, 1000, 1500, "producer");
  timeline.add(11, 1000, 1200, "early");
  timeline.wait(11, 1, 1200, 1520);
  timeline.add(11, 1520, 1900, "consumer");
  timeline.add(1, 1500, 1700, "aside");
  const PerformanceReport report = timeline.analyze();
  EXPECT_EQ(report.critical_path.duration, 900ns);
  EXPECT_EQ(report.critical_path.busy, 880ns);
  ASSERT_EQ(report.critical_path.parts.size(), 2);
  EXPECT_EQ(report.critical_path.parts[0].name, "producer");
  EXPECT_EQ(report.critical_path.parts[1].name, "consumer");
  EXPECT_EQ(report.waiting_on_each_other, 320ns);
  EXPECT_EQ(report.devices[1].waiting, 320ns);
}

TEST(Arithmetic, APartlyFilledWarpIsAPoorWorkgroup) {
  Timeline timeline(1000, 1'001'000);
  timeline.recording.devices[0].warp_size = 32;
  trace::Work& work = timeline.add(1, 1000, 1'001'000).work;
  work.threads = 8;
  const PerformanceReport report = timeline.analyze();
  ASSERT_EQ(report.findings.size(), 1);
  EXPECT_EQ(report.findings[0].kind, FindingKind::poor_workgroup_size);
  EXPECT_EQ(report.findings[0].gain, 0.75);
  work.threads = 64;
  EXPECT_THAT(timeline.analyze().findings, ::testing::IsEmpty());
}

TEST(Arithmetic, TheGapsBetweenRareRequestsAreIdlenessAndNotTheFaultOfWaiting) {
  const auto only_finding = [](Time period) {
    constexpr Time work = 5'000'000;
    Timeline timeline(1, 11 * period);
    for (Time start = period; start < 11 * period; start += period) {
      Span& run = timeline.add(1, start, start + work);
      run.submitted = start;
      const trace::Point awaited{1, run.sequence};
      timeline.add(2, start, start, "", Kind::host_wait).cause = awaited;
    }
    const std::vector<Finding> findings = timeline.analyze().findings;
    EXPECT_EQ(findings.size(), 1);
    return std::pair(findings.at(0).kind, findings.at(0).severity);
  };
  EXPECT_EQ(only_finding(10'000'000), std::pair(FindingKind::synchronization, Severity::warning));
  EXPECT_EQ(only_finding(100'000'000), std::pair(FindingKind::idle_device, Severity::info));
}

TEST(Arithmetic, DevicesThatAllHaveLittleToDoAreNotOutOfBalance) {
  const auto imbalances = [](Time work) {
    Timeline timeline(100, 1100, 2);
    timeline.add(1, 100, 100 + work);
    timeline.add(11, 1100 - work / 5, 1100);
    return std::ranges::count(timeline.analyze().findings, FindingKind::imbalance, &Finding::kind);
  };
  EXPECT_EQ(imbalances(900), 1);
  EXPECT_EQ(imbalances(50), 0);
}

TEST(Arithmetic, AGpusFirstWorkAfterAnIdleHourIsTimedAsFinelyAsAny) {
  // As CUDA's, it gives milliseconds in a float.
  struct Marker final : driver::Marker {
    explicit Marker(std::chrono::nanoseconds when) : time(when) {}
    bool finished() const override { return true; }
    std::chrono::nanoseconds elapsed_since(const driver::Marker& start) const override {
      const std::chrono::duration<float, std::milli> elapsed =
          time - static_cast<const Marker&>(start).time;
      return std::chrono::nanoseconds(std::llround(elapsed.count() * 1e6));
    }
    std::chrono::nanoseconds time;
  };
  detail::DeviceClock clock;
  for (const std::chrono::nanoseconds start : {0h, 1h}) {
    std::array<detail::Stamp, 2> stamps = {
        {{trace::now(), std::make_shared<Marker>(start)},
         {trace::now(), std::make_shared<Marker>(start + 30us)}}};
    clock.resolve(stamps);
    EXPECT_EQ(stamps[1].time - stamps[0].time, 30'000);
  }
}

TEST(Arithmetic, SetsOfIntervalsAgreeWithSetsOfMoments) {
  constexpr Time moments = 128;
  using Bits = std::bitset<moments>;
  const auto bits_of = [](const std::vector<monitor::Interval>& intervals) {
    Bits bits;
    for (const auto& each : intervals) {
      for (Time time = each.start; time < each.end; ++time) bits.set(time);
    }
    return bits;
  };
  std::mt19937 random(5);
  const auto draw = [&](std::size_t count) {
    std::vector<monitor::Interval> intervals(count);
    for (auto& each : intervals) {
      each.start = static_cast<Time>(random() % 100);
      each.end = each.start + static_cast<Time>(random() % 20);
    }
    return intervals;
  };
  for (int round = 0; round < 500; ++round) {
    const auto a = draw(random() % 8), b = draw(random() % 8), probe = draw(1);
    EXPECT_EQ(bits_of((Intervals(a) | Intervals(b)).parts()), bits_of(a) | bits_of(b));
    EXPECT_EQ(bits_of((Intervals(a) & Intervals(b)).parts()), bits_of(a) & bits_of(b));
    EXPECT_EQ(bits_of((Intervals(a) - Intervals(b)).parts()), bits_of(a) & ~bits_of(b));
    EXPECT_EQ(Intervals(a).length(), bits_of(a).count());
    EXPECT_EQ(Intervals(a).overlap(probe[0]), (bits_of(a) & bits_of(probe)).count());
  }
}

}  // namespace
}  // namespace headrace::test
